"""What `evaluate` returns."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import pandas as pd

from gffzarr.errors import check_known, counted, some
from gffzarr.io import Storage
from gffzarr.scoring.counts import MASKS
from gffzarr.scoring.covered import hash_test_set
from gffzarr.scoring.formulas import ALL_TITLES, TITLES
from gffzarr.scoring.predictions import METHOD_KEYS
from gffzarr.scoring.strata import BREAKDOWNS, STRATA, pool_breakdowns, pool_strata

_SIZES = {"rois": "ROIs", "tiles": "Tiles"}
INVENTED = "The data is invented: these scores say nothing about real floods."


def decimals(metric: str) -> int:
    """Brier scores of rare floods are small, so they get one more place."""
    return 4 if metric == "brier" else 3


def cell(value: float | None, metric: str = "") -> str:
    """A number as tables show it."""
    if value is None:
        return "-"
    return f"{value:.{decimals(metric)}f}" if isinstance(value, float) else str(value)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([title.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for title, *cells in rows
    ]


def how_made(scored: Mapping[str, Any]) -> str:
    """How predictions were made, as words to follow "predicted"."""
    days, members = scored["issue_days_before"], scored["members"]
    if days is None:
        return "in a way that is not recorded, so perhaps as a hindcast"
    timing = f"as a forecast, with the last {counted(days, 'day')} hidden"
    windows = "with overlapping windows" if scored["overlap"] else "without overlap"
    ensemble = f", by an ensemble of {members}" if members and members > 1 else ""
    return f"{timing if days else 'as a hindcast, with no days hidden'}, {windows}{ensemble}"


def describe(scored: Mapping[str, Any]) -> list[str]:
    """What a score covers, and anything that limits its meaning."""
    fold = "" if scored["split"] == "all" else f"fold {scored['fold']}, "
    return [
        f"Scored {fold}split {scored['split']}: {scored['tiles']} tiles of "
        f"{counted(len(scored['rois']), 'ROI')}, without {MASKS[scored['mask']].title}; "
        f"test set {scored['test_set']}.",
        *caveats(scored),
    ]


def caveats(scored: Mapping[str, Any]) -> list[str]:
    """Whatever limits the meaning of a score."""
    lines = [INVENTED] if scored["invented"] else []
    if scored["partial"]:
        lines.append("PARTIAL: these scores do not cover the whole split.")
    for key, title in (
        ("absent", "Listed but not in the store"),
        ("skipped", "Skipped"),
        ("seen", "NOT HELD OUT: the model was trained or validated on"),
    ):
        if scored[key]:
            lines.append(f"{title}: {some(scored[key])}.")
    if scored["seen"] is None:
        lines.append(
            "NOT KNOWN TO BE HELD OUT: nothing records which ROIs the model was trained on."
        )
    return lines


class Report(dict[str, Any]):
    """A JSON-ready dict: each stratum's score (None if it is empty), `by` and `scored`.

    The scores are pooled from two tables. `counts` has a row for each tile. `histograms` has one
    for the tiles of an ROI that share a stratum and a climate zone, and is None where no
    probabilities were scored. `str()` gives a table of the scores.
    """

    def __init__(
        self,
        counts: pd.DataFrame,
        scored: Mapping[str, Any],
        histograms: pd.DataFrame | None = None,
    ) -> None:
        scored = {**dict.fromkeys(METHOD_KEYS), **scored}
        if "label_set" not in scored:
            # Version 0.1 gave the name `test_set` to what is now `label_set`.
            labels = scored["test_set"]
            scored |= {"label_set": labels, "test_set": hash_test_set(labels, counts)}
        by = pool_breakdowns(counts, histograms)
        super().__init__(pool_strata(counts, histograms), by=by, scored=scored)
        self.counts, self.histograms = counts, histograms

    def save(self, storage: Storage, key: str, about: Mapping[str, Any]) -> None:
        """Write the tables as `<key>.parquet` and `<key>.histograms.parquet`, with some notes."""
        counts = self.counts.reset_index(drop=True)
        counts.attrs = {**about, "scored": self["scored"]}
        # The counts say whether there are histograms, so they go first and come back last.
        storage.delete([f"{key}.parquet"])
        if self.histograms is not None:
            counts.attrs["histograms"] = True
            storage.write(f"{key}.histograms.parquet", self.histograms.to_parquet())
        storage.write(f"{key}.parquet", counts.to_parquet())

    @classmethod
    def load(cls, storage: Storage, key: str) -> tuple[Self, dict[str, Any]]:
        """The report that `save` wrote, and its notes."""
        counts = pd.read_parquet(io.BytesIO(storage.read(f"{key}.parquet")))
        about = {str(name): value for name, value in counts.attrs.items()}
        counts.attrs, histograms = {}, None
        if about.pop("histograms", False):
            histograms = pd.read_parquet(io.BytesIO(storage.read(f"{key}.histograms.parquet")))
        return cls(counts, about.pop("scored"), histograms), about

    def __str__(self) -> str:
        return self.table()

    def table(self, by: Iterable[str] = ()) -> str:
        """The strata, then the breakdowns named."""
        by = list(by)
        check_known("breakdown", by, BREAKDOWNS)
        headings = (TITLES if self.histograms is None else ALL_TITLES) | _SIZES

        def row(title: str, score: Mapping[str, Any] | None) -> list[str]:
            return [title, *(cell((score or {}).get(key), key) for key in headings)]

        rows = [["", *headings.values()], *(row(s.title, self[n]) for n, s in STRATA.items())]
        for name in by:
            rows.append([f"By {name.replace('_', ' ')}", *[""] * len(headings)])
            rows += [row(f"  {group}", score) for group, score in self["by"][name].items()]
        made = f"Predicted {how_made(self['scored'])}."
        return "\n".join([*aligned(rows), "", made, *describe(self["scored"])])
