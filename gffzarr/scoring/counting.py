"""Reading predictions beside a store's labels, and counting them in parallel tasks."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gffzarr.errors import GffError, InputError, Unreachable, one_line, some
from gffzarr.grid import Window
from gffzarr.io import progress_bar, run_tasks
from gffzarr.schema import COASTAL_KM
from gffzarr.scoring.counts import COLUMNS, Mask, count_tiles, find_fault
from gffzarr.scoring.histograms import HISTOGRAMS, LEVELS, count_levels, find_probability_fault
from gffzarr.scoring.predictions import Predictions, Tiles
from gffzarr.store import CubeReader, Snapshot

TASK_TILES = 256
# This many tiles stay in the processor's cache while their classes, or probabilities, are counted.
_CACHED_TILES, _CACHED_PROBABILITIES = 16, 4
_TILE_COLUMNS = ["roi", "tile", "coast_km", "climate_zone"]
_ROI_COLUMNS = ["site", "label_source", "continent", "lead_days"]


class _Fault(NamedTuple):
    roi: str
    cause: str
    in_probability: bool = False


class _Counted(NamedTuple):
    counts: np.ndarray
    histograms: np.ndarray


def count(
    store: Snapshot,
    predictions: Predictions,
    mask: Mask,
    tiles: pd.DataFrame,
    probability: bool,
    progress: bool,
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The tables `Report.counts` and, with `probability`, `Report.histograms`."""
    cubes = store.readers(tiles["roi"].unique())
    facts = tiles[_TILE_COLUMNS].join(store.roi_table[_ROI_COLUMNS], on="roi")
    # Row by row, so that a GeoTIFF in strips is seldom decoded twice.
    tiles = tiles.sort_values(["roi", "row", "col"])
    places = tiles[["tile", "row", "col"]].to_numpy()
    groups = _groups(tiles)
    parts = [
        (group, rows[start : start + TASK_TILES])
        for group, rows in enumerate(groups)
        for start in range(0, len(rows), TASK_TILES)
    ]
    rois = tiles["roi"].to_numpy()
    tasks = [
        partial(_count_part, cubes[rois[rows[0]]], predictions, mask, places[rows], probability)
        for _, rows in parts
    ]
    with progress_bar("Scoring", len(tiles), progress) as advance:
        results = run_tasks(tasks, lambda position: advance(len(parts[position][1])))
    _refuse([result for result in results if isinstance(result, _Fault)], predictions)

    counts = np.zeros((len(tiles), len(COLUMNS)), np.int64)
    sums = np.zeros((len(groups), len(HISTOGRAMS), 2 * LEVELS), np.int64)
    for (group, rows), result in zip(parts, results, strict=True):
        assert isinstance(result, _Counted)
        counts[rows] = result.counts
        sums[group] += result.histograms.reshape(sums.shape[1:])
    table = facts.join(pd.DataFrame(counts, tiles.index, COLUMNS))
    if not probability:
        return table, None
    firsts = facts.loc[tiles.index[[rows[0] for rows in groups]]].drop(columns="tile")
    columns = {name: list(sums[:, place]) for place, name in enumerate(HISTOGRAMS)}
    return table, firsts.reset_index(drop=True).assign(**columns)


def _groups(tiles: pd.DataFrame) -> list[np.ndarray]:
    """The positions of tiles that no stratum or breakdown parts, and so can share a histogram."""
    coast = tiles["coast_km"]
    keys = [tiles["roi"], coast <= COASTAL_KM, coast > COASTAL_KM, tiles["climate_zone"].fillna(0)]
    return [rows for _, rows in sorted(tiles.groupby(keys).indices.items())]


def _refuse(faults: list[_Fault], predictions: Predictions) -> None:
    if not faults:
        return
    first = {fault.roi: fault.cause for fault in reversed(faults)}
    causes = some((f"{roi} ({cause})" for roi, cause in sorted(first.items())), 5)
    classes_are_sound = all(fault.in_probability for fault in faults)
    remedy = " Score the classes alone with `probability=False`." if classes_are_sound else ""
    raise InputError(
        f"The predictions of {len(first)} ROI(s) in {predictions.storage} cannot be scored: "
        f"{causes}.{remedy}"
    )


def _count_part(
    cube: CubeReader, predictions: Predictions, mask: Mask, tiles: np.ndarray, probability: bool
) -> _Counted | _Fault:
    """The counts of some tiles of one ROI, which are given as rows of number, row and column.

    A fault in the predictions is returned, not raised, so that one run names every ROI with one.
    """
    roi, numbers, rowcols = cube.roi, tiles[:, 0], tiles[:, 1:].tolist()
    windows = [Window(*place) for place in rowcols]
    labels, cover = (cube.read_tiles(name, rowcols)[:, 0] for name in ("floodmap", mask.layer))
    permanent = cover == mask.value
    counts, histograms = [], np.zeros((len(HISTOGRAMS), 2, LEVELS), np.int64)
    try:
        classes = predictions.read(roi.id, roi.grid, windows)
        for part, predicted in _checked(classes, labels, numbers, find_fault, _CACHED_TILES):
            counts.append(count_tiles(labels[part], permanent[part], predicted))
        if probability:
            pieces = predictions.read_probability(roi.id, roi.grid, windows)
            for part, chances in _checked(
                pieces, labels, numbers, find_probability_fault, _CACHED_PROBABILITIES
            ):
                histograms += count_levels(labels[part], permanent[part], chances)
    except Unreachable:
        raise
    except GffError as error:
        counted_classes = sum(map(len, counts)) == len(tiles)
        return _Fault(roi.id, one_line(error).rstrip("."), counted_classes)
    return _Counted(np.concatenate(counts), histograms)


def _checked(
    pieces: Tiles,
    labels: np.ndarray,
    numbers: np.ndarray,
    find: Callable[[np.ndarray, np.ndarray], str | None],
    size: int,
) -> Iterator[tuple[slice, np.ndarray]]:
    """Predicted tiles, `size` at a time. The first in which `find` sees a fault is refused."""
    for start in range(0, len(pieces), size):
        part = slice(start, start + size)
        values = np.asarray(pieces[part])
        if find(labels[part], values):
            for number, truth, piece in zip(numbers[part], labels[part], values, strict=True):
                if fault := find(truth, piece):
                    raise InputError(f"tile {number} {fault}")
        yield part, values
