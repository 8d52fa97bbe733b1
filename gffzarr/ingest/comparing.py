"""Proving that a store's values are the release's."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import numpy as np

from gffzarr.geo import Coastline
from gffzarr.grid import Window
from gffzarr.ingest.opened import Release
from gffzarr.ingest.plan import is_compact
from gffzarr.io import run_tasks
from gffzarr.schema import LAYERS, mask_impossible
from gffzarr.store import CubeReader, Failure, RoiPlan, attempt

_TILES_PER_READ = 64


@dataclass
class Comparison:
    """The comparison of one ROI's cube with the release.

    `differences` maps each part of an ROI that differs from the release to where it does.
    An impossible value counts as missing on both sides. `impossible` counts, by layer, those that
    the cube holds, as one written by version 0.1.0 may.
    """

    differences: dict[str, str] = field(default_factory=dict)
    impossible: Counter[str] = field(default_factory=Counter)

    def equal(
        self, name: str, bands: tuple[str, ...], stored: np.ndarray, read: np.ndarray
    ) -> bool:
        stored, impossible = mask_impossible(stored, bands)
        if impossible:
            self.impossible[name] += impossible
        return np.array_equal(stored, read) or np.array_equal(
            stored, mask_impossible(read, bands)[0], equal_nan=True
        )


def compare_with_release(
    cubes: Mapping[str, CubeReader],
    release: Release,
    layers: Mapping[str, list[str]],
    advance: Callable[[float], None],
) -> dict[str, Comparison | Failure]:
    """Compare some `layers` of each ROI, with its tile list and description."""
    radar = {roi: cubes[roi].layers["s1"] for roi in layers if "s1" in layers[roi]}
    compact = {roi for roi, record in radar.items() if is_compact(record)}
    results: dict[str, Comparison | Failure] = {}
    for wave in release.waves(layers, Coastline(), compact):
        tasks = [partial(attempt, _compare, cubes[roi], plan) for roi, plan in wave.items()]
        results.update(zip(wave, run_tasks(tasks, lambda _: advance(1)), strict=True))
    return results


def _compare(cube: CubeReader, plan: RoiPlan | Failure | None) -> Comparison | Failure:
    if isinstance(plan, Failure):
        return plan
    listed = cube.read_tile_list()
    if plan is None or not np.array_equal(plan.tiles, np.stack([listed["row"], listed["col"]], 1)):
        return Comparison({"tile list": "the tile list"})
    if plan.roi != cube.roi:
        return Comparison({"description or grid": "the description or grid"})
    result, windows = Comparison(), [Window(row, col) for row, col in plan.tiles.tolist()]
    for name, source in plan.fine.items():
        odd, equal = [], partial(result.equal, name, LAYERS[name].bands)
        with closing(source(plan.roi.grid, windows)) as stream:
            for start in range(0, len(windows), _TILES_PER_READ):
                ours = cube.read_windows(name, windows[start : start + _TILES_PER_READ])
                pairs = enumerate(zip(ours, islice(stream, len(ours)), strict=True), start)
                odd += [tile for tile, (stored, read) in pairs if not equal(stored, read)]
        if odd:
            result.differences[name] = f"{name}, in {len(odd)} tiles from tile {odd[0]},"
    for name, load in plan.context.items():
        theirs, stored = load(), cube.read_context(name)
        if not (
            (stored.grid, stored.bands) == (theirs.grid, theirs.bands)
            and np.array_equal(np.asarray(stored.days), np.asarray(theirs.days))
            and result.equal(name, stored.bands, stored.values, theirs.values)
        ):
            result.differences[name] = name
    return result
