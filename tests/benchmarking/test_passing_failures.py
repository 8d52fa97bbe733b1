"""Train, predict, evaluate and benchmark over a link that fails for a moment, or for good."""

import shutil

import pytest

import gffzarr
from gffzarr.errors import Unreachable
from gffzarr.io import retry
from tests.support.proxy import Proxy

LOGISTIC = {"model": "logistic", "epochs": 1, "inputs": ["hand"], "device": "cpu"}


def every_first_try():
    """A fault that answers 503 to each read, listing and existence check, and then lets it by."""
    refused = set()

    def fault(number, line):
        if not line.startswith(("GET", "HEAD")):
            return None
        refused.symmetric_difference_update({line})
        return 503 if line in refused else None

    return fault


def assert_stops(command, proxy, part, methods=("GET", "HEAD")):
    """Check that `command` fails while every such request for a key with `part` gets a 503."""
    proxy.fault = lambda _, line: 503 if part in line and line.startswith(methods) else None
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Unreachable, match="503"):
        patch.setattr(retry.POLICY, "patience", 0.1)
        command()


def changes(proxy, *parts):
    """The writes and deletions whose keys hold any of `parts`."""
    writes = (line for line in proxy.requests if not line.startswith(("GET", "HEAD")))
    return [line for line in writes if any(part in line for part in parts)]


@pytest.fixture
def proxy(s3):
    with Proxy(s3.endpoint) as proxy:
        proxy.options = s3.options | {"endpoint_url": proxy.endpoint()}
        yield proxy


@pytest.fixture(params=["cubes", "geotiffs"])
def predictions(request, run, world, store, s3, tmp_path):
    """The folder of predictions for every ROI, which are also at the top of the bucket."""
    if request.param == "cubes":
        gffzarr.predict(run, store, tmp_path, split="all", probability=False)
    else:
        for roi in store.roi_table.index:
            shutil.copy(world / "rois" / f"{roi}.tif", tmp_path)
    s3.fs.put(f"{tmp_path}/", f"{s3.name}/", recursive=True)
    return tmp_path


def test_scoring_drops_no_roi_for_a_503_and_stops_for_a_lasting_outage(
    predictions, store, s3, proxy
):
    def score(place):
        choice = {"split": "all", "skip_incomplete": True}
        return gffzarr.evaluate(store, place, storage_options=proxy.options, **choice)

    proxy.fault = every_first_try()
    report = score(s3.url)
    assert report == score(predictions) and len(report["scored"]["rois"]) == 5
    for methods in (("GET", "HEAD"), "GET"):
        assert_stops(lambda: score(s3.url), proxy, store.roi_table.index[2], methods)


def test_train_resumes_through_503s_and_never_starts_again_for_an_outage(store, s3, proxy):
    def train(epochs):
        return gffzarr.train(store, s3.url, LOGISTIC, epochs=epochs, storage_options=proxy.options)

    first = train(1).history
    proxy.take()
    assert_stops(lambda: train(2), proxy, "resume.pt")
    assert not changes(proxy, ".pt", ".csv")
    proxy.fault = every_first_try()
    history = train(2).history
    # An epoch that was trained again would have another speed.
    assert len(history) == 2
    assert history.loc[1, "samples_per_second"] == first.loc[1, "samples_per_second"]


def test_a_checkpoints_write_outlasts_an_outage(store, s3, proxy, tmp_path):
    dropped = []

    def outage(number, line):
        began = dropped or (line.startswith("PUT") and "resume.pt" in line)
        if began and len(dropped) < 6:
            dropped.append(line)
            return "drop"
        return None

    proxy.fault = outage
    run = gffzarr.train(store, s3.url, LOGISTIC, storage_options=proxy.options)
    assert len(dropped) == 6 and len(run.resume_state()["history"]) == 1
    assert (
        run.model_and_digest()[1] == gffzarr.train(store, tmp_path, LOGISTIC).model_and_digest()[1]
    )


def test_predict_takes_no_finished_cube_for_absent(run, store, s3, proxy):
    def predict():
        return gffzarr.predict(run, store, s3.url, cog=True, storage_options=proxy.options)

    record = predict()
    assert changes(proxy, "rois/") and changes(proxy, "cog/")
    proxy.take()
    proxy.fault = every_first_try()
    assert predict() == record
    assert_stops(predict, proxy, "zarr.json")
    assert not changes(proxy, "rois/", "cog/", "manifest")


def test_benchmark_repeats_no_trial_for_a_503(store, s3, proxy, monkeypatch):
    def benchmark():
        models = {"logistic": LOGISTIC}
        return gffzarr.benchmark(store, s3.url, models, [0], storage_options=proxy.options).scores

    monkeypatch.setattr("gffzarr.benchmarking.report.html", lambda *_: "")
    scores = benchmark()
    proxy.take()
    proxy.fault = every_first_try()
    assert benchmark().equals(scores)
    assert_stops(benchmark, proxy, "counts/")
    assert not changes(proxy, ".pt", "predictions/", "counts/")
