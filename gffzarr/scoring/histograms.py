"""Integer histograms of probabilities, and the scores and curves that derive from their sums.

A histogram is [2, LEVELS]: how many dry pixels, and how many pixels of water, were given each
level of probability. A level is a probability rounded to the nearest 0.001. A confident model puts
most pixels at 0 or 1, where ties would spoil average precision, so those two are split into finer
levels: four for each halving of the distance from 0, or from 1.
"""

from typing import Any

import numpy as np

from gffzarr.schema import BACKGROUND, FLOOD, PERMANENT_WATER, UNLABELLED

STEPS = 1000
# The leading 11 bits of a float32 count quarters of a doubling. Fine levels lie within 2⁻¹¹ of an
# end, and below 1 they stop at 2⁻²⁵, where float32 does.
_SHIFT, _NEAR, _NEAREST = 21, 4 * (127 - 11), 4 * (127 - 25)
_EDGES = (np.arange(_NEAR + 1, dtype=np.int32) << _SHIFT).view(np.float32).astype(float)
# Each level's probability, as curves name it, and the same rounded to 0.001.
THRESHOLDS = np.concatenate(
    [_EDGES, np.arange(1, STEPS) / STEPS, [1 - 0.5 / STEPS], 1 - _EDGES[:_NEAREST:-1]]
)
LEVELS = len(THRESHOLDS)
PROBABILITIES = np.clip((np.arange(LEVELS) - _NEAR) / STEPS, 0, 1)
PROBABILITY_TITLES = {"brier": "Brier", "average_precision": "AP"}
# The columns of `Report.histograms`: masked as `CELLS` are, and as `LABEL_CELLS` are.
HISTOGRAMS = ["histogram", "label_histogram"]
RELIABILITY_BINS = 10
_NO_LABEL = FLOOD + 1


def levels_of(chances: np.ndarray) -> np.ndarray:
    """Each probability's level, as int16. NaN, which is allowed where there is no label, gets 0."""

    def quarters(distances: np.ndarray, least: int) -> np.ndarray:
        leading = np.empty(distances.shape, np.int16)
        np.right_shift(distances.view(np.int32), _SHIFT, out=leading, casting="unsafe")
        return leading.clip(np.int16(least), np.int16(_NEAR), out=leading)

    values = np.fmax(chances, 0, dtype=np.float32)
    levels = quarters(values, 0)
    levels += _NEAR - quarters(1 - values, _NEAREST)
    values *= STEPS
    levels += np.rint(values, out=values).astype(np.int16)
    return levels


def count_levels(labels: np.ndarray, permanent: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """The two `HISTOGRAMS` of some pixels, as [2, 2, LEVELS].

    Each pixel's level, mask and label make one number, so a single pass counts them all.
    """
    codes = levels_of(chances)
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
    """The Brier score and the average precision of predicted probabilities.

    Parameters
    ----------
    histogram : np.ndarray
        What `pool_histograms` gave.

    Returns
    -------
    dict
        `brier` and `average_precision`. The latter is None where there is no water.

    Examples
    --------
    >>> _ = gffzarr.predict(run, store, "predictions")
    >>> rows = gffzarr.evaluate(store, "predictions").histograms
    >>> histogram = gffzarr.scoring.pool_histograms(rows)
    >>> 0 <= gffzarr.scoring.probability_metrics(histogram)["brier"] <= 1
    True
    """
    pixels, water = histogram.sum(), histogram[1].sum()
    false_alarms, hits = _at_or_above(histogram)
    precision = hits / np.maximum(hits + false_alarms, 1)
    return {
        "brier": float(squared_error(histogram) / pixels) if pixels else None,
        "average_precision": float(histogram[1] @ precision / water) if water else None,
    }


def _every(steps: int) -> np.ndarray:
    """The levels at which probabilities of 0, `steps` thousandths and so on, short of 1, begin."""
    return np.array([0, *range(_NEAR + steps, _NEAR + STEPS, steps)])


def reliability(histogram: np.ndarray) -> dict[str, list[Any]]:
    """For each tenth of probability that has pixels: their mean, and the share that is water."""
    starts, every = _every(STEPS // RELIABILITY_BINS), histogram.sum(axis=0)
    sums = np.add.reduceat([every, every * PROBABILITIES, histogram[1]], starts, axis=1)
    pixels, expected, water = sums[:, sums[0] > 0]
    return {
        "probability": (expected / pixels).tolist(),
        "observed": (water / pixels).tolist(),
        "pixels": pixels.astype(np.int64).tolist(),
    }


def precision_recall(
    histogram: np.ndarray, levels: np.ndarray | None = None
) -> dict[str, list[float]]:
    """Precision and recall if water were a probability of at least each of `levels`.

    By default they are the levels that have pixels.
    """
    levels = np.flatnonzero(histogram.any(axis=0)) if levels is None else levels
    false_alarms, hits = _at_or_above(histogram)[:, levels]
    water = histogram[1].sum()
    kept = (hits + false_alarms > 0) & (water > 0)
    return {
        "threshold": THRESHOLDS[levels][kept].tolist(),
        "precision": (hits[kept] / (hits + false_alarms)[kept]).tolist(),
        "recall": (hits[kept] / water).tolist(),
    }


def curves(histogram: np.ndarray) -> dict[str, dict[str, list[Any]]]:
    """Both curves, at a size to keep in JSON: thresholds are 0.01 apart."""
    return {
        "reliability": reliability(histogram),
        "precision_recall": precision_recall(histogram, _every(STEPS // 100)),
    }
