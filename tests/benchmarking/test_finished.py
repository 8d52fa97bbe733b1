"""Models that were trained elsewhere, beside those that the benchmark trains."""

import shutil

import pytest
import rasterio
from typer.testing import CliRunner

import gffzarr
from gffzarr.benchmarking import benchmark, entries, trials
from gffzarr.cli import app
from gffzarr.errors import InputError
from gffzarr.training import Run, pickled, save_run
from tests.benchmarking.test_benchmark import LOGISTIC
from tests.training.test_saving import LowGround


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr("gffzarr.benchmarking.report.figures", lambda *_: {})
    monkeypatch.setattr("gffzarr.benchmarking.report.html", lambda *_: "")


@pytest.fixture(scope="module")
def mine(store, tmp_path_factory):
    """Runs and predictions of fold 1, with the seeds 3 and 4."""
    folder = tmp_path_factory.mktemp("mine")
    for seed in (3, 4):
        run = save_run(LowGround(seed), store, folder / f"run-1-{seed}", fold=1)
        gffzarr.predict(run, store, folder / f"cubes-1-{seed}", cog=True)
        shutil.copytree(folder / f"cubes-1-{seed}/cog", folder / f"tiffs-1-{seed}")
    return folder


def test_runs_cubes_and_geotiffs_of_one_model_score_alike(store, mine, tmp_path):
    models = {
        name: {kind: f"{mine}/{name}-{{fold}}-{{seed}}", "seeds": [3, 4]}
        for name, kind in (("run", "runs"), ("cubes", "predictions"), ("tiffs", "predictions"))
    }
    results = benchmark(store, tmp_path, models | {"logistic": LOGISTIC}, folds=[1])
    reports = {(t.model, t.seed): t.report for t in results.trials}
    for seed in (3, 4):
        alone = gffzarr.evaluate(store, mine / f"cubes-1-{seed}")["overall"]
        assert alone["brier"] and all(reports[name, seed]["overall"] == alone for name in models)
    assert reports["run", 3]["overall"] != reports["run", 4]["overall"]
    assert [reports[name, 3]["scored"]["seen"] for name in models] == [[], [], None]
    assert "were trained on: tiffs." in (tmp_path / "tables.md").read_text()
    assert len(results.differences.query("model_a == 'run' and model_b == 'logistic'"))


def test_skill_is_given_against_days_hidden_and_is_not_predicted_twice(
    store, run, tmp_path, tmp_path_factory, monkeypatch
):
    run = Run.open(shutil.copytree(run.storage.root, tmp_path_factory.mktemp("run") / "copy"))
    results = benchmark(store, tmp_path, {"tiny": run}, [0], days_hidden=[60, 1])
    skill = results.skill.query("stratum == 'overall' and metric == 'brier'")
    assert skill["issue_days_before"].tolist() == [1, 60]
    alone = gffzarr.evaluate(store, tmp_path / "predictions/tiny/fold-0-seed-0-hidden-60")
    assert skill["mean"].iloc[1] == alone["overall"]["brier"] != skill["mean"].iloc[0]
    monkeypatch.delattr(trials, "predict")
    again = benchmark(store, tmp_path, {"tiny": run}, [0], days_hidden=[60, 1])
    assert again.skill.equals(results.skill)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"runs": "run-1-3"}, "is of fold 1, so it cannot be scored on fold 0"),
        ({"predictions": "cubes-1-3"}, "is of fold 1"),
        ({"predictions": "tiffs-{fold}-3"}, "tiffs-0-3 has no prediction for 1 of the 1"),
        ({"predictions": "cubes", "epochs": 3}, "Unknown key beside predictions 'epochs'"),
        ({"predictions": "cubes-{seed}", "seeds": "3"}, "seeds is a count or a list"),
    ],
)
def test_what_cannot_be_scored_is_refused_before_any_work(
    store, mine, tmp_path, monkeypatch, entry, message
):
    monkeypatch.chdir(mine)
    with pytest.raises(InputError, match=message):
        benchmark(store, tmp_path, {"logistic": LOGISTIC, "mine": entry}, [0, 1])
    assert not any(tmp_path.iterdir())


def test_the_command_loads_saved_runs_only_with_trust(store, mine, tmp_path, monkeypatch):
    monkeypatch.setattr(pickled, "_made_here", set())
    arguments = ["benchmark", store.storage.url, str(tmp_path), "--fold", "1"]
    arguments += ["--runs", f"a={mine}/run-{{fold}}-3", "--predictions", f"b={mine}/cubes-1-4"]
    assert "--trust pickle" in str(CliRunner().invoke(app, arguments).exception)
    result = CliRunner().invoke(app, [*arguments, "--trust", "pickle"], catch_exceptions=False)
    assert "| a " in result.stdout and "| b " in result.stdout


def test_a_recipe_is_a_model():
    (settings,) = entries.named_entries(["recommended"], 1, {}).values()
    assert settings.scaling and settings == gffzarr.training.Settings.load("recommended")


def test_a_benchmark_with_no_labelled_pixel_is_refused_before_training(release, tmp_path):
    for path in (release / "rois").glob("*[0-9].tif"):
        with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as file:
            file.write(file.read() * 0 + 255)
    gffzarr.ingest.ingest(release, tmp_path / "store", progress=False)
    with pytest.raises(InputError, match="no labelled pixel"):
        benchmark(tmp_path / "store", tmp_path / "out", {"logistic": LOGISTIC}, [0])
    assert not (tmp_path / "out" / "runs").exists()
