"""What `evaluate` returns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from gffzarr.errors import check_known, some
from gffzarr.scoring.counts import MASKS
from gffzarr.scoring.formulas import TITLES
from gffzarr.scoring.strata import BREAKDOWNS, STRATA, pool_breakdowns, pool_strata

_HEADINGS = TITLES | {"rois": "ROIs", "tiles": "Tiles"}
INVENTED = "The data is invented: these scores say nothing about real floods."


def cell(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([title.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for title, *cells in rows
    ]


def describe(scored: Mapping[str, Any]) -> list[str]:
    """What a score covers, and anything that limits its meaning."""
    fold = "" if scored["split"] == "all" else f"fold {scored['fold']}, "
    return [
        f"Scored {fold}split {scored['split']}: {scored['tiles']} tiles of "
        f"{len(scored['rois'])} ROI(s), without {MASKS[scored['mask']].title}; "
        f"test set {scored['test_set']}.",
        *caveats(scored),
    ]


def caveats(scored: Mapping[str, Any]) -> list[str]:
    lines = [INVENTED] * scored["invented"]
    if scored["partial"]:
        lines.append("PARTIAL: these scores do not cover the whole split.")
    for key, title in (
        ("absent", "Listed but not in the store"),
        ("skipped", "Skipped"),
        ("seen", "NOT HELD OUT: the model was trained or validated on"),
    ):
        if scored[key]:
            lines.append(f"{title}: {some(scored[key])}.")
    return lines


class Report(dict[str, Any]):
    """A JSON-ready dict: each stratum's score (None if it is empty), `by` and `scored`.

    `counts` is the table that the scores are pooled from, a row a tile. `str()` gives a table.
    """

    def __init__(self, counts: pd.DataFrame, scored: Mapping[str, Any]) -> None:
        super().__init__(pool_strata(counts), by=pool_breakdowns(counts), scored=dict(scored))
        self.counts = counts

    def __str__(self) -> str:
        return self.table()

    def table(self, by: Iterable[str] = ()) -> str:
        """The strata, then the breakdowns named."""
        by = list(by)
        check_known("breakdown", by, BREAKDOWNS)

        def row(title: str, score: Mapping[str, Any] | None) -> list[str]:
            return [title, *(cell((score or {}).get(key)) for key in _HEADINGS)]

        rows = [["", *_HEADINGS.values()], *(row(s.title, self[n]) for n, s in STRATA.items())]
        for name in by:
            rows.append([f"By {name.replace('_', ' ')}", *[""] * len(_HEADINGS)])
            rows += [row(f"  {group}", score) for group, score in self["by"][name].items()]
        return "\n".join([*aligned(rows), "", *describe(self["scored"])])
