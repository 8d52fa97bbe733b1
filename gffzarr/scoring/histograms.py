"""Integer histograms of probabilities, and the scores and curves that derive from their sums.

A histogram is [2, LEVELS]: how many dry pixels, and how many pixels of water, were given each
probability. Probabilities are rounded to the nearest 0.001, and nothing else is approximated.
"""

from typing import Any

import numpy as np

from gffzarr.schema import BACKGROUND, FLOOD, PERMANENT_WATER, UNLABELLED

STEPS = 1000
LEVELS = STEPS + 1
PROBABILITIES = np.arange(LEVELS) / STEPS
PROBABILITY_TITLES = {"brier": "Brier", "average_precision": "AP"}
# The columns of `Report.histograms`: masked as `CELLS` are, and as `LABEL_CELLS` are.
HISTOGRAMS = ["histogram", "label_histogram"]
RELIABILITY_BINS = 10
_NO_LABEL = FLOOD + 1


def count_levels(labels: np.ndarray, permanent: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The two `HISTOGRAMS` of some pixels, as [2, 2, LEVELS].

    Each pixel's level, mask and label make one number, so a single pass counts them all.
    """
    scaled = np.multiply(chances, STEPS, dtype=np.float32)
    # This also replaces NaN, which is allowed where there is no label.
    np.fmax(scaled, 0, out=scaled)
    codes = np.rint(scaled, out=scaled).astype(np.uint16)
    codes *= 8
    codes += (labels & _NO_LABEL) + permanent.view(np.uint8) * np.uint8(4)
    found = np.bincount(codes.ravel(), minlength=8 * LEVELS).reshape(LEVELS, 2, 4)
    unmasked, every = found[:, 0].T, found.sum(axis=1).T
    return np.array(
        [
            [unmasked[BACKGROUND], unmasked[PERMANENT_WATER] + unmasked[FLOOD]],
            [every[BACKGROUND], every[FLOOD]],
        ]
    )


def find_probability_fault(labels: np.ndarray, chances: np.ndarray) -> str | None:
    """Why some probabilities cannot be scored, if they cannot."""
    if chances.min() >= 0 and chances.max() <= 1:
        return None
    if (beyond := chances[(chances < 0) | (chances > 1)]).size:
        return f"holds {beyond[0]:g}, which is not a probability from 0 to 1"
    if gaps := np.count_nonzero(np.isnan(chances) & (labels != UNLABELLED)):
        return f"has no probability for {gaps} labelled pixels"
    return None


def squared_error(histogram: np.ndarray) -> np.ndarray:
    """The sum over the pixels of each histogram in [..., 2, LEVELS]."""
    return histogram[..., 0, :] @ PROBABILITIES**2 + histogram[..., 1, :] @ (1 - PROBABILITIES) ** 2


def _at_or_above(histogram: np.ndarray) -> np.ndarray:
    """The false alarms and the hits, if each level in turn were the least that counts as water."""
    return histogram[:, ::-1].cumsum(axis=1)[:, ::-1]


def probability_metrics(histogram: np.ndarray) -> dict[str, float | None]:
    """The Brier score and average precision. The latter is None where there is no water."""
    pixels, water = histogram.sum(), histogram[1].sum()
    false_alarms, hits = _at_or_above(histogram)
    precision = hits / np.maximum(hits + false_alarms, 1)
    return {
        "brier": float(squared_error(histogram) / pixels) if pixels else None,
        "average_precision": float(histogram[1] @ precision / water) if water else None,
    }


def reliability(histogram: np.ndarray) -> dict[str, list[Any]]:
    """For each tenth of probability that has pixels: their mean, and the share that is water."""
    starts, every = np.arange(0, STEPS, STEPS // RELIABILITY_BINS), histogram.sum(axis=0)
    sums = np.add.reduceat([every, every * PROBABILITIES, histogram[1]], starts, axis=1)
    pixels, expected, water = sums[:, sums[0] > 0]
    return {
        "probability": (expected / pixels).tolist(),
        "observed": (water / pixels).tolist(),
        "pixels": pixels.astype(np.int64).tolist(),
    }


def precision_recall(histogram: np.ndarray, every: int = 1) -> dict[str, list[float]]:
    """Precision and recall if water were a probability of at least each `every`-th level."""
    false_alarms, hits = _at_or_above(histogram)[:, ::every]
    water = histogram[1].sum()
    kept = (hits + false_alarms > 0) & (water > 0)
    return {
        "threshold": PROBABILITIES[::every][kept].tolist(),
        "precision": (hits[kept] / (hits + false_alarms)[kept]).tolist(),
        "recall": (hits[kept] / water).tolist(),
    }


def curves(histogram: np.ndarray) -> dict[str, dict[str, list[Any]]]:
    """Both curves, at a size to keep in JSON: thresholds are 0.01 apart."""
    return {
        "reliability": reliability(histogram),
        "precision_recall": precision_recall(histogram, STEPS // 100),
    }
