import json

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score, brier_score_loss, precision_recall_curve
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app
from gffzarr.errors import InputError
from gffzarr.io import Storage
from gffzarr.scoring import Report, counting, evaluate
from gffzarr.scoring.histograms import (
    THRESHOLDS,
    count_levels,
    levels_of,
    precision_recall,
    probability_metrics,
    reliability,
)
from gffzarr.store import CubeReader, Snapshot, cube_path, export_layer
from tests.support.releases import edit_raster


@pytest.mark.parametrize("shape", [(1, 1), (0.3, 6), (0.1, 0.1)])
def test_scores_and_curves_agree_with_scikit_learn(shape):
    random = np.random.default_rng(0)
    chances = random.beta(*shape, 40_000).astype(np.float32)
    truth = random.random(len(chances)) < chances**1.3
    histogram = count_levels(truth * np.uint8(2), np.zeros_like(truth), chances)[0]
    found, rounded = probability_metrics(histogram), np.rint(chances * 1000).astype(float) / 1000

    assert found["brier"] == pytest.approx(brier_score_loss(truth, rounded), abs=1e-12)
    assert found["brier"] == pytest.approx(brier_score_loss(truth, chances), abs=1e-5)
    binned = THRESHOLDS[levels_of(chances)]
    assert np.abs(binned - chances).max() <= 0.000501
    for given, error in ((binned, 1e-12), (chances, 1e-3)):
        expected = average_precision_score(truth, given)
        assert found["average_precision"] == pytest.approx(expected, abs=error)
    precision, recall, thresholds = precision_recall_curve(truth, binned)
    curve = precision_recall(histogram)
    np.testing.assert_allclose(list(curve.values()), [thresholds, precision[:-1], recall[:-1]])
    # A bin holds its lower edge here, and its upper edge in scikit-learn.
    observed, predicted = calibration_curve(truth, np.minimum(rounded + 1e-9, 1), n_bins=10)
    bins = reliability(histogram)
    np.testing.assert_allclose([bins["observed"], bins["probability"]], [observed, predicted], 1e-6)
    assert sum(bins["pixels"]) == len(chances)


@pytest.mark.parametrize("offset", [-45, -15, 11])
def test_an_overconfident_model_keeps_its_average_precision(offset):
    random = np.random.default_rng(0)
    truth = random.random(20_000) < 0.1
    margins = offset + 2 * truth + random.standard_normal(len(truth))
    chances = np.float32(1 / (1 + np.exp(-margins)))
    histogram = count_levels(truth * np.uint8(2), np.zeros_like(truth), chances)[0]
    found = probability_metrics(histogram)["average_precision"]
    assert found == pytest.approx(average_precision_score(truth, chances), abs=0.025)
    assert levels_of(np.float32([-0.0, 0, 1])).tolist() == [0, 0, len(THRESHOLDS) - 1]


def test_no_water_has_a_brier_score_but_no_average_precision():
    histogram = count_levels(np.uint8([0, 255]), np.zeros(2, bool), np.float32([0.5, np.nan]))[0]
    assert probability_metrics(histogram) == {"brier": 0.25, "average_precision": None}
    assert precision_recall(histogram)["recall"] == []


def test_each_stratum_and_group_scores_its_own_pixels(store, sharp):
    store = Snapshot(store.storage)
    store.tiles["coast_km"] = np.resize([0.0, 50.0, 50.0], len(store.tiles))
    store.tiles["climate_zone"] = np.resize([13, 18], len(store.tiles))
    report, tiles = evaluate(store, sharp), store.tiles

    def read(layer, cube_of=store.reader):
        groups = tiles.groupby("roi", sort=False)
        return np.concatenate([cube_of(r).read_tiles(layer, t[["row", "col"]]) for r, t in groups])

    labels, land = read("floodmap"), read("worldcover") != 80
    chances = read("probability", lambda roi: CubeReader(Storage(sharp), cube_path(roi)))
    by_people = tiles["roi"].map(store.roi_table["label_source"]) == "kurosiwo"
    for score, chosen, unmasked in (
        (report["coastal"], tiles["coast_km"] == 0, land),
        (report["kurosiwo"], by_people, labels != 1),
        (report["by"]["climate_zone"]["Hot and mesic"], tiles["climate_zone"] == 13, land),
    ):
        kept = chosen.to_numpy()[:, None, None, None] & unmasked & (labels != 255)
        truth, given = labels[kept] > 0, chances[kept]
        assert score["brier"] == pytest.approx(np.mean((given - truth) ** 2), abs=1e-5)
        expected = average_precision_score(truth, given)
        assert score["average_precision"] == pytest.approx(expected, abs=1e-3)
    assert sum(report["overall"]["reliability"]["pixels"]) == np.sum(report["overall"]["counts"])
    assert "Brier" in str(report) and json.loads(json.dumps(report, allow_nan=False)) == report


def test_histograms_do_not_depend_on_tasks_and_survive_saving(store, sharp, monkeypatch, tmp_path):
    whole = evaluate(store, sharp)
    monkeypatch.setattr(counting, "TASK_TILES", 3)
    assert evaluate(store, sharp) == whole
    whole.save(Storage(tmp_path), "a/b", {"note": 1})
    assert Report.load(Storage(tmp_path), "a/b") == (whole, {"note": 1})
    plain = evaluate(store, sharp, probability=False)
    plain.save(Storage(tmp_path), "a/b", {})
    assert Report.load(Storage(tmp_path), "a/b")[0] == plain
    assert plain["overall"]["brier"] is None and "Brier" not in str(plain)


def test_geotiffs_of_probability_score_alike_and_bad_ones_are_refused(store, sharp, tmp_path):
    rois = store.roi_table.index[:2].tolist()
    for roi in rois:
        cube = CubeReader(Storage(sharp), cube_path(roi))
        export_layer(cube, "water", Storage(tmp_path), f"{roi}.tif")
        export_layer(cube, "probability", Storage(tmp_path), f"{roi}-probability.tif")
    chosen = {"split": "all", "rois": rois}
    expected = evaluate(store, sharp, **chosen)["overall"]
    assert evaluate(store, tmp_path, **chosen)["overall"] == expected

    path = tmp_path / f"{rois[0]}-probability.tif"
    for change, cause in (
        (lambda: edit_raster(path, lambda v, _: v * 100), "not a probability from 0 to 1"),
        (lambda: edit_raster(path, lambda v, _: v * np.nan), r"no probability for \d+ labelled"),
        (path.unlink, "no probability for 1 of 2 ROIs"),
    ):
        change()
        with pytest.raises(InputError, match=f"{cause}.*probability=False"):
            evaluate(store, tmp_path, **chosen)
    assert evaluate(store, tmp_path, probability=False, **chosen)["overall"]["f1"] == expected["f1"]


@pytest.mark.parametrize("metric", ["brier", "average_precision"])
def test_models_compare_by_their_probabilities(store, sharp, blurred, perfect, metric):
    found = gffzarr.compare(store, sharp, blurred, metric=metric)
    a, b = (evaluate(store, place)["overall"][metric] for place in (sharp, blurred))
    assert found["overall"]["difference"] == pytest.approx(a - b)
    assert found["overall"]["low"] < a - b < found["overall"]["high"]
    assert (a < b) == (metric == "brier") and "A is ahead" in str(found)
    with pytest.raises(InputError, match="has no probability"):
        gffzarr.compare(store, sharp, perfect, metric=metric)


def test_the_command_draws_the_curves(store, sharp, tmp_path):
    arguments = ["evaluate", store.storage.url, str(sharp), "--fold", "0"]
    CliRunner().invoke(app, [*arguments, "--figure", str(tmp_path / "curves.svg")])
    assert "invented data" in (tmp_path / "curves.svg").read_text()
    report = evaluate(store, sharp, fold=0)
    line = gffzarr.plot.curves(report).axes[0].lines[0]
    area = -np.diff(line.get_xdata()) @ line.get_ydata()[:-1]
    assert area == pytest.approx(report["overall"]["average_precision"])
