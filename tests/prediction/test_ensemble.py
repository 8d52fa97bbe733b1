import datetime
import shutil
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

from gffzarr.cli import app
from gffzarr.errors import InputError, StoreError
from gffzarr.io import Storage
from gffzarr.prediction import Member, ensemble, predict, with_weather
from gffzarr.schema import SampleSpec
from gffzarr.scoring import PREDICTIONS
from gffzarr.training import Run, Runtime, train
from tests.prediction.test_predict import low_ground
from tests.training.test_calibration import LOGISTIC, pixels, without_validation

CPU = Runtime.choose("cpu")


@pytest.fixture(scope="module")
def other(store, tmp_path_factory):
    return train(store, tmp_path_factory.mktemp("other"), LOGISTIC, inputs=["hand"], fold=2)


def fine(out, roi):
    return xr.open_zarr(out / "rois" / f"{roi}.zarr", group="fine", chunks=None).load()


def test_runs_with_other_inputs_predict_their_mean(store, run, other, tmp_path):
    urls = [run.storage.url, other.storage.url, run.storage.url]
    with pytest.raises(InputError, match="different folds"):
        predict(urls, store, tmp_path / "mean")
    arguments = [*urls, store.storage.url, str(tmp_path / "mean"), "--fold", "0", "--overlap"]
    CliRunner().invoke(app, ["predict", *arguments], catch_exceptions=False)
    record = PREDICTIONS.read(Storage(tmp_path / "mean"))
    (roi,) = record["rois"]
    assert record["members"] == 3 and record["seen"] == [roi]
    for name, alone in (("a", run), ("b", other)):
        predict(alone, store, tmp_path / name, fold=0, overlap=True)
    a, b, mean = (fine(tmp_path / name, roi) for name in ("a", "b", "mean"))
    each = np.stack([a["probability"], b["probability"], a["probability"]])
    np.testing.assert_allclose(mean["probability"], each.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(mean["spread"], each.std(axis=0), atol=1e-6)
    agreed = a["water"] == b["water"]
    assert mean["water"].where(agreed).equals(a["water"].where(agreed)) and not agreed.all()
    with pytest.raises(InputError, match="other predictions"):
        predict(urls[:2], store, tmp_path / "mean", fold=0, overlap=True)


def test_given_weather_is_cut_as_the_stores_own(store, run):
    (roi,) = store.split_rois(0, "test")
    cube, member = store.reader(roi), Member.of(run)
    weather = {name: cube.read_context(name) for name in ("era5", "era5_land")}
    wetter = {name: replace(c, values=c.values * 2) for name, c in weather.items()}
    day, lead = cube.roi.post_date.date(), cube.roi.lead_days
    members = [with_weather(member, w, day, lead) for w in (weather, wetter)]
    tiles = store.tiles[store.tiles["roi"] == roi]
    found = list(ensemble([members[0], member, members[1]], store, tiles, CPU))
    assert len(found) == len(tiles)
    for tile in found:
        same, stored, changed = tile.probabilities
        np.testing.assert_allclose(tile.margins[0], tile.margins[1], atol=1e-5)
        assert np.abs(tile.margins[2] - tile.margins[1]).max() > 1e-3
        np.testing.assert_allclose(tile.spread, np.std([same, stored, changed], axis=0))
    with pytest.raises(InputError, match="era5 that was not given"):
        with_weather(member, weather, day + datetime.timedelta(400), lead)


def test_hidden_days_are_recorded_and_calibrated_for(store, run, tmp_path):
    run = Run.open(shutil.copytree(run.storage.root, tmp_path / "run"))
    elsewhere = without_validation(store)
    with pytest.raises(InputError, match="issue_days_before=60"):
        predict(run, elsewhere, tmp_path / "early", issue_days_before=60)
    record = predict(run, store, tmp_path / "val", split="val", issue_days_before=60)
    assert record["sample"]["issue_days_before"] == 60
    chance, truth = pixels(store, tmp_path / "val", record["rois"][0], "probability")
    assert chance.mean() == pytest.approx(truth.mean(), abs=2e-3)
    early = predict(run, elsewhere, tmp_path / "early", issue_days_before=60)
    own = predict(run, elsewhere, tmp_path / "own")
    assert early["calibration"] == record["calibration"] != own["calibration"]


def test_a_model_sees_nothing_of_the_hidden_days(store, tmp_path):
    def spy(batch):
        hidden.append(batch["era5"].isnan().flatten(2).all(dim=2).all(dim=0).tolist())
        return low_ground(batch)

    hidden, spec = [], SampleSpec(("hand", "era5"), days=4)
    record = predict(spy, store, tmp_path, spec=spec, issue_days_before=3)
    assert hidden == [[False, True, True, True]]
    assert record["seen"] is None, "nothing is known of what a bare function was trained on"


def test_a_second_writer_of_predictions_is_refused(store, run, tmp_path):
    def first(batch):
        with pytest.raises(StoreError, match="being written"):
            predict(run, store, tmp_path, overwrite=True)
        return low_ground(batch)

    predict(first, store, tmp_path, spec=SampleSpec(("hand",)))
    assert PREDICTIONS.read(Storage(tmp_path))["weights"] is None
