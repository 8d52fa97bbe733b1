"""A mapper without weights: water is dark in VH, and flood is water that was not dark before.

Wind can make water as bright as land in VV, but hardly changes VH. No single threshold serves,
though, as smooth fields are as dark as shallow or weedy water. So the mapper first finds cores,
which are too dark to be anything but water, and then grows them over the dim ground beside them.
Each test is local, so a scene needs no histogram with two modes, and may be all land or all water.
"""

from dataclasses import asdict, dataclass
from typing import Any

import cv2
import numpy as np

from gffzarr.geo import serial_opencv
from gffzarr.labels.mappers import Batch, LocalMapper
from gffzarr.schema import FLOOD, PERMANENT_WATER, TILE

# Speckle is averaged over this many pixels each way, and then seldom strays further than this.
_SPECKLE_PIXELS, _SPECKLE_DB = 5, 2.0
# Cores are found on a grid of cells of this many pixels. Each is averaged with its eight
# neighbours, unless it is darker than speckle can explain, as a pond or a narrow river is.
_CELL = 4
# How far a core looks for land and grows, and how far the shore may lie beyond that, in cells.
_REACH, _SHORE = 16, 2
# Calm water reflects almost nothing in VV, even where VH shows only the radar's own noise.
_CALM_VV_DB = -19.0
# Ground that is this dark in VH, and on average as far as a core looks, is open water.
_OPEN_WATER_DB = -22.0
_LEAST_DROP_DB = 3.0
_HIGHEST_HAND_M = 15.0
# -40 dB. Subtracting the radar's noise leaves some pixels of water at or near zero.
_FAINTEST = np.float32(1e-4)
_NEVER = np.float32(-np.inf)


def _mean(values: np.ndarray, counted: np.ndarray, side: int) -> np.ndarray:
    """The mean of the `counted` values in a square around each pixel, or NaN if there are none."""
    ones, mask = np.ones(side, np.float32), counted.view(np.uint8)
    if counted.all():
        return cv2.sepFilter2D(values, -1, ones / side, ones / side)
    total = cv2.sepFilter2D(cv2.copyTo(values, mask), -1, ones, ones)
    with np.errstate(invalid="ignore"):
        return np.divide(total, cv2.sepFilter2D(mask, cv2.CV_32F, ones, ones), out=total)


def _decibels(power: np.ndarray, seen: np.ndarray, side: int) -> np.ndarray:
    """The mean in dB of the `seen` pixels in a square around each pixel.

    Averaging power instead would move every shore into the water, as land is ten times as bright.
    """
    logs = np.maximum(power, _FAINTEST)
    np.log(logs, out=logs)
    logs *= np.float32(10 / np.log(10))
    return _mean(logs, seen, side)


def _cells(values: np.ndarray) -> np.ndarray:
    """The value at the centre of each cell."""
    centres = (
        np.minimum(np.arange(0, side, _CELL) + _CELL // 2, side - 1) for side in values.shape
    )
    return values.take(next(centres), axis=0).take(next(centres), axis=1)


@dataclass(frozen=True)
class Threshold(LocalMapper):
    """The default mapper, whose threshold follows the water and land near each pixel.

    In VH, ground under `darkest_land_db` is water, ground over `brightest_water_db` is land, and
    the two differ by at least `contrast_db`. `decibels` replaces all that with one fixed threshold
    on the mean of VV and VH in dB.
    """

    decibels: float | None = None
    darkest_land_db: float = -25.0
    brightest_water_db: float = -19.0
    contrast_db: float = 6.5
    name = "threshold"
    halo = TILE // 2

    @property
    def attributes(self) -> dict[str, Any]:
        if self.decibels is not None:
            return {"threshold_db": self.decibels}
        return {name: value for name, value in asdict(self).items() if value is not None}

    @serial_opencv()
    def classes(self, batch: Batch) -> np.ndarray:
        classes = np.empty(batch.post[:, 0].shape, np.uint8)
        for i, radar in enumerate(batch.post):
            now = self._brightness(radar)
            limit = self._limits(radar[0], now) if self.decibels is None else self.decibels
            water = now < limit
            if batch.hand is not None:
                water &= ~(batch.hand[i, 0] > _HIGHEST_HAND_M)
            np.multiply(water, np.uint8(FLOOD), out=classes[i])
            if batch.pre and water.any():
                before = np.mean([self._brightness(scene[i]) for scene in batch.pre], axis=0)
                was_land = before > np.maximum(limit, now + _LEAST_DROP_DB)
                classes[i][water & ~was_land] = PERMANENT_WATER
        return classes

    def _brightness(self, radar: np.ndarray) -> np.ndarray:
        vv, vh = radar
        power = vh if self.decibels is None else np.sqrt(vv * vh)
        return _decibels(power, (vv > 0) | (vh > 0), _SPECKLE_PIXELS)

    def _limits(self, vv_power: np.ndarray, vh_db: np.ndarray) -> np.ndarray:
        """Each pixel's threshold on VH, which is -inf where no core reaches."""
        vh, around = _cells(vh_db), 2 * _REACH + 1
        seen = ~np.isnan(vh)
        vh = np.minimum(_mean(vh, seen, 3), vh + _SPECKLE_DB)
        vv = _cells(vv_power)
        vv = _decibels(vv, vv > 0, _SPECKLE_PIXELS)
        land = _mean(vh, vh > self.brightest_water_db, around)
        cores = vh < np.fmax(land - self.contrast_db, self.darkest_land_db)
        cores |= np.maximum(vh, _mean(vh, seen, around)) < _OPEN_WATER_DB
        cores |= vv < _CALM_VV_DB
        limits = np.fmin(_mean(vh, cores, around) + self.contrast_db, self.brightest_water_db)
        dim, step = (vh < limits).view(np.uint8), np.ones((3, 3), np.uint8)
        water = cores.view(np.uint8) & dim
        for _ in range(_REACH):
            water = cv2.dilate(water, step) & dim
        limits[cv2.dilate(water, step, iterations=_SHORE) == 0] = _NEVER
        height, width = vh_db.shape
        return limits.repeat(_CELL, axis=1).repeat(_CELL, axis=0)[:height, :width]
