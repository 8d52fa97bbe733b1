"""The scores of many models over folds and seeds, and what is derived from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import pandas as pd

from gffzarr.benchmarking import paper
from gffzarr.errors import counted, some
from gffzarr.io import Storage
from gffzarr.schema import PARTITIONS
from gffzarr.scoring import (
    ALL_TITLES,
    CELLS,
    DAYS_HIDDEN,
    MASKS,
    PROBABILITY_TITLES,
    STRATA,
    TITLES,
    Report,
    caveats,
    differences,
    how_made,
    precision_recall,
    reliability,
)

OURS, PAPERS = "this run", "the paper"
_METRICS = list(ALL_TITLES)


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
    """The scores of a benchmark.

    Every model has the same folds and test sets.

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
        return _scores(self.trials)

    @cached_property
    def by_fold(self) -> pd.DataFrame:
        """Each metric's mean over seeds, indexed by model, stratum and fold."""
        return _by_stratum(self.scores).groupby(["model", "stratum", "fold"])[_METRICS].mean()

    @cached_property
    def over_seeds(self) -> pd.DataFrame:
        """How the mean over folds varies from seed to seed, by model, stratum and metric."""
        means = _by_stratum(self.scores).groupby(["model", "stratum", "seed"])[_METRICS].mean()
        groups = _by_metric(means, ["model", "stratum"])
        return groups.agg(["mean", "min", "max"]).assign(
            std=groups.std(ddof=0), seeds=groups.size()
        )

    @cached_property
    def skill(self) -> pd.DataFrame:
        """A table like `summary` for each number of days hidden from the models in `earlier`."""
        models = {trial.model for trial in self.earlier}
        keys = ["model", DAYS_HIDDEN, "stratum"]
        if not models:
            return pd.DataFrame(columns=[*keys, "metric", "mean", "std", "folds"])
        scores = _scores([t for t in (*self.trials, *self.earlier) if t.model in models])
        scores = scores.drop_duplicates(["model", "fold", "seed", DAYS_HIDDEN, "by", "group"])
        by_fold = _by_stratum(scores).groupby([*keys, "fold"])[_METRICS].mean()
        table = _over_folds(by_fold, keys).reset_index().astype({DAYS_HIDDEN: int})
        return table.sort_values("model", key=lambda m: m.map(self.models.index), kind="stable")

    @cached_property
    def histograms(self) -> dict[str, pd.DataFrame]:
        """`Report.histograms` of all folds and seeds, for each model that always has them."""
        found = {}
        for model in self.models:
            every = [trial.report.histograms for trial in self.trials if trial.model == model]
            if all(table is not None for table in every):
                found[model] = pd.concat(every, ignore_index=True)
        return found

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The points of each model's two curves in each stratum, pooled over folds and seeds."""
        parts = [
            pd.DataFrame({"model": model, "stratum": name, "curve": curve.__name__, **points})
            for model, rows in self.histograms.items()
            for name, stratum in STRATA.items()
            for curve in (precision_recall, reliability)
            if any((points := curve(stratum.histogram(rows))).values())
        ]
        return pd.concat(parts) if parts else pd.DataFrame(columns=["model", "stratum", "curve"])

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Mean and population standard deviation over the folds that have a score.

        `seed_std` is the standard deviation of that mean over seeds, where there are several.
        """
        ours = _over_folds(self.by_fold, ["model", "stratum"]).reset_index().assign(source=OURS)
        for flag in ("partial", "invented"):
            ours[flag] = any(scored[flag] for scored in self.folds.values())
        printed = [
            (model, stratum, metric, mean, std, PARTITIONS, PAPERS, False, False)
            for stratum, rows in paper.SCORES.items()
            for model, row in rows.items()
            for metric, (mean, std) in zip(paper.METRICS, row, strict=True)
        ]
        both = pd.concat([ours, pd.DataFrame(printed, columns=ours.columns)], ignore_index=True)
        spread = self.over_seeds.loc[self.over_seeds["seeds"] > 1, "std"].rename("seed_std")
        both = both.join(spread, on=["model", "stratum", "metric"])
        both["seed_std"] = both["seed_std"].where(both["source"] == OURS)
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
        seeds = max(len({t.seed for t in self.trials if t.model == m}) for m in self.models)
        tiles = sum(scored["tiles"] for scored in self.folds.values())
        lines = [
            *caveats(merged),
            *self._methods(),
            f"Mean ± population standard deviation over {len(self.folds)} of {PARTITIONS} folds "
            f"({some(self.folds)}), with {counted(seeds, 'seed')} averaged in each: "
            f"{tiles} tiles of {counted(len(merged['rois']), 'ROI')}.",
            f"Scores leave out {MASKS[every[0]['mask']].title}, or for Kuro Siwo label 1.",
            "Bold is the best score measured here. A dash is a score with no pixels. (n) marks a "
            "score that only n folds have.",
            f'Rows marked "paper" are quoted from "{paper.SOURCE}", and were not measured here.',
        ]
        if changed := [model for model, changes in self.changes.items() if changes]:
            lines.append(f"Not the paper's model or settings: {some(changed, 100)}.")
        return lines

    def _methods(self) -> Iterator[str]:
        """How each model predicted, and which are not known to be held out."""
        methods: dict[str, dict[str, None]] = {}
        for trial in self.trials:
            methods.setdefault(how_made(trial.report["scored"]), {})[trial.model] = None
        unknown = {t.model for t in self.trials if t.report["scored"]["seen"] is None}
        # A floor is fitted here, on validation ROIs alone.
        if unchecked := [model for model in self.changes if model in unknown]:
            yield (
                "NOT KNOWN TO BE HELD OUT: nothing records which ROIs these were trained on: "
                f"{some(unchecked, 100)}."
            )
        for method, models in methods.items():
            yield f"Predicted {method}: {some(models, 100)}."


def _by_stratum(scores: pd.DataFrame) -> pd.DataFrame:
    rows = scores[scores["by"] == "stratum"].rename(columns={"group": "stratum"})
    return rows.astype(dict.fromkeys(_METRICS, float))


def _by_metric(means: pd.DataFrame, keys: list[str]) -> Any:
    """The scores that exist in a table with a column for each metric, grouped by `keys` too."""
    return means.rename_axis(columns="metric").stack().dropna().groupby([*keys, "metric"])


def _over_folds(by_fold: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    groups = _by_metric(by_fold, keys)
    return pd.DataFrame({"mean": groups.mean(), "std": groups.std(ddof=0), "folds": groups.size()})


def _scores(trials: Sequence[Trial]) -> pd.DataFrame:
    return pd.DataFrame([row for trial in trials for row in _rows(trial)])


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
                    **{key: score[key] for key in PROBABILITY_TITLES},
                    **{key: scored[key] for key in (DAYS_HIDDEN, "overlap")},
                }
