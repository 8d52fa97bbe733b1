import duckdb
import geopandas
import pytest
import shapely

import gffzarr
from gffzarr.store import catalogs
from gffzarr.store.manifest import sealed


def test_geopandas_and_duckdb_query_real_footprints(store, s3):
    s3.fs.put([store.storage.path(f"{name}.parquet") for name in ("rois", "tiles")], f"{s3.name}/")
    rois, tiles = (
        geopandas.read_parquet(f"{s3.url}/{name}.parquet", storage_options=s3.options)
        for name in ("rois", "tiles")
    )
    assert rois.crs.equals("OGC:CRS84") and rois["id"].tolist() == store.roi_table.index.tolist()
    assert shapely.contains_xy(tiles.geometry, store.tiles.lon, store.tiles.lat).all()
    km2 = rois.to_crs(6933).area / 1e6
    assert km2.tolist() == pytest.approx(tiles.groupby("roi").area_km2.sum().tolist(), 1e-4)
    tile = store.tiles.iloc[7]
    query = (
        "SELECT roi, tile FROM read_parquet($1) "
        "WHERE $2 BETWEEN bbox.xmin AND bbox.xmax AND $3 BETWEEN bbox.ymin AND bbox.ymax"
    )
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.register_filesystem(s3.fs)
    found = database.execute(query, [f"{s3.url}/tiles.parquet", tile.lon, tile.lat]).fetchall()
    assert found == [(tile.roi, tile.tile)]


def test_a_store_without_them_gains_them_on_its_next_write(world, store, store_copy):
    ledger = catalogs.read_ledger(store.storage)
    old = {key: ledger[key] for key in ("commit", "cubes", "objects")}
    for name in ("rois.parquet", "tiles.parquet"):
        (store_copy / name).unlink()
        del old["objects"][name]
    (store_copy / catalogs.LEDGER).write_bytes(sealed("gffzarr-catalogs", old))
    assert gffzarr.verify(store_copy).ok
    gffzarr.ingest.ingest(world, store_copy, progress=False)
    for name in ("rois.parquet", "tiles.parquet"):
        assert (store_copy / name).read_bytes() == store.storage.read(name)
