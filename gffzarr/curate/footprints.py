"""The ground that a store's ROIs cover."""

from collections.abc import Iterable
from typing import Any

from gffzarr.geo import lonlat_bounds, tiles_shape
from gffzarr.store import Snapshot


def footprints(store: Snapshot, rois: Iterable[str]) -> dict[str, Any]:
    """The union of each ROI's tiles."""
    tiles = store.tiles.groupby("roi")[["row", "col"]]
    return {
        roi: tiles_shape(lonlat_bounds(cube.roi.grid, tiles.get_group(roi).to_numpy()))
        for roi, cube in store.readers(rois).items()
    }
