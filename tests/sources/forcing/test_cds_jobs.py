"""The CDS's cap on queued jobs, through its real client, against an imitation."""

import time

import numpy as np
import pytest

from gffzarr.io import Storage
from gffzarr.sources.context_layers import context_grid
from gffzarr.sources.forcing import cds_jobs
from gffzarr.sources.forcing.cds import Cds
from tests.support import climate

DATASET = "reanalysis-era5-single-levels"


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(cds_jobs, "FIRST_POLL_SECONDS", 0)
    with climate.climate_service() as service:
        service.queued_polls = 12
        yield service


@pytest.fixture
def fetch(service, tmp_path):
    """Asks for a day of each of so many months, and checks that all of them arrive."""

    def run(months):
        days = (np.datetime64("2020-01") + np.arange(months)).astype("M8[D]")
        job = context_grid("era5", (10, 45, 10.2, 45.2)), days, ["surface_pressure"], tmp_path
        asked = {str(r.days[0]): r for r in Cds(service.api, "era5", *job).requests(days)}
        queue = cds_jobs.JobQueue(service.api, climate.KEY, Storage(tmp_path), lambda *_: False)
        queue.run(asked)
        assert sorted(path.name for path in tmp_path.glob("2020-??-??")) == list(map(str, days))

    return run


def test_no_more_jobs_are_queued_than_the_service_takes(service, fetch):
    fetch(6)
    assert (len(service.submitted), service.refused) == (6, 0)


@pytest.mark.parametrize("rejects_later", [True, False])
def test_the_users_other_jobs_are_waited_for_and_left_alone(
    rejects_later, service, fetch, monkeypatch, caplog
):
    service.rejects_later, service.queued_polls = rejects_later, 100
    others = [service.add_job(DATASET, {"variable": [str(n)]}) for n in range(service.cap)]
    service.queued_polls, pauses = 1, []

    def wait(seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            service.jobs[others[0]]["status"] = "successful"

    monkeypatch.setattr(cds_jobs, "FIRST_POLL_SECONDS", 30)
    monkeypatch.setattr(time, "sleep", wait)
    fetch(2)
    assert pauses[:3] == [30, 45, 60] and service.refused >= 3
    assert service.queued() == others[1:] and len(service.submitted) == 2
    assert caplog.text.count("is full. Waiting") == 1


@pytest.mark.parametrize("rejects_later", [True, False])
@pytest.mark.parametrize("lost", [1, 3])
def test_a_submission_that_is_sent_again_leaves_no_copy_queued(lost, rejects_later, service, fetch):
    service.rejects_later, service.post_faults = rejects_later, ["lost"] * lost
    fetch(2)
    statuses = [job["status"] for job in service.jobs.values()]
    assert statuses.count("successful") == 2 and statuses.count("dismissed") == min(lost, 2)
    assert not service.queued()
