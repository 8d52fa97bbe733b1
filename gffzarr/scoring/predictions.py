"""Where forecasts are read from: the cubes that `predict` writes, or a folder of GeoTIFFs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gffzarr.errors import InputError
from gffzarr.grid import Grid, Window
from gffzarr.io import Storage
from gffzarr.schema import UNLABELLED, WATER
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

    def read(
        self, roi: str, grid: Grid, windows: Sequence[Window]
    ) -> tuple[list[np.ndarray], float | None]:
        """Windows of `grid`, each [y, x], and a value besides 255 that means no forecast."""


@dataclass(frozen=True)
class Cubes:
    storage: Storage
    fold: int
    rois: frozenset[str]
    seen: frozenset[str]

    def lacks(self, rois: Iterable[str]) -> list[str]:
        return [roi for roi in rois if roi not in self.rois]

    def read(
        self, roi: str, grid: Grid, windows: Sequence[Window]
    ) -> tuple[list[np.ndarray], None]:
        try:
            cube = CubeReader(self.storage, cube_path(roi))
        except FileNotFoundError as error:
            raise InputError("its cube is lost; run predict again") from error
        place = grid.locate(cube.roi.grid)
        rowcols = [(window.row - place.row, window.col - place.col) for window in windows]
        return list(cube.read_tiles(WATER.name, rowcols)[:, 0]), None


@dataclass(frozen=True)
class GeoTiffs:
    """`<id>.tif` for each ROI, as the authors' code writes them."""

    storage: Storage
    fold: None = None
    seen: frozenset[str] = frozenset()

    def lacks(self, rois: Iterable[str]) -> list[str]:
        return [roi for roi in rois if not self.storage.exists(f"{roi}.tif")]

    def read(
        self, roi: str, grid: Grid, windows: Sequence[Window]
    ) -> tuple[list[np.ndarray], float | None]:
        from rasterio.enums import MaskFlags

        from gffzarr.geo import GeoTiff

        geotiff = GeoTiff(self.storage, f"{roi}.tif")
        with geotiff.open() as file:
            bands, nodata, masks = file.count, file.nodata, file.mask_flag_enums[0]
        if bands != 1:
            raise InputError(f"it has {bands} bands, not one band of classes")
        if MaskFlags.per_dataset in masks:
            raise InputError("it has a mask band; write 255 where there is no forecast instead")
        return [piece[0] for piece in geotiff.stream(grid, windows, UNLABELLED)], nodata


def open_predictions(storage: Storage) -> Predictions:
    record = PREDICTIONS.read(storage)
    if record is None:
        return GeoTiffs(storage)
    if not record["complete"]:
        raise InputError(f"The predictions at {storage} are unfinished. Run predict again.")
    return Cubes(storage, record["fold"], frozenset(record["rois"]), frozenset(record["seen"]))
