"""Comparing predictions with a store's labels."""

import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from gffzarr.errors import InputError, check_known, checks_keywords, some
from gffzarr.io import Location
from gffzarr.scoring.counting import count
from gffzarr.scoring.counts import MASKS
from gffzarr.scoring.covered import coverage, hash_label_set, hash_test_set, tiles_of
from gffzarr.scoring.predictions import METHOD_KEYS, Predictions, Provenance, open_predictions
from gffzarr.scoring.report import Report
from gffzarr.store import Snapshot

_log = logging.getLogger(__name__)


@checks_keywords
def evaluate(
    store: Location | Snapshot,
    predictions: Location,
    fold: int | None = None,
    split: str | None = None,
    *,
    mask: str = "worldcover",
    probability: bool | None = None,
    rois: str | Collection[str] | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Report:
    """Score predictions against the store's labels, as the benchmark does.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    predictions : str or path
        The folder or URL that `predict` wrote, or one with a GeoTIFF ``<id>.tif`` for each ROI.
    fold, split
        The tiles to score. By default those that the predictions were made for, or else the test
        split of fold 0.
    mask : str
        The map of permanent water that is left out of the scores: "worldcover" or "jrc".
    probability : bool, optional
        True requires probabilities, and False ignores them. By default they are scored where there
        are any.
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
    Report
        A dict of the scores of each stratum, with each tile's `counts`. Printing it gives a table.

    Examples
    --------
    >>> _ = gffzarr.predict(run, store, "predictions")
    >>> report = gffzarr.evaluate(store, "predictions")
    >>> 0 <= report["overall"]["f1"] <= 1
    True
    """
    (report,) = evaluate_together(
        Snapshot.open(store, storage_options),
        [predictions],
        fold,
        split,
        mask=mask,
        probability=probability,
        rois=rois,
        skip_incomplete=skip_incomplete,
        include_built=include_built,
        storage_options=storage_options,
        progress=progress,
    )
    return report


def evaluate_together(
    store: Snapshot,
    places: Sequence[Location],
    fold: int | None,
    split: str | None,
    *,
    mask: str,
    probability: bool | None,
    rois: Collection[str] | None,
    skip_incomplete: bool,
    include_built: bool,
    storage_options: Mapping[str, Any] | None,
    progress: bool,
) -> list[Report]:
    """A report for each set of predictions, all on the very same tiles."""
    check_known("mask", [mask], MASKS)
    sets = [open_predictions(store.storage.beside(place, storage_options)) for place in places]
    for storage in (store.storage, *(predictions.storage for predictions in sets)):
        storage.check_shared("Put it in a bucket.")
    fold, split = _fold_and_split([predictions.provenance for predictions in sets], fold, split)
    tiles = store.select(
        fold,
        split,
        tiles=tiles_of(store, rois),
        needs=("floodmap", MASKS[mask].layer),
        skip_incomplete=skip_incomplete,
        include_built=include_built,
    )
    for predictions in sets:
        if rois is None:
            tiles = _without_unpredicted_extras(store, tiles, predictions)
        tiles = _with_predictions(
            tiles, predictions, f"the {split} split of fold {fold}", skip_incomplete
        )

    scored = coverage(store, tiles, fold, split, include_built)
    scored |= {
        "mask": mask,
        "store": store.identity,
        "invented": bool(store.roi_table.loc[scored["rois"], "invented"].any()),
    }
    with_probability = [_scores_probability(each, scored["rois"], probability) for each in sets]
    reports = []
    for predictions, wanted in zip(sets, with_probability, strict=True):
        counts, histograms = count(store, predictions, MASKS[mask], tiles, wanted, progress)
        labels, made = hash_label_set(tiles, counts), predictions.provenance
        own = {
            "label_set": labels,
            "test_set": hash_test_set(labels, counts),
            "seen": None if made.seen is None else sorted(made.seen & {*scored["rois"]}),
            **{key: getattr(made, key) for key in METHOD_KEYS},
        }
        reports.append(Report(counts, scored | own, histograms))
    return reports


def _fold_and_split(
    made: Sequence[Provenance], fold: int | None, split: str | None
) -> tuple[int, str]:
    """What was asked for, or else what all the predictions cover."""
    if split is None:
        splits = {each.split for each in made if each.split}
        # Predictions of everything hold every split, and a fold means nothing to "all".
        whole = fold is None and all(each.split == "all" for each in made)
        split, *others = sorted(splits - {"all"}) or ["all" if whole else "test"]
        if others:
            raise InputError(
                f"These predictions are for different splits, {split} and {others[0]}, so they "
                "have no tiles in common. Predict both for one split."
            )
    if fold is None:
        folds = [each.fold for each in made if each.split != "all" and each.fold is not None]
        folds = folds or [each.fold for each in made if each.fold is not None]
        fold, *later = sorted(set(folds)) or [0]
        if later and split != "all":
            raise InputError(
                f"These predictions are for different folds, {fold} and {later[0]}, so they "
                "have no test set in common. Predict both for one fold."
            )
    return fold, split


def _without_unpredicted_extras(
    store: Snapshot, tiles: pd.DataFrame, predictions: Predictions
) -> pd.DataFrame:
    """Extras are no part of the benchmark, so they need no prediction if other ROIs are scored."""
    extras = tiles["roi"].isin(store.extras)
    missing = [] if extras.all() else predictions.lacks(tiles["roi"][extras].unique())
    return tiles[~tiles["roi"].isin(missing)]


def _with_predictions(
    tiles: pd.DataFrame, predictions: Predictions, split: str, skip: bool
) -> pd.DataFrame:
    """The tiles that have a prediction."""
    rois = tiles["roi"].unique()
    if not (missing := predictions.lacks(rois)):
        return tiles
    problem = (
        f"{predictions.storage} has no prediction for {len(missing)} of {len(rois)} ROIs: "
        f"{some(missing)}."
    )
    if len(missing) == len(rois):
        raise InputError(
            f"{problem} Check the path, that it is for {split}, and that any GeoTIFFs are named "
            "<id>.tif."
        )
    if not skip:
        raise InputError(f"{problem} Predict them, or score the rest with `skip_incomplete=True`.")
    _log.warning("%s Leaving them out.", problem)
    return tiles[~tiles["roi"].isin(missing)]


def _scores_probability(predictions: Predictions, rois: list[str], wanted: bool | None) -> bool:
    """Whether probabilities are scored. Those of only some of the ROIs never are."""
    if wanted is False:
        return False
    missing = predictions.lacks_probability(rois)
    if missing and (wanted or len(missing) < len(rois)):
        remedy = (
            "Predict with probabilities, or add <id>-probability.tif beside each GeoTIFF."
            if wanted
            else "Add them, or score the classes alone with `probability=False`."
        )
        raise InputError(
            f"{predictions.storage} has no probability for {len(missing)} of {len(rois)} ROIs: "
            f"{some(missing)}. {remedy}"
        )
    return not missing
