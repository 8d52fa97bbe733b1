"""The Lee Sigma speckle filter, as the release's radar had it."""

from typing import Any

import cv2
import numpy as np

# Lee and others (2009), for one look and a sigma of 0.9, which is how the release was filtered:
# the range of intensities that is averaged, and the speckle's deviation within that range.
_LOW, _HIGH, _DEVIATION = 0.084, 3.941, 0.8191
# A strip stays in the processor's cache, yet each call on it is long enough to share the GIL.
_STRIP_PIXELS = 2**17


def lee_sigma(image: np.ndarray, reach: tuple[int, int] = (2, 2)) -> np.ndarray:
    """Filtered float32 intensities, [..., y, x], less `reach` rows and columns on each side.

    NaN neither counts nor changes. SNAP also spares clusters of the brightest 2% of each of its
    tiles, which would make a pixel's value depend on the tiling; that is left out.
    """
    (rows, cols), (height, width) = reach, image.shape[-2:]
    out = np.empty((*image.shape[:-2], height - 2 * rows, width - 2 * cols), np.float32)
    step = min(max(_STRIP_PIXELS // width, 8 * rows), height - 2 * rows)
    room = np.empty((7, step + 2 * rows, width), np.float32)
    for band in np.ndindex(image.shape[:-2]):
        for top in range(0, height - 2 * rows, step):
            strip = np.ascontiguousarray(image[band][top : top + step + 2 * rows])
            filtered = _filtered(strip, reach, room[:, : len(strip)])
            out[band][top : top + step] = filtered[rows:-rows, cols:-cols]
    return out


def _filtered(strip: np.ndarray, reach: tuple[int, int], room: np.ndarray) -> np.ndarray:
    """In `room`, since fresh memory costs more than the arithmetic. The rim is not meaningful.

    Most windows lie wholly within their range, and a box filter gives their means.
    """
    filled, squared, mean, square, low, high, spare = room
    absent = np.isnan(strip)
    present = (~absent).astype(np.float32) if absent.any() else None
    np.fmax(strip, 0, out=filled)
    np.square(filled, out=squared)

    def box_means(rows: int, cols: int) -> None:
        down, across = np.ones(2 * rows + 1, np.float32), np.ones(2 * cols + 1, np.float32)
        count: Any = np.float32(len(down) * len(across))
        if present is not None:
            count = np.maximum(cv2.sepFilter2D(present, -1, across, down, spare), 1, out=spare)
        for values, means in ((filled, mean), (squared, square)):
            np.divide(cv2.sepFilter2D(values, -1, across, down, means), count, out=means)

    box_means(1, 1)
    prior = _shrink(strip, mean, square, 1.0, spare, high)
    np.multiply(prior, _LOW, out=low)
    high *= _HIGH
    box_means(*reach)
    window = np.ones((2 * reach[0] + 1, 2 * reach[1] + 1), np.uint8)
    mixed = cv2.erode(filled, window, spare) < low
    mixed |= cv2.dilate(filled, window, spare) > high
    _mend_means(strip, reach, mixed, (low, high), (mean, square))
    return _shrink(strip, mean, square, _DEVIATION**2, spare, high)


def _mend_means(
    strip: np.ndarray,
    reach: tuple[int, int],
    mixed: np.ndarray,
    limits: tuple[np.ndarray, np.ndarray],
    means: tuple[np.ndarray, np.ndarray],
) -> None:
    """Where `mixed`, average the values within `limits` alone; with none, the pixel itself."""
    (rows, cols), width = reach, strip.shape[1]
    first = rows * width + cols
    places = np.flatnonzero(mixed.ravel()[first:-first])
    offsets = np.add.outer(np.arange(2 * rows + 1) * width, np.arange(2 * cols + 1)).ravel()
    values = np.stack([strip.ravel()[offset:].take(places) for offset in offsets])
    low, high, pixel = (plane.take(places + first) for plane in (*limits, strip))
    inside = (values >= low) & (values <= high)
    count = inside.sum(axis=0, dtype=np.uint8)
    np.fmax(values, 0, out=values)
    values *= inside
    for power, plane in enumerate(means, 1):
        total = np.sum(values**power, axis=0)
        plane.put(places + first, np.where(count, total / np.maximum(count, 1), pixel**power))


def _shrink(
    pixel: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    noise: float,
    spare: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """The least-squares estimate of intensity under multiplicative noise of this variance.

    `square`, the mean square, is overwritten.
    """
    np.square(mean, out=spare)
    variance = np.maximum(np.subtract(square, spare, out=square), 1e-20, out=square)
    spare *= noise
    signal = np.maximum(np.subtract(variance, spare, out=spare), 0, out=spare)
    variance *= 1 + noise
    signal /= variance
    np.subtract(pixel, mean, out=out)
    out *= signal
    out += mean
    return out
