"""What a score says of its test set, and of how its predictions were made."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app
from gffzarr.errors import InputError
from gffzarr.io import Storage
from gffzarr.scoring import Report, differences, evaluate, skill
from gffzarr.store import Snapshot
from tests.support.predictions import with_record


def test_the_test_set_changes_when_a_tile_becomes_coastal(store, perfect):
    store = Snapshot(store.storage)

    def hashes(coast_km):
        store.tiles["coast_km"] = np.resize(coast_km, len(store.tiles))
        scored = evaluate(store, perfect)["scored"]
        return scored["test_set"], scored["label_set"]

    before, further, swapped = hashes([5.0, 20.0]), hashes([9.0, 90.0]), hashes([20.0, 5.0])
    assert before == further and before[0] != swapped[0] and before[1] == swapped[1]


def test_the_label_set_is_the_hash_that_version_0_1_printed(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures" / "format-1.tar.xz"
    shutil.unpack_archive(fixture, tmp_path, filter="data")
    scored = evaluate(tmp_path / "store", tmp_path / "predictions")["scored"]
    assert (scored["label_set"], scored["seen"]) == ("e2c078059f14123b", [])


def test_counts_that_version_0_1_saved_open_and_compare(store, sharp, tmp_path):
    new = evaluate(store, sharp, probability=False)
    added = {"label_set", "issue_days_before", "overlap", "members"}
    scored = {k: v for k, v in new["scored"].items() if k not in added} | {
        "test_set": new["scored"]["label_set"]
    }
    counts = new.counts.copy()
    counts.attrs = {"origin": [], "scored": scored, "fitted": {}}
    counts.to_parquet(tmp_path / "old.parquet")
    old, _ = Report.load(Storage(tmp_path), "old")
    assert old["scored"]["test_set"] == new["scored"]["test_set"]
    assert old["overall"] == new["overall"] and "not recorded" in str(old)
    assert differences(old.counts, new.counts)["overall"]["difference"] == 0


@pytest.mark.parametrize("record", [{"seen": None}, {"seen": [], "weights": None}, None])
def test_unknown_training_rois_do_not_read_as_held_out(store, sharp, perfect, record):
    place = with_record(sharp, perfect / "changed", **record) if record else perfect
    report = evaluate(store, place, fold=0)
    assert report["scored"]["seen"] is None and "NOT KNOWN TO BE HELD OUT" in str(report)
    assert gffzarr.compare(store, sharp, place, fold=0)["scored"]["seen"] is None


def test_a_run_that_saw_none_of_the_rois_is_held_out(store, sharp):
    report = evaluate(store, sharp, fold=0)
    assert report["scored"]["seen"] == [] and "HELD OUT" not in str(report)


def test_the_split_is_that_of_the_predictions(store, sharp, tmp_path):
    val, train = (with_record(sharp, tmp_path / s, fold=2, split=s) for s in ("val", "train"))

    def scope(result):
        return result["scored"]["fold"], result["scored"]["split"]

    assert scope(evaluate(store, val)) == (2, "val")
    assert scope(evaluate(store, val, split="test")) == (2, "test")
    assert scope(evaluate(store, sharp)) == (0, "all")
    assert scope(evaluate(store, sharp, fold=3)) == (3, "test")
    assert scope(gffzarr.compare(store, sharp, val)) == (2, "val")
    with pytest.raises(InputError, match="different splits, train and val"):
        gffzarr.compare(store, val, train)


def test_a_forecast_and_a_hindcast_do_not_look_alike(store, sharp, blurred, tmp_path):
    seamless = with_record(blurred, tmp_path / "seamless", overlap=True)
    scored = evaluate(store, seamless, fold=0)["scored"]
    assert (scored["issue_days_before"], scored["overlap"]) == (3, True)
    assert "hindcast, with no days hidden, without overlap" in str(evaluate(store, sharp, fold=0))
    found = gffzarr.compare(store, sharp, seamless, fold=0)
    assert [found["made"][side]["issue_days_before"] for side in "ab"] == [0, 3]
    assert "B was predicted as a forecast, with the last 3 days hidden, with overlap" in str(found)
    assert "NOT THE SAME TASK" in str(found) and found["scored"]["issue_days_before"] is None


def test_skill_goes_by_the_days_hidden(store, sharp, blurred, perfect):
    found = skill(store, [blurred, sharp])
    f1 = [evaluate(store, place)["overall"]["f1"] for place in (sharp, blurred)]
    assert [(row["issue_days_before"], row["overall"]["f1"]) for row in found["rows"]] == [
        (0, f1[0]),
        (3, f1[1]),
    ]
    assert found["rows"][1]["change"]["difference"] == pytest.approx(f1[1] - f1[0])
    drawn = gffzarr.plot.skill(found).axes[0].lines[0].get_xydata()
    assert drawn.tolist() == [[0, f1[0]], [3, f1[1]]] and f"{f1[1]:.3f}" in str(found)
    arguments = ["skill", store.storage.url, str(sharp), str(blurred), "--json"]
    assert json.loads(CliRunner().invoke(app, arguments).stdout) == found
    for places, cause in (
        ([sharp], "two or more"),
        ([sharp, sharp], "Two of the predictions hide 0"),
        ([sharp, perfect], "does not say how many days"),
    ):
        with pytest.raises(InputError, match=cause):
            skill(store, places)
