"""Comparing predictions with a store's labels."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gffzarr.errors import GffError, InputError, Unreachable, check_known, one_line, some
from gffzarr.grid import Window
from gffzarr.io import Location, progress_bar, run_tasks
from gffzarr.scoring.counts import COLUMNS, MASKS, Mask, count_tiles, find_fault
from gffzarr.scoring.covered import coverage, tiles_digest, tiles_of
from gffzarr.scoring.predictions import Predictions, open_predictions
from gffzarr.scoring.report import Report
from gffzarr.store import CubeReader, Snapshot, digest

TASK_TILES = 256
# This many tiles stay in the processor's cache while they are counted.
_CACHED_TILES = 16
_TILE_COLUMNS = ["roi", "tile", "coast_km", "climate_zone"]
_ROI_COLUMNS = ["site", "label_source", "continent", "lead_days"]
_log = logging.getLogger(__name__)


class _Fault(NamedTuple):
    roi: str
    cause: str


def evaluate(
    store: Location | Snapshot,
    predictions: Location,
    fold: int | None = None,
    split: str = "test",
    *,
    mask: str = "worldcover",
    rois: Collection[str] | None = None,
    skip_incomplete: bool = False,
    include_built: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    progress: bool = False,
) -> Report:
    """Score what `predict` wrote, or a folder with a GeoTIFF `<id>.tif` for each ROI.

    `fold` is by default the one that the predictions were made for, or else 0. `mask`, "worldcover"
    or "jrc", says which permanent water is left out. With `skip_incomplete`, ROIs that lack labels,
    the mask or a prediction are left out by name. That, or narrowing the split to `rois`, marks the
    report partial.
    """
    (report,) = evaluate_together(
        Snapshot.open(store, storage_options),
        [predictions],
        fold,
        split,
        mask=mask,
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
    split: str,
    *,
    mask: str,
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
    if fold is None:
        fold, *others = sorted({f.fold for f in sets if f.fold is not None}) or [0]
        if others and split != "all":
            raise InputError(
                f"These predictions are for different folds, {fold} and {others[0]}, so they "
                "have no test set in common. Predict both for one fold."
            )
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

    facts = tiles[_TILE_COLUMNS].join(store.roi_table[_ROI_COLUMNS], on="roi")
    scored = coverage(store, tiles, fold, split, include_built)
    scored |= {
        "mask": mask,
        "store": store.identity,
        "invented": bool(store.roi_table.loc[scored["rois"], "invented"].any()),
    }
    reports = []
    for predictions in sets:
        counts = facts.join(_count(store, predictions, MASKS[mask], tiles, progress))
        own = {
            "test_set": _test_set(tiles, counts),
            "seen": sorted(predictions.seen & {*scored["rois"]}),
        }
        reports.append(Report(counts, scored | own))
    return reports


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


def _test_set(tiles: pd.DataFrame, counts: pd.DataFrame) -> str:
    """Equal for the same tiles, with as many pixels of each class before and after masking."""
    ordered = counts.sort_values(["roi", "tile"])
    truth = np.stack([ordered["tn"] + ordered["fp"], ordered["fn"] + ordered["tp"]]).astype("<i8")
    return digest(tiles_digest(tiles).encode() + truth.tobytes())


def _count(
    store: Snapshot, predictions: Predictions, mask: Mask, tiles: pd.DataFrame, progress: bool
) -> pd.DataFrame:
    cubes = store.readers(tiles["roi"].unique())
    # Row by row, so that a GeoTIFF in strips is decoded once.
    tiles = tiles.sort_values(["roi", "row", "col"])
    places = tiles[["tile", "row", "col"]].to_numpy()
    parts = [
        (cubes[str(roi)], places[rows[start : start + TASK_TILES]])
        for roi, rows in tiles.groupby("roi").indices.items()
        for start in range(0, len(rows), TASK_TILES)
    ]
    tasks = [partial(_count_part, cube, predictions, mask, rows) for cube, rows in parts]
    with progress_bar("Scoring", len(tiles), progress) as advance:
        results = run_tasks(tasks, lambda position: advance(len(parts[position][1])))
    if faults := dict(result for result in reversed(results) if isinstance(result, _Fault)):
        causes = some((f"{roi} ({cause})" for roi, cause in sorted(faults.items())), 5)
        raise InputError(
            f"The predictions of {len(faults)} ROI(s) in {predictions.storage} cannot be scored: "
            f"{causes}."
        )
    return pd.DataFrame(np.concatenate(results), tiles.index, COLUMNS)


def _count_part(
    cube: CubeReader, predictions: Predictions, mask: Mask, tiles: np.ndarray
) -> np.ndarray | _Fault:
    """The counts of some tiles of one ROI.

    A fault in the predictions is returned, not raised, so that one run names every ROI with one.
    """
    roi, rowcols = cube.roi, tiles[:, 1:].tolist()
    try:
        pieces = predictions.read(roi.id, roi.grid, [Window(*place) for place in rowcols])
    except Unreachable:
        raise
    except GffError as error:
        return _Fault(roi.id, one_line(error).rstrip("."))
    labels, cover = (cube.read_tiles(name, rowcols)[:, 0] for name in ("floodmap", mask.layer))
    counts = []
    for start in range(0, len(tiles), _CACHED_TILES):
        part = slice(start, start + _CACHED_TILES)
        predicted = np.asarray(pieces[part])
        if find_fault(labels[part], predicted):
            for tile, truth, piece in zip(tiles[part, 0], labels[part], predicted, strict=True):
                if fault := find_fault(truth, piece):
                    return _Fault(roi.id, f"tile {tile} {fault}")
        counts.append(count_tiles(labels[part], cover[part] == mask.value, predicted))
    return np.concatenate(counts)
