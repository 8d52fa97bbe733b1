"""A mapper without weights: water is dark, and flood is water that was not dark before.

A scene's histogram is seldom bimodal, as water is a small part of it, and splitting a single mode
calls a third of dry land water. So the threshold comes only from blocks that hold both.
"""

import logging
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from gffzarr.geo import serial_opencv
from gffzarr.grid import Window
from gffzarr.labels.mappers import Batch, Mapper, Survey
from gffzarr.schema import TILE

_log = logging.getLogger(__name__)

_SPECKLE_WINDOW = (5, 5)
_BLOCKS = (TILE // 2, TILE // 4)
_EDGES = np.linspace(-45, 5, 501)
_LEVELS = (_EDGES[:-1] + _EDGES[1:]) / 2
# Two modes: each a tenth of the block, apart by Ashman's D, and with a valley between them.
_LEAST_SHARE = 0.1
# A single Gaussian, cut in two, has a D of 2.65.
_LEAST_ASHMAN_D = 3.0
_HIGHEST_VALLEY = 0.75
_VALLEY_SMOOTHING_BINS = 5
# Fields beside forest or town have two modes too, but the darker is not as dark as water.
_BRIGHTEST_WATER_DB = -18.0
_LEAST_CONTRAST_DB = 5.0
_LEAST_DROP_DB = 3.0
_HIGHEST_HAND_M = 15.0


@serial_opencv()
def brightness(radar: np.ndarray) -> np.ndarray:
    """The mean of VV and VH in dB, with speckle averaged away. Zeros take no part.

    Averaging power instead would move every shore into the water, as land is ten times as bright.
    """
    power = radar[0] * radar[1]
    seen = power > 0
    smooth = cv2.blur(5 * np.log10(np.where(seen, power, 1)), _SPECKLE_WINDOW)
    with np.errstate(invalid="ignore"):
        return smooth if seen.all() else smooth / cv2.blur(seen.astype("f4"), _SPECKLE_WINDOW)


def otsu(counts: np.ndarray) -> int:
    """How many bins lie under the split with the most variance between its sides.

    In an empty valley many splits are as good, and the middle one is taken.
    """
    below, mass = np.cumsum(counts)[:-1], np.cumsum(counts * _LEVELS)
    above = counts.sum() - below
    between = (mass[-1] * below - mass[:-1] * counts.sum()) ** 2 / np.maximum(below * above, 1)
    between[below * above == 0] = 0
    return int(np.median(np.flatnonzero(between == between.max()))) + 1


def holds_water_and_land(counts: np.ndarray) -> bool:
    split = otsu(counts)
    sides = slice(None, split), slice(split, None)
    if min(counts[side].sum() for side in sides) <= _LEAST_SHARE * counts.sum():
        return False
    dark, bright = (np.average(_LEVELS[side], weights=counts[side]) for side in sides)
    spread = sum(
        np.average((_LEVELS[side] - mean) ** 2, weights=counts[side])
        for side, mean in zip(sides, (dark, bright), strict=True)
    )
    if dark > min(_BRIGHTEST_WATER_DB, bright - _LEAST_CONTRAST_DB):
        return False
    if 2 * (bright - dark) ** 2 < _LEAST_ASHMAN_D**2 * spread:
        return False
    smooth = cv2.GaussianBlur(counts[None].astype(float), (0, 1), _VALLEY_SMOOTHING_BINS)[0]
    low, high = smooth[:split].argmax(), split + smooth[split:].argmax()
    return bool(smooth[low:high].min() < _HIGHEST_VALLEY * min(smooth[low], smooth[high]))


def _bimodal_counts(radar: np.ndarray) -> np.ndarray:
    """The summed histograms of a tile's bimodal blocks."""
    decibels, total = brightness(radar), np.zeros(len(_LEVELS))
    for side in _BLOCKS:
        for block in Window(0, 0, *decibels.shape).blocks(side):
            values = decibels[block.slices]
            if values.size >= side**2 / 2 and (values < _BRIGHTEST_WATER_DB).any():
                counts = np.histogram(values, len(_LEVELS), (_EDGES[0], _EDGES[-1]))[0]
                total += counts * holds_water_and_land(counts)
    return total


@dataclass(frozen=True)
class Threshold(Mapper):
    """`decibels` bounds water's `brightness`. By default it is found from each scene."""

    decibels: float | None = None
    name = "threshold"

    def calibrated(self, survey: Survey) -> "Threshold":
        if self.decibels is not None:
            return self
        counts = np.sum(survey(_bimodal_counts), axis=0)
        if not counts.any():
            _log.warning("No part of the scene shows both water and land, so no water is mapped.")
            return self
        return replace(self, decibels=round(float(_EDGES[otsu(counts)]), 1))

    @property
    def attributes(self) -> dict[str, Any]:
        return {} if self.decibels is None else {"threshold_db": self.decibels}

    def logits(self, batch: Batch) -> np.ndarray:
        logits = np.zeros((len(batch.post), 3, TILE, TILE), np.float32)
        if self.decibels is None:
            return logits
        for i, (_, permanent, flood) in enumerate(logits):
            now = brightness(batch.post[i])
            water = np.nan_to_num(self.decibels - now, nan=-1)
            if batch.hand is not None:
                np.fmin(water, _HIGHEST_HAND_M - batch.hand[i, 0], out=water)
            change: Any = 1
            if batch.pre:
                before = np.mean([brightness(scene[i]) for scene in batch.pre], axis=0)
                change = np.nan_to_num(before - np.maximum(self.decibels, now + _LEAST_DROP_DB))
            permanent[...] = water - np.maximum(change, 0)
            flood[...] = water + np.minimum(change, 0)
        return logits
