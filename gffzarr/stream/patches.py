"""`store.patches`: an ROI's tiles or windows as an xbatcher generator of labelled datasets."""

import operator
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import torch
import xarray as xr
import xbatcher

from gffzarr.grid import Window, cell_offsets, wrap_longitude
from gffzarr.schema import LAYERS
from gffzarr.store import Snapshot, crs_attributes
from gffzarr.stream.prefetch import prefetched
from gffzarr.stream.samples import Batch
from gffzarr.stream.selection import choose_samples

_TILES_PER_READ = 16
_READS_AHEAD = 3
_SCALARS = ("tile", "row", "col", "lon", "lat")


class Patches(xbatcher.BatchGenerator):
    """Stock xbatcher cannot pair two grids or follow a sparse list, so this one walks a list
    of windows, and gives each one's fine layers on (y, x) and context on (latitude, longitude).
    """

    def __init__(self, store: Snapshot, roi: str, **sample_options: Any) -> None:
        self._roi = store.reader(roi).roi
        own = store.tiles[store.tiles["roi"] == roi]
        self._reader, tiles, self._positions, _ = choose_samples(
            store, 0, "all", tiles=own, **sample_options
        )
        self._columns = {name: tiles[name].to_numpy() for name in _SCALARS}
        listed = xr.Dataset({name: ("tile", values) for name, values in self._columns.items()})
        super().__init__(listed, input_dims={"tile": 1})

        spec = self._reader.spec
        shared: dict[str, Any] = {"spatial_ref": ((), 0, crs_attributes(self._roi.grid.crs))}
        self._dims: dict[str, tuple[str, ...]] = {}
        for name in self._reader.layers:
            layer = LAYERS[name]
            dims = ("y", "x") if layer.scale == "fine" else ("latitude", "longitude")
            self._dims[name] = dims
            if len(layer.bands) > 1:
                dim = layer.band_dim if layer.scale == "fine" else f"{name}_band"
                shared[dim] = list(spec.bands_of(name))
                self._dims[name] = (dim, *dims)
            if layer.scale == "daily":
                days = np.datetime64(self._roi.post_date, "D") - np.arange(spec.days)[::-1]
                shared["time"] = days.astype("datetime64[ns]")
                self._dims[name] = ("time", *self._dims[name])
        self._shared = xr.Coordinates(shared)

    def __iter__(self) -> Iterator[xr.Dataset]:
        starts = range(0, len(self), _TILES_PER_READ)
        groups = (self._positions[start : start + _TILES_PER_READ] for start in starts)
        with closing(prefetched(self._reader, groups, _READS_AHEAD, torch.device("cpu"))) as stream:
            for start, batch in zip(starts, stream, strict=True):
                for i in range(len(batch["index"])):
                    yield self._patch(start + i, batch, i)

    def __getitem__(self, idx: int) -> xr.Dataset:
        item = range(len(self))[operator.index(idx)]
        return self._patch(item, self._reader.read([self._positions[item]]), 0)

    def _patch(self, item: int, batch: Batch, i: int) -> xr.Dataset:
        tile = {name: values[item] for name, values in self._columns.items()}
        grid = self._roi.grid.crop(Window(tile["row"], tile["col"], *self._reader.spec.shape_yx))
        offsets = cell_offsets(self._reader.spec)
        longitude = tile["lon"] + offsets
        axes = {
            "y": grid.y,
            "x": grid.x,
            "latitude": tile["lat"] - offsets,
            "longitude": longitude + (wrap_longitude(longitude[0]) - longitude[0]),
        }
        variables = {}
        for name, dims in self._dims.items():
            # A copy, so that a patch that is kept does not hold the memory of its neighbours.
            values = batch[name].numpy()[i].copy()
            variables[name] = dims, values.reshape(values.shape[-len(dims) :])
        own = xr.Coordinates({**axes, **tile, "lead_days": self._roi.lead_days})
        coords = xr.Coordinates(
            {**self._shared.variables, **own.variables}, {**self._shared.xindexes, **own.xindexes}
        )
        return xr.Dataset(variables, coords, {"roi": self._roi.id})
