"""The cleaning of a class map held in memory. Each step is local, so chunks cannot matter."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from gffzarr.errors import InputError, check_known, some
from gffzarr.geo import serial_opencv
from gffzarr.schema import BACKGROUND, FLOOD, PERMANENT_WATER, UNLABELLED

CLASSES = (BACKGROUND, PERMANENT_WATER, FLOOD)
WINDOWS = ("square", "disk", "none")
MAX_MIN_PIXELS = 1000

_KURO_SIWO_INVALID = 3
_RADIUS = 2
_DISK = (np.hypot(*np.mgrid[-2:3, -2:3]) <= _RADIUS).astype(np.float32)


@dataclass(frozen=True)
class Cleaning:
    """A 5×5 majority filter, then the removal of blobs and holes under `min_pixels`."""

    window: str = "square"
    min_pixels: int = 50

    def __post_init__(self) -> None:
        check_known("window", [self.window], WINDOWS)
        if self.min_pixels not in range(MAX_MIN_PIXELS + 1):
            raise InputError(
                f"min_pixels is a whole number from 0 to {MAX_MIN_PIXELS}, not {self.min_pixels}."
            )
        object.__setattr__(self, "min_pixels", int(self.min_pixels))

    @property
    def halo(self) -> int:
        """How far a pixel's result can reach: across its blob, then across that one's neighbour."""
        return 2 * max(self.min_pixels - 1, 0) + (0 if self.window == "none" else _RADIUS)

    @serial_opencv()
    def __call__(self, classes: np.ndarray) -> np.ndarray:
        """Clean a map whose values are as `as_classes` gives them."""
        cleaned = np.full(classes.shape, UNLABELLED, np.uint8)
        col, row, width, height = cv2.boundingRect(~classes) if classes.size else (0, 0, 0, 0)
        if width:
            mapped = slice(row, row + height), slice(col, col + width)
            cleaned[mapped] = remove_blobs(majority(classes[mapped], self.window), self.min_pixels)
        return cleaned


def as_classes(values: np.ndarray, nodata: Any = None) -> np.ndarray:
    """Contiguous uint8 that holds only 0, 1, 2 and 255. NaN, `nodata` and 3 become 255."""
    if values.dtype == np.uint8 and (values + np.uint8(1)).max(initial=0) <= FLOOD + 1:
        return np.ascontiguousarray(values)
    unmapped = (values == UNLABELLED) | (values == _KURO_SIWO_INVALID) | np.isnan(values)
    if nodata is not None and nodata not in CLASSES:
        unmapped |= values == nodata
    if (foreign := ~(unmapped | np.isin(values, CLASSES))).any():
        raise InputError(
            f"The labels hold {some(np.unique(values[foreign]), 3)}. Classes are 0 background, "
            "1 permanent water and 2 flood; mark anything else as 255 or as nodata."
        )
    return np.where(unmapped, np.uint8(UNLABELLED), values).astype(np.uint8, order="C")


def most_likely(logits: np.ndarray) -> np.ndarray:
    """The classes of logits [..., 3, y, x]: the lowest among equals, and 255 where any is NaN."""
    background, permanent, flood = np.moveaxis(logits, -3, 0)
    best = np.maximum(background, permanent)
    classes = np.maximum((permanent > background).view(np.uint8), (flood > best) * np.uint8(FLOOD))
    classes[np.isnan(best) | np.isnan(flood)] = UNLABELLED
    return classes


def majority(classes: np.ndarray, window: str) -> np.ndarray:
    """Unmapped pixels neither vote nor change, and ties go to the lowest class."""
    if window == "none":
        return classes

    def votes(value: int) -> np.ndarray:
        voters, border = (classes == value).view(np.uint8), cv2.BORDER_CONSTANT
        if window == "disk":
            return cv2.filter2D(voters, -1, _DISK, borderType=border)
        return cv2.boxFilter(voters, -1, _DISK.shape, normalize=False, borderType=border)

    background, permanent, flood = map(votes, CLASSES)
    winner = (permanent > background).view(np.uint8)
    np.maximum(winner, (flood > np.maximum(background, permanent)) * np.uint8(FLOOD), out=winner)
    winner |= (classes == UNLABELLED) * np.uint8(UNLABELLED)
    return winner


def remove_blobs(classes: np.ndarray, min_pixels: int) -> np.ndarray:
    """All at once, give each small component the class of the large ones that it borders most.

    Components are 4-connected. Ties go to the lowest class, and one with no large neighbour stays.
    """
    if min_pixels <= 1:
        return classes
    # The frame keeps runs within their rows, and gives every pixel four neighbours.
    framed = np.pad(classes, 1, constant_values=UNLABELLED)
    flat, width = framed.ravel(), framed.shape[1]
    pixels, blob, count = _small_components(framed, min_pixels)
    own = flat[pixels]
    flat[pixels] = UNLABELLED
    edges = np.zeros(4 * count, np.int64)
    for step in (-width, -1, 1, width):
        # 255 & 3 is a fourth class, for the edges that do not count.
        edges += np.bincount(4 * blob + (flat[pixels + step] & 3), minlength=4 * count)
    shared = edges.reshape(count, 4)[:, :3]
    heir = np.where(shared.any(axis=1), shared.argmax(axis=1), UNLABELLED).astype(np.uint8)[blob]
    flat[pixels] = np.where(heir == UNLABELLED, own, heir)
    return framed[1:-1, 1:-1]


def _small_components(framed: np.ndarray, min_pixels: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The flat positions of the pixels of small components, each one's component, and a count.

    Areas are summed over runs of equal pixels, which are several times fewer than pixels.
    """
    flat = framed.ravel()
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    starts, lengths = changes[:-1], np.diff(changes)
    values = flat[starts]
    labels, blobs, count = np.empty(framed.shape, np.int32), np.full(len(starts), -1), 0
    for value in CLASSES:
        runs = np.flatnonzero(values == value)
        if len(runs):
            _, found = cv2.connectedComponents((framed == value).view(np.uint8), labels, 4)
            component = np.asarray(found, np.int32).ravel()[starts[runs]]
            small = np.bincount(component, lengths[runs]) < min_pixels
            blobs[runs] = np.where(small, count + np.cumsum(small) - 1, -1)[component]
            count += int(small.sum())
    runs = np.flatnonzero(blobs >= 0)
    starts, lengths = starts[runs], lengths[runs]
    pixels = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
    return pixels, np.repeat(blobs[runs], lengths), count
