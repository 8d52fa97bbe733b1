"""The difference between two models' pooled scores, with an interval over sites.

Pixels, tiles and the ROIs of one site share terrain and weather, so only sites count as
independent. A fold has few, and they are very unequal; there a percentile bootstrap is too narrow.
So sites are resampled by the jackknife, which errs on the wide side, and Student's t takes its
degrees of freedom from Kish's effective number of sites.
"""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from gffzarr.scoring.formulas import metrics
from gffzarr.scoring.histograms import (
    LEVELS,
    PROBABILITY_TITLES,
    probability_metrics,
    squared_error,
)

LEVEL = 0.95
# How much of each cell, tn to tp, is in the denominator of the score's least certain part.
_WATER = (0, 1, 1, 2)
_SHARES = {"f1_background": (2, 1, 1, 0), "precision": (0, 1, 0, 1), "recall": (0, 0, 1, 1)}


def _score(cells: np.ndarray, metric: str) -> float | None:
    if metric in PROBABILITY_TITLES:
        return probability_metrics(cells.reshape(2, LEVELS))[metric]
    return metrics(*cells.tolist())[metric]


def _shares(sites: np.ndarray, metric: str) -> np.ndarray:
    """How much each site weighs in each model's score, from counts [site, model, cell]."""
    if metric not in PROBABILITY_TITLES:
        return sites @ _SHARES.get(metric, _WATER)
    histograms = sites.reshape(len(sites), 2, 2, LEVELS)
    return squared_error(histograms) if metric == "brier" else histograms[:, :, 1].sum(axis=-1)


def paired_difference(a: np.ndarray, b: np.ndarray, metric: str = "f1") -> dict[str, Any]:
    """The score of `a` minus that of `b`, from counts [site, cell] of the same pixels.

    For a score of probabilities, the cells are those of a flattened histogram.

    `low` and `high` are None for one site, or if the score exists only thanks to one.
    """
    sites = np.stack([a, b], axis=1)
    sites = sites[sites.any(axis=(1, 2))]
    total = sites.sum(axis=0)

    def scores(counts: np.ndarray) -> np.ndarray:
        return np.array([_score(cells, metric) for cells in counts], float)

    first, second = scores(total)
    weights = _shares(sites, metric).sum(axis=1).astype(float)
    effective = weights.sum() ** 2 / (weights @ weights) if weights.any() else 0.0
    reach = np.nan
    if len(sites) > 1:
        without = np.array([np.subtract(*scores(total - site)) for site in sites])
        error = np.sqrt((len(sites) - 1) * without.var())
        reach = error * stdtrit(max(effective - 1, 1), (1 + LEVEL) / 2)
    difference = first - second
    low, high = np.clip([difference - reach, difference + reach], -1, 1)
    values = {"a": first, "b": second, "difference": difference, "low": low, "high": high}
    return {name: None if np.isnan(value) else float(value) for name, value in values.items()} | {
        "sites": len(sites),
        "effective_sites": float(effective),
    }
