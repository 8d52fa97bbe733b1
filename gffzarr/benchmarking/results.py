"""The scores of many models over folds and seeds, and what is derived from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd

from gffzarr.benchmarking import paper
from gffzarr.errors import some
from gffzarr.io import Storage
from gffzarr.schema import PARTITIONS
from gffzarr.scoring import CELLS, MASKS, STRATA, TITLES, Report, caveats, differences

OURS, PAPERS = "this run", "the paper"


class Trial(NamedTuple):
    """One model's score on one fold with one seed.

    `fitted` holds a few values worth reporting, such as a floor's threshold. `predictions` is where
    they are, if that is not `predictions/<key>` in the benchmark's folder.
    """

    model: str
    fold: int
    seed: int
    report: Report
    fitted: Mapping[str, float]
    predictions: Storage | None = None

    @property
    def key(self) -> str:
        return trial_key(self.model, self.fold, self.seed)


def trial_key(model: str, fold: int, seed: int) -> str:
    return f"{model}/fold-{fold}-seed-{seed}"


@dataclass(frozen=True)
class Results:
    """Every model has the same folds and test sets.

    `changes` gives, for each model that is not a floor, how it differs from the paper's. `earlier`
    holds more trials of those models, predicted with other numbers of days hidden.
    """

    trials: Sequence[Trial]
    changes: Mapping[str, Mapping[str, Any]]
    earlier: Sequence[Trial] = ()

    @cached_property
    def models(self) -> list[str]:
        """Trained models as they were given, then floors."""
        return list(dict.fromkeys([*self.changes, *(trial.model for trial in self.trials)]))

    @cached_property
    def folds(self) -> dict[int, Mapping[str, Any]]:
        """What was scored in each fold."""
        return {trial.fold: trial.report["scored"] for trial in self.trials}

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each model, fold, seed and group of tiles that has any pixels."""
        return pd.DataFrame([row for trial in self.trials for row in _rows(trial)])

    @cached_property
    def by_fold(self) -> pd.DataFrame:
        """By (model, stratum, fold): each metric's mean over seeds."""
        rows = self.scores[self.scores["by"] == "stratum"].rename(columns={"group": "stratum"})
        rows = rows.astype(dict.fromkeys(TITLES, float))
        return rows.groupby(["model", "stratum", "fold"])[list(TITLES)].mean()

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Mean and population standard deviation over the folds that have a score."""
        values = self.by_fold.rename_axis(columns="metric").stack().dropna()
        groups = values.groupby(["model", "stratum", "metric"])
        ours = pd.DataFrame(
            {"mean": groups.mean(), "std": groups.std(ddof=0), "folds": groups.size()}
        )
        ours = ours.reset_index().assign(source=OURS)
        for flag in ("partial", "invented"):
            ours[flag] = any(scored[flag] for scored in self.folds.values())
        printed = [
            (model, stratum, metric, mean, std, PARTITIONS, PAPERS, False, False)
            for stratum, rows in paper.SCORES.items()
            for model, row in rows.items()
            for metric, (mean, std) in zip(paper.METRICS, row, strict=True)
        ]
        both = pd.concat([ours, pd.DataFrame(printed, columns=ours.columns)])
        return both.set_index(["source", "model", "stratum", "metric"])

    @cached_property
    def differences(self) -> pd.DataFrame:
        """Each pair's difference in F1, with the pixels of all folds and seeds pooled."""
        counts = {
            model: pd.concat(trial.report.counts for trial in self.trials if trial.model == model)
            for model in self.models
        }
        return pd.DataFrame(
            {"model_a": a, "model_b": b, "stratum": stratum, **found}
            for a, b in combinations(self.models, 2)
            for stratum, found in differences(counts[a], counts[b]).items()
            if found
        )

    @cached_property
    def notes(self) -> list[str]:
        """What the tables cover, to be printed with them wherever they go."""
        every = [trial.report["scored"] for trial in self.trials]
        merged: dict[str, Any] = {
            key: sorted({roi for scored in every for roi in scored[key] or ()})
            for key in ("rois", "absent", "skipped", "seen")
        }
        merged |= {flag: any(scored[flag] for scored in every) for flag in ("partial", "invented")}
        seeds = max(sum(trial.model == model for trial in self.trials) for model in self.models)
        tiles = sum(scored["tiles"] for scored in self.folds.values())
        lines = [
            *caveats(merged),
            f"Mean ± population standard deviation over {len(self.folds)} of {PARTITIONS} folds "
            f"({some(self.folds)}), with {seeds // len(self.folds)} seed(s) averaged in each: "
            f"{tiles} tiles of {len(merged['rois'])} ROI(s).",
            f"Scores leave out {MASKS[every[0]['mask']].title}, or for Kuro Siwo label 1.",
            "A dash is a score with no pixels. (n) marks a score that only n folds have.",
            f'Rows marked "paper" are quoted from "{paper.SOURCE}", and were not measured here.',
        ]
        if changed := [model for model, changes in self.changes.items() if changes]:
            lines.append(f"Not the paper's model or settings: {some(changed, 100)}.")
        return lines


def _rows(trial: Trial) -> Iterator[dict[str, Any]]:
    report, scored = trial.report, trial.report["scored"]
    for by, groups in {"stratum": {name: report[name] for name in STRATA}, **report["by"]}.items():
        for group, score in groups.items():
            if score:
                yield {
                    **{"model": trial.model, "fold": trial.fold, "seed": trial.seed},
                    **{"by": by, "group": group},
                    **{key: score[key] for key in (*TITLES, "rois", "tiles")},
                    **dict(zip(CELLS, [*score["counts"][0], *score["counts"][1]], strict=True)),
                    **{key: scored[key] for key in ("test_set", "partial", "invented")},
                }
