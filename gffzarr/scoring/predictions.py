"""Where predictions are read from: the cubes that `predict` writes, or a folder of GeoTIFFs."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gffzarr.errors import InputError
from gffzarr.grid import Grid, Window
from gffzarr.io import Storage
from gffzarr.schema import LAYERS, UNLABELLED, WATER
from gffzarr.store import CubeReader, RecordFile, cube_path

PREDICTIONS = RecordFile("predictions")


class Predictions(Protocol):
    @property
    def storage(self) -> Storage: ...

    @property
    def fold(self) -> int | None:
        """The fold that they were made for, if they say."""

    @property
    def seen(self) -> frozenset[str]:
        """ROIs that the model is known to have been trained or validated on."""

    def lacks(self, rois: Iterable[str]) -> list[str]: ...

    def read(self, roi: str, grid: Grid, windows: Sequence[Window]) -> list[np.ndarray]:
        """Windows of `grid`, each [y, x], with 255 where there is no prediction."""


@dataclass(frozen=True)
class Cubes:
    storage: Storage
    fold: int
    rois: frozenset[str]
    seen: frozenset[str]

    def lacks(self, rois: Iterable[str]) -> list[str]:
        return [roi for roi in rois if roi not in self.rois]

    def read(self, roi: str, grid: Grid, windows: Sequence[Window]) -> list[np.ndarray]:
        try:
            cube = CubeReader(self.storage, cube_path(roi))
        except FileNotFoundError as error:
            raise InputError("its cube is lost; run predict again") from error
        place = grid.locate(cube.roi.grid)
        rowcols = [(window.row - place.row, window.col - place.col) for window in windows]
        return list(cube.read_tiles(WATER.name, rowcols)[:, 0])


@dataclass(frozen=True)
class GeoTiffs:
    """`<id>.tif` for each ROI, as the authors' code writes them."""

    storage: Storage
    fold: None = None
    seen: frozenset[str] = frozenset()

    def lacks(self, rois: Iterable[str]) -> list[str]:
        return [roi for roi in rois if not self.storage.exists(f"{roi}.tif")]

    def read(self, roi: str, grid: Grid, windows: Sequence[Window]) -> list[np.ndarray]:
        from gffzarr.geo import Raster

        raster, classes = Raster(self.storage, f"{roi}.tif"), LAYERS["floodmap"].flags
        pieces = []
        with closing(raster.stream(grid, windows, UNLABELLED, classes)) as stream:
            for values in stream:
                if len(values) != 1:
                    raise InputError(f"it has {len(values)} bands, not one band of classes")
                pieces.append(values[0])
        return pieces


def open_predictions(storage: Storage) -> Predictions:
    record = PREDICTIONS.read(storage)
    if record is None:
        return GeoTiffs(storage)
    if not record["complete"]:
        raise InputError(f"The predictions at {storage} are unfinished. Run predict again.")
    return Cubes(storage, record["fold"], frozenset(record["rois"]), frozenset(record["seen"]))
