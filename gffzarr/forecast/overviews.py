"""A forecast's maps at a size to look at, gathered while they are written."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gffzarr.grid import Grid, Window, every_nth
from gffzarr.schema import UNLABELLED, Layer

MAX_SIDE = 1600


class Overviews:
    """Every n-th pixel of each map, by layer and day. Probabilities are in whole percent, rounded
    down, and 255 stands for no value."""

    def __init__(self, grid: Grid) -> None:
        self.step = step = math.ceil(max(grid.shape) / MAX_SIDE)
        self.grid = replace(
            grid,
            x_step=grid.x_step * step,
            y_step=grid.y_step * step,
            height=math.ceil(grid.height / step),
            width=math.ceil(grid.width / step),
        )
        self._images: dict[tuple[str, int | None], np.ndarray] = {}

    def __getitem__(self, key: tuple[Layer, int | None]) -> np.ndarray:
        return self._images[key[0].name, key[1]]

    def keeping(
        self, layer: Layer, day: int | None, pieces: Iterable[tuple[Window, np.ndarray]]
    ) -> Iterator[tuple[Window, np.ndarray]]:
        """Pass on the pieces of a map, and keep its overview."""
        image = self._images[layer.name, day] = np.full(self.grid.shape, UNLABELLED, np.uint8)
        for window, values in pieces:
            place, kept = every_nth(window, values, self.step)
            image[place.slices] = kept if layer.flags else np.nan_to_num(100 * kept, nan=UNLABELLED)
            yield window, values
