"""From the models' probabilities to each day's classes, the peak and the first day flooded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gffzarr.forecast.ground import Ground, pixel_km2, put_shard
from gffzarr.forecast.series import (
    CHANCE,
    CLASSES,
    NEVER,
    PEAK_CHANCE,
    PEAK_CLASSES,
    Series,
)
from gffzarr.grid import Window
from gffzarr.labels import Cleaning, Mosaic, grown
from gffzarr.schema import BACKGROUND, FLOOD, PERMANENT_WATER, SHARD, SPREAD, UNLABELLED

_CLEANING = Cleaning()

# A tile, with the mean and the spread of the members' probabilities of water.
Tile = tuple[Window, np.ndarray, np.ndarray]


class Totals(NamedTuple):
    """A map's areas. `mapped` is the share of the forecast's area that has a class."""

    flood_km2: float
    expected_flood_km2: float
    permanent_water_km2: float
    mapped: float


class _Tally:
    """Adds up `Totals`, a shard at a time."""

    def __init__(self, ground: Ground) -> None:
        self.ground, self.sums = ground, np.zeros(4)

    def add_chance(self, shard: Window, chance: np.ndarray) -> None:
        self.sums[1] += self._km2(shard, np.nan_to_num(chance))

    def add_classes(self, shard: Window, classes: np.ndarray) -> None:
        self.sums[0] += self._km2(shard, classes == FLOOD)
        self.sums[2] += self._km2(shard, classes == PERMANENT_WATER)
        self.sums[3] += np.count_nonzero(classes != UNLABELLED)

    def totals(self) -> Totals:
        *areas, mapped = self.sums.tolist()
        return Totals(*(round(value, 4) for value in (*areas, mapped / max(self.ground.pixels, 1))))

    def _km2(self, shard: Window, shares: np.ndarray) -> float:
        grid = self.ground.grid.crop(shard)
        return float(shares.sum(axis=1, dtype=float) @ pixel_km2(grid, grid.y))


def write_day(
    series: Series,
    day: int,
    ground: Ground,
    windows: Sequence[Window],
    tiles: Iterable[Tile],
    threshold: float,
) -> Totals:
    """Write a day's maps from `tiles`, which are those of `windows` in any order."""
    raw, tally = Mosaic(series.grid), _Tally(ground)
    for shard, chance, spread in _shards(series, windows, tiles):
        no_land = ground.classes.read(shard) != BACKGROUND
        flooded = (chance > threshold) * np.uint8(FLOOD)
        put_shard(raw, shard, np.where(no_land, np.uint8(UNLABELLED), flooded))
        for layer, values in ((CHANCE, chance), (SPREAD, spread)):
            if layer in series.daily:
                values[no_land] = np.nan
                series.write(layer, shard, values, day)
        tally.add_chance(shard, chance)
    for shard in series.shards:
        around = grown(shard, _CLEANING.halo).overlap(series.grid.extent) or shard
        classes = _CLEANING(raw.read(around))[shard.within(around)]
        classes[ground.classes.read(shard) == PERMANENT_WATER] = PERMANENT_WATER
        series.write(CLASSES, shard, classes, day)
        tally.add_classes(shard, classes)
    return tally.totals()


def _shards(series: Series, windows: Sequence[Window], tiles: Iterable[Tile]) -> Iterator[Tile]:
    """Each shard as soon as the last of its tiles has come."""
    awaited = Counter(next(window.blocks(SHARD)) for window in windows)
    held: dict[Window, np.ndarray] = defaultdict(lambda: np.full((2, SHARD, SHARD), np.nan, "f4"))
    for window, *values in tiles:
        shard = next(window.blocks(SHARD))
        held[shard][:, *window.within(shard)] = values
        awaited[shard] -= 1
        if not awaited[shard] and (part := shard.overlap(series.grid.extent)):
            chance, spread = held.pop(shard)[:, *part.within(shard)]
            yield part, chance, spread


def write_peak(series: Series, ground: Ground) -> Totals:
    """Write the highest probability of all the days, the flood on any day, and its first day."""
    tally = _Tally(ground)
    for shard in series.shards:
        classes = ground.classes.read(shard)
        chance = np.full(classes.shape, np.nan, np.float32)
        first = np.where(classes == BACKGROUND, np.uint8(NEVER), np.uint8(UNLABELLED))
        for day in reversed(range(len(series.days))):
            np.fmax(chance, series.read(CHANCE, shard, day), out=chance)
            flooded = series.read(CLASSES, shard, day) == FLOOD
            first[flooded], classes[flooded] = day + 1, FLOOD
        series.write(PEAK_CHANCE, shard, chance)
        series.write(PEAK_CLASSES, shard, classes)
        series.write(series.first_day, shard, first)
        tally.add_chance(shard, chance)
        tally.add_classes(shard, classes)
    return tally.totals()
