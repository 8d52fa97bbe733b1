"""Proving that a store's values are the release's."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from functools import partial
from itertools import islice

import numpy as np

from gffzarr.errors import InputError
from gffzarr.geo import Coastline
from gffzarr.grid import Window
from gffzarr.ingest.opened import Release
from gffzarr.ingest.plan import is_compact
from gffzarr.io import run_tasks
from gffzarr.store import CubeReader, Failure, Finding, RoiPlan, Snapshot, attempt

_TILES_PER_READ = 64


def compare_with_release(
    store: Snapshot, release: Release, rois: Collection[str], advance: Callable[[float], None]
) -> tuple[list[Finding], list[str]]:
    """The differences in these ROIs, and what could not be compared and why."""
    uncompared, layers = [], {}
    cubes = store.readers(rois)
    for roi, cube in cubes.items():
        if roi not in release.entries:
            uncompared.append(f"{roi} ({release.broken.get(roi, 'not in the release')})")
            continue
        layers[roi] = [name for name in cube.layers if name in release.entries[roi].files]
        if lacking := [name for name in cube.layers if name not in layers[roi]]:
            uncompared.append(f"{roi} (the release lacks its {', '.join(lacking)})")
    radar = {roi: cubes[roi].layers["s1"] for roi in layers if "s1" in layers[roi]}
    compact = {roi for roi, record in radar.items() if is_compact(record)}
    findings = []
    for wave in release.waves(layers, Coastline(), compact):
        tasks = [partial(attempt, _compare, cubes[roi], plan) for roi, plan in wave.items()]
        for roi, result in zip(wave, run_tasks(tasks, lambda _: advance(1)), strict=True):
            if isinstance(result, Failure):
                uncompared.append(f"{roi} ({result.message})")
            else:
                findings += [Finding(roi, key, "differs from the release") for key in result]
    return findings, uncompared


def _compare(cube: CubeReader, plan: RoiPlan | Failure | None) -> list[str]:
    if isinstance(plan, Failure):
        raise InputError(plan.message)
    listed = cube.read_tile_list()
    if plan is None or not np.array_equal(plan.tiles, np.stack([listed["row"], listed["col"]], 1)):
        return ["the tile list"]
    if plan.roi != cube.roi:
        return ["the description or grid"]
    return list(_differences(cube, plan))


def _differences(cube: CubeReader, plan: RoiPlan) -> Iterator[str]:
    windows = [Window(row, col) for row, col in plan.tiles.tolist()]
    for name, source in plan.fine.items():
        odd = []
        with closing(source(plan.roi.grid, windows)) as stream:
            for start in range(0, len(windows), _TILES_PER_READ):
                ours = cube.read_windows(name, windows[start : start + _TILES_PER_READ])
                pairs = enumerate(zip(ours, islice(stream, len(ours)), strict=True), start)
                odd += [tile for tile, (stored, read) in pairs if not _equal(stored, read)]
        if odd:
            yield f"{name}, in {len(odd)} tiles from tile {odd[0]},"
    for name, load in plan.context.items():
        theirs, stored = load(), cube.read_context(name)
        if not (
            (stored.grid, stored.bands) == (theirs.grid, theirs.bands)
            and np.array_equal(np.asarray(stored.days), np.asarray(theirs.days))
            and _equal(stored.values, theirs.values)
        ):
            yield name


def _equal(ours: np.ndarray, theirs: np.ndarray) -> bool:
    return np.array_equal(ours, theirs) or np.array_equal(ours, theirs, equal_nan=True)
