"""Where each layer's values lie in a cube: array names, shapes, chunks and shards."""

import math
import re
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from gffzarr.schema import HISTORY_DAYS, SHARD, TILE, Layer
from gffzarr.store import codec
from gffzarr.store.manifest import LayerRecord


def cube_path(roi_id: str, revision: int = 0) -> str:
    return f"rois/{roi_id}.r{revision}.zarr" if revision else f"rois/{roi_id}.zarr"


def revision_of(path: str) -> int:
    match = re.search(r"\.r(\d+)\.zarr$", path)
    return int(match[1]) if match else 0


@dataclass(frozen=True)
class ArrayLayout:
    """How one array of a cube is chunked and encoded.

    `path` is relative to the cube. Without `shards`, each chunk is an object.
    """

    path: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: str
    chunks: tuple[int, ...]
    shards: tuple[int, ...] | None = None
    fill: Any = math.nan
    shuffle: str = "shuffle"

    def key(self, *position: int) -> str:
        """The object at a position in the grid of shards; by default, the first."""
        return "/".join([self.path, "c", *map(str, position or [0] * len(self.shape))])

    def metadata(self, attributes: dict[str, Any]) -> dict[str, Any]:
        codecs = codec.chunk_codecs(self.dtype, self.shuffle)
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": self.dtype,
            "chunk_grid": {
                "name": "regular",
                "configuration": {"chunk_shape": list(self.shards or self.chunks)},
            },
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": "NaN" if self.fill != self.fill else self.fill,
            "codecs": codec.shard_codecs(codecs, self.chunks) if self.shards else codecs,
            "attributes": attributes,
            "dimension_names": list(self.dims),
        }


def small_array(path: str, dim: str | None, length: int, dtype: str) -> ArrayLayout:
    """A scalar or a vector, in one chunk."""
    dims, shape = ((dim,), (length,)) if dim else ((), ())
    fill = "" if dtype == codec.STRING else math.nan if np.dtype(dtype).kind == "f" else 0
    return ArrayLayout(path, dims, shape, dtype, tuple(max(n, 1) for n in shape), fill=fill)


def days_per_chunk(days: int) -> int:
    """The shortest chunk that keeps the last 20 days together."""
    if days <= HISTORY_DAYS:
        return days
    return next(n for n in count(HISTORY_DAYS) if (days - 1) % n + 1 >= HISTORY_DAYS)


def fine_array(layer: Layer, shape_yx: tuple[int, int]) -> ArrayLayout:
    bands = (len(layer.bands),) if len(layer.bands) > 1 else ()
    return ArrayLayout(
        f"fine/{layer.name}",
        (layer.band_dim, "y", "x") if bands else ("y", "x"),
        (*bands, *shape_yx),
        layer.dtype,
        (*bands, TILE, TILE),
        (*bands, SHARD, SHARD),
        layer.fill,
        # Speckle leaves only the high bits to compress; terrain repeats whole bytes.
        "bitshuffle" if layer.name == "s1" else "shuffle",
    )


def fine_key(array: ArrayLayout, row: int, col: int) -> str:
    """The shard that holds a pixel."""
    return array.key(*[0] * (len(array.shape) - 2), row // SHARD, col // SHARD)


def fine_slot(row: int, col: int) -> int:
    """The place in its shard of the chunk that holds a pixel."""
    return row % SHARD // TILE * (SHARD // TILE) + col % SHARD // TILE


def layer_arrays(layer: Layer, record: LayerRecord) -> list[ArrayLayout]:
    """One array, or one for each band of a daily layer.

    A context array is one shard, whose chunks span the grid and split the days or the bands.
    """
    name, shape = layer.name, record.grid.shape
    if layer.scale == "fine":
        return [fine_array(layer, shape)]

    def context(variable: str, dim: str, length: int, chunk: int) -> ArrayLayout:
        return ArrayLayout(
            f"{name}/{variable}",
            (dim, "latitude", "longitude"),
            (length, *shape),
            layer.dtype,
            (chunk, *shape),
            (math.ceil(length / chunk) * chunk, *shape),
        )

    if layer.scale == "daily":
        chunk = days_per_chunk(len(record.days))
        return [context(band, "time", len(record.days), chunk) for band in record.bands]
    if len(layer.bands) > 1:
        return [context(name, layer.band_dim, len(record.bands), len(layer.model_bands))]
    dims = ("latitude", "longitude")
    return [ArrayLayout(f"{name}/{name}", dims, shape, layer.dtype, shape, shape)]
