"""Pairs of ROIs that would tell on each other from different partitions."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gffzarr.geo import longitude_gap
from gffzarr.schema import SampleSpec
from gffzarr.store import Snapshot

# Tiles that only share an edge can overlap by rounding: this is about a 10 m pixel.
_NOISE_SQUARE_DEGREES = 1e-8


class Leak(NamedTuple):
    """Two ROIs in different partitions that have something in common.

    `kind` is "basin", "overlap" or "context".
    """

    kind: str
    first: str
    second: str
    detail: str


def shared_basins(homes: Mapping[str, set[int]]) -> Iterator[Leak]:
    for first, second in combinations(homes, 2):
        if shared := homes[first] & homes[second]:
            yield Leak("basin", first, second, f"both are in basin {min(shared)}")


def neighbours(store: Snapshot, shapes: Mapping[str, Any], spec: SampleSpec) -> Iterator[Leak]:
    """ROIs whose tiles overlap at any date, or whose context windows share a place and a day."""
    rois = store.roi_table.loc[list(shapes)]
    ids, boxes = rois.index, rois[["west", "south", "east", "north"]].to_numpy()
    days = rois["post_date"].to_numpy().astype("datetime64[D]").astype(int)
    tiles = store.tiles.groupby("roi")[["lon", "lat"]]

    def centres(roi: str) -> np.ndarray:
        return (tiles.get_group(roi).to_numpy() + np.array([180, 90])) % 360

    for i, box in enumerate(boxes):
        north_south = np.maximum(boxes[:, 1] - box[3], box[1] - boxes[:, 3])
        near = np.maximum(longitude_gap(box, boxes), north_south) < spec.window_degrees
        for j in np.flatnonzero(near[i + 1 :]) + i + 1:
            first, second = shapes[ids[i]], shapes[ids[j]]
            if (common := first.intersection(second).area) > _NOISE_SQUARE_DEGREES:
                share = common / min(first.area, second.area)
                yield Leak("overlap", ids[i], ids[j], f"{share:.0%} of the smaller is in the other")
            if (shared_days := spec.days - abs(days[i] - days[j])) > 0:
                tree = KDTree(centres(ids[i]), boxsize=360)
                apart = tree.query(centres(ids[j]), p=np.inf)[0].min()
                if apart < spec.window_degrees:
                    detail = f"tiles are {apart:.2f}° apart and share {shared_days} days of forcing"
                    yield Leak("context", ids[i], ids[j], detail)
