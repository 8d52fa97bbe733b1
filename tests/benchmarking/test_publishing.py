"""The tables and figures, from invented predictions whose ranking is known."""

import numpy as np
import pandas as pd
import pytest

import gffzarr
from gffzarr.benchmarking.publishing import publish
from gffzarr.benchmarking.results import Results, Trial
from gffzarr.io import Storage
from tests.support.predictions import write_predictions


@pytest.fixture(scope="module")
def published(store, tmp_path_factory):
    def trials(model, seed, noise, **record):
        place = write_predictions(store, tmp_path_factory.mktemp(model), noise, **record)
        return [
            Trial(model, fold, seed, gffzarr.evaluate(store, place, fold), {}, Storage(place))
            for fold in (0, 1)
        ]

    results = Results(
        [*trials("poor", 0, 3.0, seen=None), *trials("good", 0, 1.0), *trials("good", 1, 1.2)],
        {"poor": {}, "good": {}},
        [*trials("good", 0, 2.0, days=3)],
    )
    out = tmp_path_factory.mktemp("published")
    publish(store, Storage(out), results)
    return out, results


def overall(trials, metric):
    return np.array([trial.report["overall"][metric] for trial in trials])


def test_the_best_of_each_column_is_marked_and_the_lowest_brier_score_is_best(published):
    out, results = published
    for metric, places in (("f1", 3), ("brier", 4)):
        good, poor = (
            f"{overall(trials, metric).mean():.{places}f}"
            for trials in (results.trials[2:], results.trials[:2])
        )
        for name, bold in (("tables.md", "**"), ("tables.tex", r"\textbf{"), ("report.html", "g>")):
            text = (out / name).read_text()
            assert bold + good in text and poor in text and bold + poor not in text


def test_the_spread_over_seeds_is_that_of_the_mean_over_folds(published):
    out, results = published
    means = overall(results.trials[2:], "f1").reshape(2, 2).mean(axis=1)
    expected = f"{means.mean():.3f} ± {means.std():.3f} [{means.min():.3f}, {means.max():.3f}]"
    assert expected in (out / "tables.md").read_text()
    table = pd.read_csv(out / "tables.csv").query("stratum == 'overall' and metric == 'f1'")
    assert table["seed_std"].dropna().tolist() == pytest.approx([means.std()])


def test_skill_and_curves_are_written_as_tables_and_figures(published):
    out, results = published
    skill = pd.read_csv(out / "skill.csv").query("stratum == 'overall' and metric == 'f1'")
    assert skill[["model", "issue_days_before"]].to_numpy().tolist() == [["good", 0], ["good", 3]]
    expected = [overall(trials, "f1").mean() for trials in (results.trials[2:], results.earlier)]
    assert skill["mean"].tolist() == pytest.approx(expected)
    curves = pd.read_csv(out / "curves.csv").query("stratum == 'overall' and model == 'poor'")
    assert curves["pixels"].sum() == overall(results.trials[:2], "counts").sum()
    assert sorted(path.stem for path in (out / "figures").iterdir()) == ["curves", "f1", "skill"]
    assert (out / "report.html").read_text().count("data:image/png") == 5


def test_the_notes_say_how_each_model_predicted_and_which_may_not_be_held_out(published):
    notes = "\n".join(published[1].notes)
    assert "which ROIs these were trained on: poor." in notes
    assert "Predicted as a hindcast, with no days hidden, without overlap: poor, good." in notes
