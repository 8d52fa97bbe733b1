"""`compare`: whether one model's lead over another is more than the luck of the sites."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gffzarr.errors import check_known, checks_keywords
from gffzarr.io import Location
from gffzarr.scoring.evaluation import evaluate_together
from gffzarr.scoring.formulas import ALL_TITLES, LOWER_IS_BETTER
from gffzarr.scoring.histograms import PROBABILITY_TITLES
from gffzarr.scoring.intervals import LEVEL, paired_difference
from gffzarr.scoring.predictions import METHOD_KEYS
from gffzarr.scoring.report import Report, aligned, cell, decimals, describe, how_made
from gffzarr.scoring.strata import STRATA, Stratum
from gffzarr.store import Snapshot

Difference = dict[str, Any]


def differences(
    a: pd.DataFrame, b: pd.DataFrame, metric: str = "f1"
) -> dict[str, Difference | None]:
    """A's score minus B's on the same tiles, for each stratum; None where it is empty.

    `a` and `b` are each a `Report.counts`, or for a score of probabilities a `Report.histograms`.
    """
    found: dict[str, Difference | None] = {}
    for name, stratum in STRATA.items():
        first, second = (_by_site(rows, stratum, metric) for rows in (a, b))
        found[name] = paired_difference(first, second, metric) if first.any() else None
    return found


def _by_site(rows: pd.DataFrame, stratum: Stratum, metric: str) -> np.ndarray:
    sites = rows.loc[stratum.holds(rows)].groupby("site")
    if metric in PROBABILITY_TITLES:
        return np.array([stratum.histogram(site).ravel() for _, site in sites])
    return sites[stratum.cells].sum().to_numpy()


def signed(value: float | None, metric: str = "") -> str:
    """A difference as tables show it."""
    return "-" if value is None else f"{value:+.{decimals(metric)}f}"


def interval_text(difference: Difference, metric: str = "") -> str:
    """The interval of a difference as tables show it."""
    low, high = difference.get("low"), difference.get("high")
    return "-" if low is None else f"[{signed(low, metric)}, {signed(high, metric)}]"


def common_scope(reports: Sequence[Report]) -> dict[str, Any]:
    """The `scored` of several reports on the same tiles. What they differ in is None."""
    every = [report["scored"] for report in reports]
    seen = sorted({roi for scored in every for roi in scored["seen"] or ()})
    unknown = any(scored["seen"] is None for scored in every)
    differing = [key for key in METHOD_KEYS if len({scored[key] for scored in every}) > 1]
    return every[0] | dict.fromkeys(differing) | {"seen": None if unknown and not seen else seen}


class Comparison(dict[str, Any]):
    """A JSON-ready dict: each stratum's difference, `metric`, `level`, `made` and `scored`."""

    def __str__(self) -> str:
        metric = self["metric"]
        title = ALL_TITLES[metric]
        rows = [["", f"{title} of A", f"{title} of B", "A - B", f"{LEVEL:.0%} interval", "Sites"]]
        for name, stratum in STRATA.items():
            found = self[name] or {}
            a, b, sites = (cell(found.get(key), metric) for key in ("a", "b", "sites"))
            difference = signed(found.get("difference"), metric)
            rows.append([stratum.title, a, b, difference, interval_text(found, metric), sites])
        notes = [self._verdict(), *self._methods(), *describe(self["scored"])]
        return "\n".join([*aligned(rows), "", *notes])

    def _methods(self) -> list[str]:
        a, b = (self["made"][side] for side in "ab")
        if how_made(a) == how_made(b):
            return [f"Both were predicted {how_made(a)}."]
        lines = [f"A was predicted {how_made(a)}.", f"B was predicted {how_made(b)}."]
        if len({a["issue_days_before"], b["issue_days_before"]} - {None}) > 1:
            lines.append("NOT THE SAME TASK: one of the two knew more days than the other.")
        return lines

    def _verdict(self) -> str:
        overall = self["overall"] or {}
        if overall.get("low") is None:
            return "There are too few sites for an interval."
        if overall["low"] <= 0 <= overall["high"]:
            return "Overall, these sites do not tell the two apart."
        first_leads = (overall["low"] > 0) != (self["metric"] in LOWER_IS_BETTER)
        return f"Overall, {'A' if first_leads else 'B'} is ahead."


@checks_keywords
def compare(
    store: Location | Snapshot,
    a: Location,
    b: Location,
    fold: int | None = None,
    split: str | None = None,
    *,
    metric: str = "f1",
    mask: str = "worldcover",
    rois: str | Collection[str] | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Comparison:
    """The score of predictions `a` minus that of `b` on the same tiles, with a 95% interval.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    a, b
        Two sets of predictions, each as for `evaluate`.
    fold, split
        The tiles to score. By default those that the predictions were made for, or else the test
        split of fold 0.
    metric : str
        The score to compare, such as "f1" or "iou".
    mask : str
        The map of permanent water that is left out of the scores: "worldcover" or "jrc".
    rois : str or list of str, optional
        Score only these ROIs, which marks the result as partial.
    skip_incomplete : bool
        Leave an ROI that either set lacks out of both.
    include_built : bool
        Let ROIs from outside the release into folds.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.
    progress : bool
        Whether to show progress.

    Returns
    -------
    Comparison
        A dict of each stratum's `difference` and its interval. Printing it gives a table.

    Examples
    --------
    >>> _ = gffzarr.predict(run, store, "predictions")
    >>> _ = gffzarr.predict(run, store, "blended", overlap=True)
    >>> comparison = gffzarr.compare(store, "blended", "predictions")
    >>> abs(comparison["overall"]["difference"]) < 0.1
    True
    """
    check_known("metric", [metric], ALL_TITLES)
    first, second = evaluate_together(
        Snapshot.open(store, storage_options),
        [a, b],
        fold,
        split,
        mask=mask,
        probability=metric in PROBABILITY_TITLES,
        rois=rois,
        skip_incomplete=skip_incomplete,
        include_built=include_built,
        storage_options=storage_options,
        progress=progress,
    )
    ours, theirs = (r.counts if r.histograms is None else r.histograms for r in (first, second))
    made = {
        side: {key: report["scored"][key] for key in (*METHOD_KEYS, "seen")}
        for side, report in (("a", first), ("b", second))
    }
    found = differences(ours, theirs, metric)
    scored = common_scope([first, second])
    return Comparison(found, metric=metric, level=LEVEL, made=made, scored=scored)
