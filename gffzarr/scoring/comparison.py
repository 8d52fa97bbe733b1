"""`compare`: whether one model's lead over another is more than the luck of the sites."""

from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from gffzarr.errors import check_known
from gffzarr.io import Location
from gffzarr.scoring.evaluation import evaluate_together
from gffzarr.scoring.formulas import TITLES
from gffzarr.scoring.intervals import LEVEL, paired_difference
from gffzarr.scoring.report import aligned, cell, describe
from gffzarr.scoring.strata import STRATA
from gffzarr.store import Snapshot

Difference = dict[str, Any]


def differences(
    a: pd.DataFrame, b: pd.DataFrame, metric: str = "f1"
) -> dict[str, Difference | None]:
    """For each stratum, from two `Report.counts` of the same tiles; None where it is empty."""
    found: dict[str, Difference | None] = {}
    for name, stratum in STRATA.items():
        first, second = (
            tiles.loc[stratum.holds(tiles)].groupby("site")[stratum.cells].sum().to_numpy()
            for tiles in (a, b)
        )
        found[name] = paired_difference(first, second, metric) if first.any() else None
    return found


def signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+.3f}"


def interval_text(difference: Difference) -> str:
    low, high = difference.get("low"), difference.get("high")
    return "-" if low is None else f"[{signed(low)}, {signed(high)}]"


class Comparison(dict[str, Any]):
    """A JSON-ready dict: each stratum's difference, `metric`, `level` and `scored`."""

    def __str__(self) -> str:
        title = TITLES[self["metric"]]
        rows = [["", f"{title} of A", f"{title} of B", "A - B", f"{LEVEL:.0%} interval", "Sites"]]
        for name, stratum in STRATA.items():
            found = self[name] or {}
            a, b, sites = (cell(found.get(key)) for key in ("a", "b", "sites"))
            difference = signed(found.get("difference"))
            rows.append([stratum.title, a, b, difference, interval_text(found), sites])
        return "\n".join([*aligned(rows), "", self._verdict(), *describe(self["scored"])])

    def _verdict(self) -> str:
        overall = self["overall"] or {}
        if overall.get("low") is None:
            return "There are too few sites for an interval."
        if overall["low"] <= 0 <= overall["high"]:
            return "Overall, these sites do not tell the two apart."
        return f"Overall, {'A' if overall['low'] > 0 else 'B'} is ahead."


def compare(
    store: Location | Snapshot,
    a: Location,
    b: Location,
    fold: int | None = None,
    split: str = "test",
    *,
    metric: str = "f1",
    mask: str = "worldcover",
    rois: Collection[str] | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Comparison:
    """The score of predictions `a` less that of `b` on the same tiles, with a 95% interval.

    The options are `evaluate`'s. With `skip_incomplete`, an ROI that either lacks leaves both.
    """
    check_known("metric", [metric], TITLES)
    first, second = evaluate_together(
        Snapshot.open(store, storage_options),
        [a, b],
        fold,
        split,
        mask=mask,
        rois=rois,
        skip_incomplete=skip_incomplete,
        include_built=include_built,
        storage_options=storage_options,
        progress=progress,
    )
    seen = sorted({*first["scored"]["seen"], *second["scored"]["seen"]})
    found = differences(first.counts, second.counts, metric)
    return Comparison(found, metric=metric, level=LEVEL, scored=first["scored"] | {"seen": seen})
