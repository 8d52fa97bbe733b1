import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

import gffzarr
from gffzarr.errors import InputError, StoreError
from gffzarr.io.storage import Storage
from tests.support import releases


def test_tables(store, world):
    assert store.rois.index.tolist() == releases.ids(world)
    assert store.rois.crs.to_epsg() == 4326
    for roi, tiles in store.tiles.groupby("roi"):
        labels = releases.source_tiles(world, roi, "floodmap")
        for value, column in enumerate(["n_background", "n_permanent_water", "n_flooded"]):
            assert tiles[column].tolist() == (labels == value).sum(axis=(1, 2, 3)).tolist()
        west, south, east, north = store.rois.geometry[roi].bounds
        assert tiles.lon.between(west, east).all() and tiles.lat.between(south, north).all()
        zones = store.cube(roi)["hydroatlas"].hydroatlas.sel(band="clz_cl_smj").load()
        at = {"longitude": xr.DataArray(tiles.lon), "latitude": xr.DataArray(tiles.lat)}
        assert (
            tiles.climate_zone.tolist() == zones.sel(at, method="nearest").fillna(0).values.tolist()
        )


@pytest.mark.parametrize("fold", range(5))
def test_folds(store, fold):
    held = {s: set(store.select(fold, s).partition) for s in ("train", "val", "test")}
    assert (held["test"], held["val"]) == ({fold}, {(fold + 1) % 5})
    assert held["train"] == set(range(5)) - held["test"] - held["val"]


def test_statistics_come_from_the_training_rois_alone(store, world):
    train = store.roi_table.query("partition >= 2").index
    radar = np.concatenate([releases.source_tiles(world, roi, "s1")[:, 1] for roi in train])
    files = [xr.load_dataset(releases.file_of(world, roi, "era5_land")) for roi in train]
    pressure = np.concatenate([file.surface_pressure.values.ravel() for file in files])
    statistics = store.statistics(fold=0)
    for key, values in ((("s1", "VH"), radar), (("era5_land", "surface_pressure"), pressure)):
        known = values[np.isfinite(values)].astype(float)
        assert statistics.loc[key].tolist() == pytest.approx(
            [known.size, known.mean(), known.std()]
        )


def test_mistakes_are_named(store, tmp_path):
    with pytest.raises(StoreError, match="no gffzarr store"):
        gffzarr.open(tmp_path / "typo")
    with pytest.raises(InputError, match="Did you mean"):
        store.cube(store.roi_table.index[0][:-1])
    with pytest.raises(InputError, match="Did you mean 'val'"):
        store.select(0, "valid")
    with pytest.raises(InputError, match="fold"):
        store.select(5, "test")
    with pytest.raises(InputError, match="test split of fold 0 has no tiles"):
        store.select(0, "test", tiles=store.tiles.query("partition == 1"))


def test_a_damaged_index_is_named(store_copy):
    store = gffzarr.open(store_copy)
    (store_copy / store.commit.tables["tiles"]).write_bytes(b"PAR1")
    with pytest.raises(StoreError, match=r"tiles-.*damaged"):
        len(store.tiles)


def test_info(store):
    assert "5 ROIs, 20 tiles" in releases.cli("info", store.storage.root).stdout
    summary = json.loads(releases.cli("info", store.storage.root, "--json").stdout)
    assert (summary["invented_rois"], summary["partitions"]["3"]) == (5, {"rois": 1, "tiles": 4})


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_concurrent_updates_all_land(place, request, tmp_path):
    s3 = place == "s3" and request.getfixturevalue("s3")
    storage = Storage(s3.url, s3.options) if s3 else Storage(tmp_path)
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda n: storage.update("log", lambda old: (old or b"") + bytes([n])), range(12)
            )
        )
    assert sorted(storage.read("log")) == list(range(12))


def test_imports_stay_light(store):
    script = f"""
import sys, gffzarr, gffzarr.cli
assert not {{"torch", "numpy"}} & set(sys.modules)
store = gffzarr.open({store.storage.root!r})
repr(store)
assert "torch" not in sys.modules
next(iter(gffzarr.loader(store)))
print({{"rasterio", "pyogrio", "geopandas", "zarr", "dask"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
