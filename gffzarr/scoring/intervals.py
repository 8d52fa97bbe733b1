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

LEVEL = 0.95
# How much of each cell, tn to tp, is in the denominator of the score's least certain part.
_WATER = (0, 1, 1, 2)
_SHARES = {"f1_background": (2, 1, 1, 0), "precision": (0, 1, 0, 1), "recall": (0, 0, 1, 1)}


def paired_difference(a: np.ndarray, b: np.ndarray, metric: str = "f1") -> dict[str, Any]:
    """From counts [site, cell] of the same pixels.

    `low` and `high` are None for one site, or if the score exists only thanks to one.
    """
    sites = np.stack([a, b], axis=1)
    sites = sites[sites.any(axis=(1, 2))]
    total = sites.sum(axis=0)

    def scores(counts: np.ndarray) -> np.ndarray:
        return np.array([metrics(*cells)[metric] for cells in counts.tolist()], float)

    first, second = scores(total)
    weights = (sites @ _SHARES.get(metric, _WATER)).sum(axis=1).astype(float)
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
