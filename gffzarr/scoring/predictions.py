"""Where predictions are read from: the cubes that `predict` writes, or a folder of GeoTIFFs."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from gffzarr.errors import InputError, Refused
from gffzarr.grid import Grid, Window
from gffzarr.io import Storage
from gffzarr.schema import LAYERS, PROBABILITY, UNLABELLED, WATER
from gffzarr.store import CubeReader, RecordFile, cube_path

PREDICTIONS = RecordFile("predictions")
# What a score repeats of how its predictions were made.
METHOD_KEYS = ("issue_days_before", "overlap", "members")
# An array [tile, y, x], or a list of arrays [y, x].
Tiles = np.ndarray | list[np.ndarray]


class Provenance(NamedTuple):
    """What some predictions say of themselves. None is what they do not say.

    `seen` holds the ROIs that the model was trained or validated on, and `members` is the number
    of runs in an ensemble.
    """

    fold: int | None = None
    split: str | None = None
    seen: frozenset[str] | None = None
    issue_days_before: int | None = None
    overlap: bool | None = None
    members: int | None = None

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Provenance":
        seen = record["seen"]
        # Version 0.1 wrote an empty list for a model that is not a run, and so has no weights.
        known = seen is not None and bool(seen or record.get("weights"))
        return cls(
            record["fold"],
            record.get("split"),
            frozenset(seen) if known else None,
            record.get("sample", {}).get("issue_days_before"),
            record.get("overlap"),
            record.get("members", 1),
        )


class Predictions(Protocol):
    @property
    def storage(self) -> Storage: ...

    @property
    def provenance(self) -> Provenance: ...

    def lacks(self, rois: Iterable[str]) -> list[str]:
        """Those of `rois` that have no classes."""

    def lacks_probability(self, rois: Iterable[str]) -> list[str]:
        """Those of `rois` that have no probability."""

    def read(self, roi: str, grid: Grid, windows: Sequence[Window]) -> Tiles:
        """The classes of some tiles of `grid`, with 255 where there is no prediction."""

    def read_probability(self, roi: str, grid: Grid, windows: Sequence[Window]) -> Tiles:
        """The probability of water in some tiles of `grid`, with NaN where there is none."""


@dataclass(frozen=True)
class Cubes:
    """A cube for each ROI, as `predict` writes them."""

    storage: Storage
    provenance: Provenance
    rois: frozenset[str]
    calibrated: bool

    def lacks(self, rois: Iterable[str]) -> list[str]:
        return [roi for roi in rois if roi not in self.rois]

    def lacks_probability(self, rois: Iterable[str]) -> list[str]:
        return self.lacks(rois) if self.calibrated else list(rois)

    def read(self, roi: str, grid: Grid, windows: Sequence[Window]) -> Tiles:
        return self._read(WATER.name, roi, grid, windows)

    def read_probability(self, roi: str, grid: Grid, windows: Sequence[Window]) -> Tiles:
        return self._read(PROBABILITY.name, roi, grid, windows)

    def _read(self, layer: str, roi: str, grid: Grid, windows: Sequence[Window]) -> Tiles:
        try:
            cube = CubeReader(self.storage, cube_path(roi))
        except FileNotFoundError as error:
            raise InputError("its cube is lost; run predict again") from error
        place = grid.locate(cube.roi.grid)
        rowcols = [(window.row - place.row, window.col - place.col) for window in windows]
        return cube.read_tiles(layer, rowcols)[:, 0]


@dataclass(frozen=True)
class GeoTiffs:
    """Predictions that are a folder of GeoTIFFs.

    `<id>.tif` for each ROI, as the authors' code writes them, and any `<id>-probability.tif`.
    """

    storage: Storage
    provenance: Provenance

    def lacks(self, rois: Iterable[str]) -> list[str]:
        return [roi for roi in rois if not self.storage.exists(f"{roi}.tif")]

    def lacks_probability(self, rois: Iterable[str]) -> list[str]:
        return [roi for roi in rois if not self.storage.exists(f"{roi}-probability.tif")]

    def read(self, roi: str, grid: Grid, windows: Sequence[Window]) -> Tiles:
        return self._read(f"{roi}.tif", grid, windows, UNLABELLED, LAYERS["floodmap"].flags)

    def read_probability(self, roi: str, grid: Grid, windows: Sequence[Window]) -> Tiles:
        return self._read(f"{roi}-probability.tif", grid, windows, math.nan, ())

    def _read(
        self, key: str, grid: Grid, windows: Sequence[Window], fill: float, classes: Collection[int]
    ) -> Tiles:
        from gffzarr.geo import Raster

        pieces = []
        with closing(Raster(self.storage, key).stream(grid, windows, fill, classes)) as stream:
            for values in stream:
                if len(values) != 1:
                    raise InputError(f"{key} has {len(values)} bands, not one")
                pieces.append(values[0])
        return pieces


def open_predictions(storage: Storage) -> Predictions:
    """The predictions in a folder, of either kind."""
    record = PREDICTIONS.read(storage)
    if record is None:
        return GeoTiffs(storage, _provenance_of_copies(storage))
    if not record["complete"]:
        raise InputError(f"The predictions at {storage} are unfinished. Run predict again.")
    calibrated = bool(record.get("calibration"))
    return Cubes(storage, Provenance.of(record), frozenset(record["rois"]), calibrated)


def _provenance_of_copies(storage: Storage) -> Provenance:
    """The `cog` folder of `predict` shares the record beside it. Other GeoTIFFs have none."""
    parent, _, name = storage.url.rpartition("/")
    if parent and name == "cog":
        with suppress(Refused):
            record = PREDICTIONS.read(storage.beside(parent))
            if record and record["complete"]:
                return Provenance.of(record)
    return Provenance()
