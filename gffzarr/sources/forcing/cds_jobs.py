"""Running jobs on the CDS or the EWDS, which cap the queued jobs of each user and dataset."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import requests

from gffzarr.errors import DownloadError, redact
from gffzarr.io import Download, Storage, with_retries
from gffzarr.sources.forcing.daily import spans

# The cap is not published. Four jobs at once have been refused.
MOST_QUEUED = 2
# A job may be queued for hours, so it is asked about less and less often.
FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 1.0, 60.0
_QUEUED = ["accepted", "running"]
_QUEUE_IS_FULL = "queued requests for this dataset is temporarily limited"
_log = logging.getLogger(__name__)


class Request(NamedTuple):
    """What one job asks for. `days` are the days that it names, all in one month."""

    dataset: str
    inputs: dict[str, Any]
    days: np.ndarray


class _QueueFull(Exception):
    """The user has as many jobs queued as the service allows."""


class _NoData(Exception):
    """The service has none of the days that a request names."""


class JobQueue:
    """Submits requests a few at a time, and downloads each result to `storage` under its name.

    A job's id is kept in `<name>.job` until its result has arrived, so a rerun takes the job up.
    `means_no_data` tells from a request and its refusal, in lower case, that there is no such data.
    """

    def __init__(
        self, url: str, key: str, storage: Storage, means_no_data: Callable[[Request, str], bool]
    ) -> None:
        self._url, self._key, self._storage = url, key, storage
        self._means_no_data = means_no_data
        self._client = _connect(url, key)

    def run(self, asked: Mapping[str, Request]) -> None:
        """Return once each request has its file, or is known to have no data."""
        todo, jobs = dict(asked), {}
        for name, request in todo.items():
            with self._explained(request):
                if job := self._from_earlier_run(name):
                    jobs[name] = job
        pause, told = FIRST_POLL_SECONDS, False
        while todo:
            left = len(todo)
            if not self._advance(todo, jobs) and not told:
                _log.warning("Your queue at %s is full. Waiting for your jobs to end.", self._url)
                told = True
            if len(todo) < left:
                pause = FIRST_POLL_SECONDS
            else:
                time.sleep(pause)
                pause = min(1.5 * pause, LONGEST_POLL_SECONDS)

    def _advance(self, todo: dict[str, Request], jobs: dict[str, Any]) -> bool:
        """Submit what fits, and collect what is ready. False if the queue was found full."""
        has_room = True
        for name, request in list(todo.items()):
            if name not in jobs and not (has_room and len(jobs) < MOST_QUEUED):
                continue
            try:
                with self._explained(request):
                    if name not in jobs:
                        jobs[name] = self._submit(name, request)
                    if not jobs[name].results_ready:
                        continue
                    results = jobs[name].get_results()
                    size = results.content_length
                    Download(results.location, self._storage, name, size=size).run()
                del todo[name]
            except _NoData:
                del todo[name]
            except _QueueFull:
                has_room = False
            jobs.pop(name, None)
            self._storage.delete([f"{name}.job"])
        return has_room

    def _from_earlier_run(self, name: str) -> Any:
        """The job that an earlier run submitted, or None if it will give no result."""
        try:
            job = self._client.get_remote(self._storage.read(f"{name}.job").decode())
            if (status := job.status) in _QUEUED or (status == "successful" and job.get_results()):
                return job
        except FileNotFoundError:
            pass
        except requests.HTTPError as error:
            # The job or its result has expired, or it belongs to another account.
            if error.response is None or error.response.status_code not in (403, 404, 410):
                raise
        return None

    def _submit(self, name: str, request: Request) -> Any:
        try:
            submitted = self._client.submit(request.dataset, request.inputs)
        except requests.HTTPError as error:
            if _QUEUE_IS_FULL not in str(error) or not (job := self._only_copy(request)):
                raise
        else:
            job = self._only_copy(request) or submitted
        self._storage.write(f"{name}.job", job.request_id.encode())
        return job

    def _only_copy(self, request: Request) -> Any:
        """The oldest queued job for this very request, or None. Later copies are cancelled.

        A submission whose reply is lost is sent again, and each copy takes a place in the queue.
        """
        copies = []
        # A job may end or be cancelled at any moment. A copy that is missed ends by itself.
        with suppress(requests.HTTPError):
            listed = self._client.get_jobs(limit=100, sortby="created", status=_QUEUED).json["jobs"]
            for job_id in (job["jobID"] for job in listed if job["processID"] == request.dataset):
                if (job := self._client.get_remote(job_id)).request == request.inputs:
                    copies.append(job)
            for job in copies[1:]:
                job.delete()
        return copies[0] if copies else None

    @contextmanager
    def _explained(self, request: Request) -> Iterator[None]:
        """Turn the client's errors into ours."""
        from ecmwf.datastores.processing import LinkError, ProcessingFailedError

        try:
            yield
        except (requests.RequestException, LinkError, ProcessingFailedError, KeyError) as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            reply = redact(error).replace(self._key, "***")
            if status == 400 or isinstance(error, ProcessingFailedError):
                if _QUEUE_IS_FULL in reply:
                    raise _QueueFull from None
                if self._means_no_data(request, reply.lower()):
                    raise _NoData from None
            remedy = {
                401: "Check CDSAPI_KEY or ~/.cdsapirc: the token is wrong or has expired.",
                403: "Accept the dataset's licence on its page, and check your key.",
            }.get(status or 0, "Run this again later; what has arrived is kept.")
            raise DownloadError(
                f"{self._url} did not deliver {request.dataset} for {spans(request.days)}: "
                f"{reply[:400].rstrip('.')}. {remedy}",
                status,
            ) from None


def _connect(url: str, key: str) -> Any:
    """ECMWF's client, with gffzarr's retries in place of its own."""
    import cdsapi

    def tell(message: object, *arguments: object) -> None:
        _log.info("%s", redact(message).replace(key, "***"))

    return cdsapi.Client(
        url=url,
        key=key,
        quiet=True,
        progress=False,
        session=with_retries(),
        retry_max=1,
        timeout=None,
        info_callback=tell,
        warning_callback=tell,
        error_callback=tell,
        # Its debug messages hold the key and signed addresses.
        debug_callback=lambda *message: None,
    ).client
