"""`skill`: how one model's scores fall as more of the days before a flood are hidden from it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gffzarr.errors import InputError
from gffzarr.io import Location
from gffzarr.scoring.comparison import common_scope, differences, interval_text, signed
from gffzarr.scoring.evaluation import evaluate_together
from gffzarr.scoring.formulas import ALL_TITLES
from gffzarr.scoring.intervals import LEVEL
from gffzarr.scoring.predictions import open_predictions
from gffzarr.scoring.report import aligned, cell, describe, how_made
from gffzarr.scoring.strata import STRATA
from gffzarr.store import Snapshot

DAYS_HIDDEN = "issue_days_before"


class Skill(dict[str, Any]):
    """A JSON-ready dict of `scored` and `rows`, which go from the fewest days hidden to the most.

    A row holds `issue_days_before`, `made`, each stratum's scores, and `change`: its overall F1
    less the first row's, with an interval as `compare` gives it.
    """

    def __str__(self) -> str:
        headings = [*ALL_TITLES.values(), "Change in F1", f"{LEVEL:.0%} interval"]
        table = [["Days hidden", *headings]]
        for row in self["rows"]:
            overall, change = row["overall"] or {}, row["change"] or {}
            scores = [cell(overall.get(metric), metric) for metric in ALL_TITLES]
            difference = signed(change.get("difference"))
            table.append([str(row[DAYS_HIDDEN]), *scores, difference, interval_text(change)])
        methods = [f"Predicted {row['made']}." for row in self["rows"]]
        return "\n".join([*aligned(table), "", *methods, *describe(self["scored"])])


def skill(
    store: Location | Snapshot,
    predictions: Sequence[Location],
    fold: int | None = None,
    split: str | None = None,
    *,
    mask: str = "worldcover",
    rois: Collection[str] | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Skill:
    """Score one model's predictions, made with different `issue_days_before`, on the same tiles.

    The options are `evaluate`'s. `gffzarr.plot.skill` draws the result.
    """
    store = Snapshot.open(store, storage_options)
    if not isinstance(predictions, list | tuple) or len(predictions) < 2:
        raise InputError("Give two or more predictions, each with its own number of days hidden.")
    by_days: dict[int, Location] = {}
    for place in predictions:
        storage = store.storage.beside(place, storage_options)
        days = open_predictions(storage).provenance.issue_days_before
        if days is None:
            raise InputError(
                f"{storage} does not say how many days were hidden. Give what predict wrote."
            )
        if days in by_days:
            raise InputError(
                f"Two of the predictions hide {days} day(s). Give one for each number of days, "
                "and use compare for two models."
            )
        by_days[days] = place
    reports = evaluate_together(
        store,
        [by_days[days] for days in sorted(by_days)],
        fold,
        split,
        mask=mask,
        probability=None,
        rois=rois,
        skip_incomplete=skip_incomplete,
        include_built=include_built,
        storage_options=storage_options,
        progress=progress,
    )
    first = reports[0]
    rows = [
        {
            DAYS_HIDDEN: report["scored"][DAYS_HIDDEN],
            "made": how_made(report["scored"]),
            **{name: report[name] for name in STRATA},
            "change": None
            if report is first
            else differences(report.counts, first.counts)["overall"],
        }
        for report in reports
    ]
    return Skill(rows=rows, scored=common_scope(reports))
