"""Scores as functions of pooled counts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gffzarr.scoring.counts import CELLS
from gffzarr.scoring.histograms import HISTOGRAMS, LEVELS, PROBABILITY_TITLES

Score = dict[str, Any]
TITLES = {
    "f1": "F1",
    "f1_background": "F1-B",
    "f1_water": "F1-W",
    "precision": "Precision",
    "recall": "Recall",
    "iou": "IoU",
}
ALL_TITLES = TITLES | PROBABILITY_TITLES
LOWER_IS_BETTER = {"brier"}


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def metrics(tn: int, fp: int, fn: int, tp: int) -> Score:
    """Precision, recall and IoU are the water class's. A ratio of nothing is None, not 0."""
    background = _ratio(2 * tn, 2 * tn + fp + fn)
    water = _ratio(2 * tp, 2 * tp + fp + fn)
    return {
        "f1": None if background is None or water is None else (background + water) / 2,
        "f1_background": background,
        "f1_water": water,
        "precision": _ratio(tp, tp + fp),
        "recall": _ratio(tp, tp + fn),
        "iou": _ratio(tp, tp + fp + fn),
        "counts": [[tn, fp], [fn, tp]],
    }


def pool(tiles: pd.DataFrame, cells: Sequence[str] = CELLS) -> Score | None:
    """Score the pixels of some tiles together.

    Parameters
    ----------
    tiles : pandas.DataFrame
        Rows of a report's `counts`.
    cells : list of str
        The columns that hold the four confusion counts.

    Returns
    -------
    dict or None
        The scores, or None if the tiles have no scored pixel.

    Examples
    --------
    >>> _ = gffzarr.predict(run, store, "predictions")
    >>> report = gffzarr.evaluate(store, "predictions")
    >>> gffzarr.scoring.pool(report.counts)["f1"] == report["overall"]["f1"]
    True
    """
    totals = [int(tiles[column].to_numpy().sum()) for column in cells]
    if not any(totals):
        return None
    return {**metrics(*totals), "rois": int(tiles["roi"].nunique()), "tiles": len(tiles)}


def pool_histograms(rows: pd.DataFrame, column: str = HISTOGRAMS[0]) -> np.ndarray:
    """Add up the histograms of predicted probability of some tiles.

    Parameters
    ----------
    rows : pandas.DataFrame
        Rows of a report's `histograms`.
    column : str
        The column that holds the histograms.

    Returns
    -------
    numpy.ndarray
        The counts of background pixels and of water pixels, at each level of probability.

    Examples
    --------
    >>> _ = gffzarr.predict(run, store, "predictions")
    >>> rows = gffzarr.evaluate(store, "predictions").histograms
    >>> histogram = gffzarr.scoring.pool_histograms(rows)
    >>> len(histogram)
    2
    """
    return sum(rows[column], np.zeros(2 * LEVELS, np.int64)).reshape(2, LEVELS)
