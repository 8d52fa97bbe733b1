"""Stores and runs of every released format must open, whole, for good.

The fixtures hold invented data, written by the release that they are named for. Never regenerate
them: if a change breaks this test, it breaks users' stores too, and needs a migration.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import gffzarr
from gffzarr.training import Run

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("format-*.tar.xz"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def released(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return tmp_path


def test_format_1_is_kept():
    assert FIXTURES[0].name == "format-1.tar.xz"


def test_the_store_opens_whole(released):
    store, expected = gffzarr.open(released / "store"), np.load(released / "expected.npz")
    assert gffzarr.verify(store).ok
    for path, checksum in json.loads((released / "checksums.json").read_text()).items():
        roi, group, name = path.split("/")
        plain = xr.open_zarr(released / f"store/rois/{roi}.zarr", group=group, chunks=None)[name]
        assert hashlib.sha256(plain.values.tobytes()).hexdigest() == checksum
    assert store.cube(roi)[group][name].equals(plain)
    (batch,) = gffzarr.loader(store, split="all", inputs=list(gffzarr.schema.LAYERS))
    for name in set(expected) - {"logits", "statistics"}:
        np.testing.assert_allclose(batch[name].flatten()[::97], expected[name], 1e-5, 1e-6)
    np.testing.assert_allclose(store.statistics(0), expected["statistics"])


def test_the_run_forecasts_as_it_did_and_resumes(released):
    store, run = gffzarr.open(released / "store"), Run.open(released / "run")
    model = run.model()
    (batch,) = gffzarr.loader(store, split="test", spec=model.spec)
    with torch.no_grad():
        logits = model(batch).flatten()[::97]
    np.testing.assert_allclose(logits, np.load(released / "expected.npz")["logits"], 1e-3, 1e-3)
    gffzarr.predict(run, store, released / "again")
    then, now = (gffzarr.evaluate(store, released / name) for name in ("predictions", "again"))
    assert now["overall"]["f1"] == pytest.approx(then["overall"]["f1"], abs=0.01)
    assert len(gffzarr.train(store, released / "run", run.settings, epochs=2).history) == 2


def test_the_run_predicts_the_same_pixels(released):
    record = gffzarr.predict(released / "run", released / "store", released / "again")
    for roi in record["rois"]:
        then, now = (
            xr.open_zarr(released / f"{name}/rois/{roi}.zarr", group="fine", chunks=None)
            for name in ("predictions", "again")
        )
        # Processors round differently, and this run's calibration magnifies that 245 times.
        np.testing.assert_allclose(now["probability"], then["probability"], atol=1e-3)
        assert (now["water"] != then["water"]).mean() < 1e-4


def test_the_predictions_are_still_finished(released, monkeypatch):
    def files():
        paths = (released / "predictions").rglob("*")
        return {path: path.read_bytes() for path in paths if path.is_file()}

    before = files()
    monkeypatch.delattr("gffzarr.prediction.outputs.write_cube")
    gffzarr.predict(released / "run", released / "store", released / "predictions")
    assert files() == before
    assert gffzarr.evaluate(released / "store", released / "predictions")["scored"]["seen"] == []
