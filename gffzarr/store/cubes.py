"""Cubes as xarray trees, checked against their manifests as they are read."""

import xarray as xr

from gffzarr.io import zarr_store
from gffzarr.schema import SHARD
from gffzarr.store.reader import CubeReader

# Dask chunks of one shard each. The stored 224² chunks would make 64 times as many tasks.
SHARD_CHUNKS = {"y": SHARD, "x": SHARD}


def open_cube(cube: CubeReader) -> xr.DataTree:
    """Zarr reads any absent chunk as fill. Here only those that were never stored are."""
    sizes = {key: record["size"] for key, record in cube.manifest.objects.items()}
    store = zarr_store(cube.storage.child(cube.path), sizes, f"ROI {cube.roi.id}")
    chunks = {**SHARD_CHUNKS, "time": -1, "band": -1}
    return xr.open_datatree(store, engine="zarr", chunks=chunks, consolidated=True, zarr_format=3)
