import json
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app
from gffzarr.errors import InputError
from gffzarr.io.storage import Storage
from gffzarr.scoring.comparison import differences
from gffzarr.scoring.counts import CELLS, LABEL_CELLS
from gffzarr.scoring.intervals import paired_difference
from gffzarr.scoring.predictions import PREDICTIONS
from tests.support.releases import edit_raster
from tests.support.sites import simulate, true_difference


@pytest.fixture
def dry(perfect, tmp_path_factory):
    folder = shutil.copytree(perfect, tmp_path_factory.mktemp("dry"), dirs_exist_ok=True)
    for path in folder.iterdir():
        edit_raster(path, lambda values, _: np.zeros_like(values))
    return folder


@pytest.mark.parametrize(("sites", "spread"), [(3, 1.5), (5, 0.3), (10, 1.5), (30, 1.0)])
def test_the_interval_covers_the_truth_with_few_unequal_sites(sites, spread):
    random, truth = np.random.default_rng(sites), true_difference(spread)
    found = pd.DataFrame(
        paired_difference(*simulate(random, sites, spread)[0].swapaxes(0, 1)) for _ in range(500)
    )
    assert 0.93 <= np.mean((found["low"] <= truth) & (truth <= found["high"])) <= 0.995


def test_more_rois_of_the_same_sites_do_not_narrow_the_interval():
    counts = simulate(np.random.default_rng(0), 8, 0.5)[0]
    a, b = (
        pd.DataFrame(np.tile(model, 2), columns=CELLS + LABEL_CELLS).assign(
            site=list("abcdefgh"), roi=range(8), coast_km=50.0, label_source="generated"
        )
        for model in counts.swapaxes(0, 1)
    )
    once = differences(a, b)
    again = differences(*(pd.concat([t, t.assign(roi=t["roi"] + 8)]) for t in (a, b)))
    assert again["overall"] == pytest.approx(once["overall"]) and once["overall"]["sites"] == 8
    assert once["coastal"] is None and once["kurosiwo"] is None


def test_there_is_no_interval_if_only_one_site_has_water():
    a, b = np.array([[90, 0, 2, 8], [100, 0, 0, 0]]), np.array([[90, 0, 5, 5], [100, 0, 0, 0]])
    found = paired_difference(a, b, "f1_water")
    assert found["difference"] == pytest.approx(16 / 18 - 10 / 15) and found["low"] is None


def test_the_difference_is_that_of_the_two_scores(store, perfect, dry):
    found = gffzarr.compare(store, perfect, dry, split="all")
    scores = [gffzarr.evaluate(store, place, split="all") for place in (perfect, dry)]
    overall = found["overall"]
    assert [overall["a"], overall["b"]] == [score["overall"]["f1"] for score in scores]
    assert 0 < overall["low"] < overall["a"] - overall["b"] < overall["high"]
    assert found["scored"] == scores[0]["scored"] and "A is ahead" in str(found)
    swapped = gffzarr.compare(store, dry, perfect, split="all")["overall"]
    assert swapped["low"] == pytest.approx(-overall["high"])
    same = gffzarr.compare(store, dry, dry, split="all")
    assert same["overall"]["low"] == same["overall"]["high"] == 0 and "not tell" in str(same)


def test_an_roi_that_one_lacks_is_refused_or_leaves_both(store, perfect, dry):
    first, second, *rest = store.roi_table.index
    (perfect / f"{first}.tif").unlink()
    (dry / f"{second}.tif").unlink()
    with pytest.raises(InputError, match=first):
        gffzarr.compare(store, perfect, dry, split="all")
    found = gffzarr.compare(store, perfect, dry, split="all", skip_incomplete=True)
    alone = gffzarr.evaluate(store, dry, split="all", rois=rest)
    assert found["scored"] == alone["scored"] and found["scored"]["skipped"] == [first, second]
    assert found["overall"]["b"] == alone["overall"]["f1"] and "PARTIAL" in str(found)


def test_predictions_for_different_folds_are_refused(store, tmp_path):
    for fold in (0, 1):
        record = {"fold": fold, "rois": [], "seen": [], "complete": True}
        PREDICTIONS.write(Storage(tmp_path / str(fold)), record)
    with pytest.raises(InputError, match="different folds, 0 and 1"):
        gffzarr.compare(store, tmp_path / "0", tmp_path / "1")


def test_the_command_says_when_one_site_gives_no_interval(store, perfect, dry):
    arguments = ["compare", store.storage.url, str(perfect), str(dry), "--metric", "iou"]
    assert "too few sites" in CliRunner().invoke(app, arguments).stdout
    overall = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["overall"]
    assert (overall["difference"], overall["low"], overall["sites"]) == (1, None, 1)
