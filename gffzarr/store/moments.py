"""Count, mean and variance, in a form that adds up over chunks and ROIs."""

import numpy as np


def moments_of(values: np.ndarray) -> np.ndarray:
    """[band, ...] to [band, 3]: the count, mean and variance of each band's finite values."""
    return np.array([_moments(band.ravel()) for band in values], np.float64)


def _moments(values: np.ndarray) -> tuple[int, float, float]:
    if not values.size:
        return 0, 0.0, 0.0
    # Measured from any one of the values, squares do not swamp the variance.
    with np.errstate(invalid="ignore"):
        deviations = values.astype(np.float64)
        deviations -= deviations[0]
    shift = np.einsum("i->", deviations) / values.size
    if not np.isfinite(shift):
        return _moments(values[np.isfinite(values)])
    variance = np.einsum("i,i", deviations, deviations) / values.size - shift**2
    return values.size, float(values[0]) + shift, max(variance, 0.0)


def pool(moments: np.ndarray) -> np.ndarray:
    """[part, band, 3] to [band, 3]: the moments of all the parts taken together."""
    count, mean, variance = np.moveaxis(moments, -1, 0)
    total = count.sum(axis=0)
    share = count / np.maximum(total, 1)
    pooled_mean = (share * mean).sum(axis=0)
    pooled_variance = (share * (variance + (mean - pooled_mean) ** 2)).sum(axis=0)
    return np.stack([total, pooled_mean, pooled_variance], axis=-1)
