import json
import shutil

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gffzarr
from gffzarr.benchmarking import benchmark, entries, paper, running, trials
from gffzarr.benchmarking.floors import FLOORS
from gffzarr.cli import app
from gffzarr.errors import GffError, InputError, StoreError
from gffzarr.io.storage import Storage
from gffzarr.scoring.counts import MASKS
from gffzarr.store import Snapshot

LOGISTIC = {"model": "logistic", "epochs": 1, "learning_rate": 0.1, "inputs": ["hand"]}
FILES = ["differences.csv", "report.html", "scores.csv", "tables.csv", "tables.md", "tables.tex"]


@pytest.fixture(scope="module")
def finished(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("benchmark")
    return out, benchmark(store, out, {"logistic": LOGISTIC}, folds=[0, 1], seeds=2)


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("gffzarr.benchmarking.report.html", lambda *_: "")


def test_tables_give_the_mean_and_population_spread_of_what_evaluate_gives(store, finished):
    out, _ = finished
    folder = out / "predictions" / "logistic"
    f1 = np.mean(
        [
            [
                gffzarr.evaluate(store, folder / f"fold-{f}-seed-{s}")["overall"]["f1"]
                for f in (0, 1)
            ]
            for s in (0, 1)
        ],
        axis=0,
    )
    table = pd.read_csv(out / "tables.csv", index_col=["source", "model", "stratum", "metric"])
    row = table.loc["this run", "logistic", "overall", "f1"]
    assert [row["mean"], row["std"], row["folds"]] == pytest.approx([f1.mean(), f1.std(), 2])
    assert row["invented"] and not row["partial"]
    assert table.loc[("the paper", "utae", "overall", "f1"), "mean"] == 0.77
    for name in ("tables.md", "tables.tex", "report.html"):
        text = (out / name).read_text()
        for part in (f"{f1.mean():.3f}", "U-TAE (paper)", "invented", "2 of 5 folds", *FLOORS):
            assert part in text, (name, part)
    assert (out / "report.html").read_text().count("data:image/png") == 4


def test_a_rerun_predicts_only_what_is_lost_and_writes_the_same(
    store, finished, tmp_path, monkeypatch
):
    out = shutil.copytree(finished[0], tmp_path / "out")
    shutil.rmtree(out / "predictions" / "logistic" / "fold-1-seed-1")
    places, predict = [], trials.predict
    monkeypatch.setattr(trials, "predict", lambda *a, **k: places.append(a[2]) or predict(*a, **k))
    benchmark(store, out, {"logistic": LOGISTIC}, folds=[0, 1], seeds=2)
    assert places == [str(out / "predictions" / "logistic" / "fold-1-seed-1")]
    for name in FILES:
        assert (out / name).read_bytes() == (finished[0] / name).read_bytes()


def test_new_weights_are_scored_afresh(store, finished, tmp_path, no_report):
    out = shutil.copytree(finished[0], tmp_path / "out")
    first = benchmark(store, out, {"other": LOGISTIC}, folds=[0], keep="last").trials[-1]
    again = benchmark(store, out, {"other": LOGISTIC}, folds=[0], keep="last", epochs=2).trials[-1]
    assert again.fitted != first.fitted
    assert again.report == gffzarr.evaluate(store, out / "predictions" / again.key)


def test_the_floors_are_what_they_say(store, finished):
    floors = {t.model: t for t in finished[1].trials if t.fold == 0}
    assert floors["all-dry"].report["overall"]["recall"] == 0
    assert floors["all-dry"].report.counts["fp"].sum() == 0
    (roi,) = store.split_rois(0, "test")
    rowcols, cube = store.tiles.query("roi == @roi")[["row", "col"]], store.reader(roi)
    hand, s1, labels, cover = (
        cube.read_tiles(name, rowcols)[:, 0] for name in ("hand", "s1", "floodmap", "worldcover")
    )
    scored = (labels != 255) & (cover != 80)
    for name, values in (("hand-threshold", hand), ("radar-water", 10 * np.log10(s1))):
        (threshold,) = floors[name].fitted.values()
        raised = floors[name].report.counts[["fp", "tp"]].to_numpy().sum()
        assert raised == pytest.approx(np.sum(scored & (values < threshold)), abs=2)


def test_a_floor_takes_the_threshold_that_is_best_on_validation(store, finished):
    (roi,) = store.split_rois(0, "val")
    tiles, floor = store.tiles.query("roi == @roi"), FLOORS["hand-threshold"]
    hand, labels, cover = (
        store.reader(roi).read_tiles(name, tiles[["row", "col"]])
        for name in ("hand", "floodmap", "worldcover")
    )
    scored = (labels != 255) & (cover != 80)
    hand, water = hand[scored], labels[scored] > 0

    def f1(threshold):
        wet = hand < threshold
        return sum((a & b).sum() / (a.sum() + b.sum()) for a, b in ((wet, water), (~wet, ~water)))

    best = max(floor.candidates, key=f1)
    assert floor.fitted(store, tiles, MASKS["worldcover"]).threshold == best
    assert finished[1].trials[1].fitted == {"threshold, m": best}


def test_every_model_and_floor_skips_the_rois_that_any_lacks(store, tmp_path, no_report):
    store = Snapshot(store.storage)
    lacking, whole = (store.split_rois(fold, "test")[0] for fold in (0, 4))
    store.roi_table.loc[whole, "partition"] = 0
    store.roi_table.loc[lacking, "layers"] = "s1,hand,floodmap,worldcover"
    by_name = {"low": LOGISTIC, "high": LOGISTIC | {"inputs": ["dem"]}}
    with pytest.raises(StoreError, match=f"{lacking}.*skip_incomplete=True"):
        benchmark(store, tmp_path, by_name, folds=[0])
    assert not any(tmp_path.iterdir())
    results = benchmark(store, tmp_path, by_name, folds=[0], skip_incomplete=True)
    scored = [trial.report["scored"] for trial in results.trials]
    assert len(scored) == 5 and len({s["test_set"] for s in scored}) == 1
    assert all(s["rois"] == [whole] and s["skipped"] == [lacking] for s in scored)
    assert "PARTIAL" in (tmp_path / "tables.md").read_text()
    assert pd.read_csv(tmp_path / "scores.csv")["partial"].all()


def test_the_command_writes_to_a_bucket_and_keeps_names_as_text(store, s3, tmp_path):
    config = tmp_path / "=<b>my_$x$ & 100%.yaml"
    config.write_text(json.dumps(LOGISTIC))
    arguments = ["benchmark", store.storage.url, s3.url, "--config", str(config), "--fold", "3"]
    result = CliRunner().invoke(app, [*arguments, *s3.arguments], catch_exceptions=False)
    storage = Storage(s3.url, s3.options)
    assert storage.read("tables.md").decode() in result.stdout
    assert b"\nb-my_-x-100,3,0," in storage.read("scores.csv")
    assert rb"b-my\_-x-100 &" in storage.read("tables.tex")
    assert b"<b>" not in storage.read("report.html")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["utea"]}, "Did you mean 'utae'"),
        ({"models": ["logistic", "logistic"]}, "Two models"),
        ({"models": {"all-dry": LOGISTIC}}, "Two models"),
        ({"models": []}, "at least one model"),
        ({"folds": [0, 5]}, "fold is a whole number"),
        ({"seeds": 0}, "seeds is a whole number"),
        ({"epoks": 1}, "Did you mean 'epochs'"),
    ],
)
def test_a_bad_request_is_refused_before_any_work(store, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        benchmark(store, tmp_path, **{"models": ["logistic"], **options})
    assert not any(tmp_path.iterdir())


def test_a_foreign_folder_is_left_alone(store, tmp_path):
    (tmp_path / "tables.md").write_text("mine")
    with pytest.raises(GffError, match="not empty"):
        benchmark(store, tmp_path, ["logistic"])
    assert (tmp_path / "tables.md").read_text() == "mine"


def test_the_quoted_figures_are_the_papers(shared):
    text = (shared / "paper.txt").read_text().replace(" $\\pm$ 0.0\t", " $\\pm$ 0.00\t")
    for model in paper.TITLES:
        for strata in (("overall", "kurosiwo"), ("coastal", "inland")):
            row = [pair for stratum in strata for pair in paper.SCORES[stratum][model]]
            assert "\t".join(f"{mean:.2f} $\\pm$ {std:.2f}" for mean, std in row) in text


def test_the_default_models_are_the_papers_rows_unchanged(store):
    by_name = entries.named_entries(running._papers_rows(store), 1, {"device": "cpu"})
    assert list(by_name) == list(paper.TITLES) and "glofas" in by_name["utae-glofas"].inputs
    assert not any(entries.changes(settings) for settings in by_name.values())


def test_an_roi_outside_the_folds_does_not_change_the_rows(store):
    store = Snapshot(store.storage)
    roi = store.roi_table.index[0]
    store.roi_table.loc[roi, "layers"] = "s1,floodmap"
    assert "utae-glofas" not in running._papers_rows(store)
    store.roi_table.loc[roi, "origin"] = "built"
    assert "utae-glofas" in running._papers_rows(store)


def test_set_takes_only_settings(store, tmp_path):
    arguments = ["benchmark", store.storage.url, str(tmp_path), "--set", "seeds=3"]
    with pytest.raises(InputError, match="Unknown setting 'seeds'"):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
