"""Checking that what a store already holds is what this ingest would have written."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from gffzarr.errors import RoiConflict, some
from gffzarr.geo import Coastline, lonlat_bounds
from gffzarr.ingest.comparing import compare_with_release
from gffzarr.ingest.opened import Release
from gffzarr.ingest.plan import is_compact
from gffzarr.ingest.report import IngestReport
from gffzarr.io import progress_bar, run_tasks
from gffzarr.store import (
    COASTLINE,
    CubeReader,
    Failure,
    RoiPlan,
    Snapshot,
    add_stamps,
    attempt,
    digest,
    read_stamps,
)

# Versions of PROJ, GEOS and gffzarr agree on a distance to the coast at least this well.
_SAME_KM, _SAME_SHARE = 0.05, 1e-3


class Held:
    """The cubes that a store holds of some ROIs. `unreadable` says why any cannot be opened."""

    def __init__(self, store: Snapshot, rois: Collection[str]) -> None:
        self._storage = store.storage
        paths = {roi: path for roi, path in store.roi_table["path"].items() if roi in rois}
        tasks = [partial(attempt, CubeReader, store.storage, path) for path in paths.values()]
        found = dict(zip(paths, run_tasks(tasks), strict=True))
        self.cubes = {roi: cube for roi, cube in found.items() if isinstance(cube, CubeReader)}
        self.unreadable = {roi: f.message for roi, f in found.items() if isinstance(f, Failure)}
        self._stamps = read_stamps(store.storage, paths)

    def check_compact(self, compact: bool) -> None:
        radar = {roi: cube.layers["s1"] for roi, cube in self.cubes.items() if "s1" in cube.layers}
        if other := [roi for roi, record in radar.items() if is_compact(record) != compact]:
            kind, remedy = ("exact", "Leave out") if compact else ("rounded", "Add")
            raise RoiConflict(
                f"The store holds {kind} radar for {some(other, 3)}, so nothing was written. "
                f"{remedy} `compact=True` to keep it."
            )

    def check_coastline(self, coast: Coastline) -> None:
        unsure = [roi for roi in self.cubes if self._stamps[roi].get(COASTLINE) != coast.stamp]
        results = run_tasks([partial(attempt, _fits, self.cubes[roi], coast) for roi in unsure])
        if other := [roi for roi, fits in zip(unsure, results, strict=True) if fits is False]:
            raise RoiConflict(
                f"The store's coast_km for {some(other, 3)} was measured from another coastline "
                f"than {coast.name}, so nothing was written. Give `coastline=` as before."
            )
        for roi, result in zip(unsure, results, strict=True):
            if isinstance(result, Failure):
                self.unreadable[roi] = result.message
            else:
                add_stamps(self._storage, self.cubes[roi].path, {COASTLINE: coast.stamp})

    def check_sources(
        self, release: Release, wanted: Collection[str], report: IngestReport, progress: bool
    ) -> None:
        """Fail each ROI whose files have changed. Values are read only where a stamp is new."""
        report.failed |= self.unreadable
        layers = {
            roi: [name for name in cube.layers if name in wanted and name in entry.files]
            for roi, cube in self.cubes.items()
            if (entry := release.entries.get(roi)) and roi not in self.unreadable
        }
        stamps, unsure = release.stamps(layers), {}
        for roi, names in layers.items():
            new = {name for name, stamp in stamps[roi].items() - self._stamps[roi].items()}
            if new:
                unsure[roi] = [name for name in names if name in new]
        with progress_bar("Comparing", len(unsure), progress and bool(unsure)) as advance:
            results = compare_with_release(self.cubes, release, unsure, advance)
        for roi, result in results.items():
            if isinstance(result, Failure):
                report.failed[roi] = result.message
            elif result.differences:
                changed = ", ".join(result.differences)
                report.failed[roi] = str(
                    RoiConflict(f"The store holds {roi} with another {changed}.")
                )
            elif result.impossible:
                report.impossible_held[roi] = result.impossible
            else:
                add_stamps(self._storage, self.cubes[roi].path, stamps[roi])


def _fits(cube: CubeReader, coast: Coastline) -> bool:
    tiles = cube.read_tile_list()
    boxes = lonlat_bounds(cube.roi.grid, np.stack([tiles["row"], tiles["col"]], axis=1))
    return bool(np.allclose(coast.distance_km(boxes), tiles["coast_km"], _SAME_SHARE, _SAME_KM))


def with_held_distances(plan: RoiPlan, tiles: pd.DataFrame) -> RoiPlan:
    """The plan of a repair, which keeps the `coast_km` that the index has for the same tiles."""
    held = tiles[tiles["roi"] == plan.roi.id]
    if not np.array_equal(plan.tiles, held[["row", "col"]]):
        return plan
    distances = held["coast_km"].to_numpy()
    stamps: Mapping[str, str] = {**plan.stamps, COASTLINE: digest(distances.tobytes())}
    return replace(plan, coast_km=partial(_given, distances), stamps=stamps)


def _given(distances: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    return distances
