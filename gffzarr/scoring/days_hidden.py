"""`skill`: how one model's scores fall as more of the days before a flood are hidden from it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gffzarr.errors import InputError, checks_keywords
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
    minus the first row's, with an interval as `compare` gives it.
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


@checks_keywords
def skill(
    store: Location | Snapshot,
    predictions: Sequence[Location],
    fold: int | None = None,
    split: str | None = None,
    *,
    mask: str = "worldcover",
    rois: str | Collection[str] | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Skill:
    """Score one model with different numbers of days hidden, on the same tiles.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    predictions : Sequence[str or path]
        The folders of its predictions, each made with another `issue_days_before`.
    fold, split
        The tiles to score. By default those that the predictions were made for, or else the test
        split of fold 0.
    mask : str
        The map of permanent water that is left out of the scores: "worldcover" or "jrc".
    rois : str or list of str, optional
        Score only these ROIs, which marks the result as partial.
    skip_incomplete : bool
        Leave out and name the ROIs that lack labels, the mask or a prediction. That marks the
        result as partial.
    include_built : bool
        Let ROIs from outside the release into folds.
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.
    progress : bool
        Whether to show progress.

    Returns
    -------
    Skill
        A dict whose `rows` go from the fewest days hidden to the most. `gffzarr.plot.skill` draws
        it.

    Examples
    --------
    >>> _ = gffzarr.predict(run, store, "predictions")
    >>> _ = gffzarr.predict(run, store, "three-days-ahead", issue_days_before=3)
    >>> scores = gffzarr.scoring.skill(store, ["predictions", "three-days-ahead"])
    >>> [row["issue_days_before"] for row in scores["rows"]]
    [0, 3]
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
