import json
import os
import re
import shutil
from pathlib import Path

import intake
import numpy as np
import pystac
import pytest
import xarray as xr
from PIL import Image
from pystac.validation import JsonSchemaSTACValidator

import gffzarr
from gffzarr.store.catalogs import stac
from tests.support import releases

RECIPES = Path(__file__).parents[2] / "catalog"


def test_stac_validates_offline(shared, sample_store):
    validator, folder = JsonSchemaSTACValidator(allow_list=[]), shared / "stac-schemas"
    for url, name in json.loads((folder / "index.json").read_text()).items():
        validator.schema_cache[url] = json.loads((folder / name).read_text())
    catalog = pystac.Catalog.from_file(sample_store.storage.path("catalog.json"))
    items = list(catalog.get_items(recursive=True))
    assert len(items) == 5
    for node in (catalog, *catalog.get_children(), *items):
        assert len(node.validate(validator)) == 1 + len(node.stac_extensions)


def test_a_copied_store_opens_through_pystac_intake_and_gffzarr(world, tmp_path):
    roi = releases.ids(world)[0]
    gffzarr.ingest.ingest(world, tmp_path / "first", rois=[roi], progress=False)
    moved = shutil.move(tmp_path / "first", tmp_path / "second place")
    expected = gffzarr.open(moved).cube(roi)

    (collection,) = pystac.Catalog.from_file(moved / "catalog.json").get_children()
    assert collection.license == "CC0-1.0"
    assert "Off to new Shores" in collection.extra_fields["sci:citation"]
    assert any("CC-BY-4.0" in provider.description for provider in collection.providers)
    assert "invented" in collection.description
    (item,) = collection.get_items()
    assert item.assets["thumbnail"].get_absolute_href().endswith(".png")
    with Image.open(item.assets.pop("thumbnail").get_absolute_href()) as picture:
        assert max(picture.size) <= 256 and {0, 2} <= set(np.unique(picture))
    for group, asset in item.assets.items():
        opened = xr.open_zarr(asset.get_absolute_href(), chunks=None)
        xr.testing.assert_equal(opened, expected[group].to_dataset())

    entry = intake.open_catalog(str(moved / "intake.yaml"))[roi]
    xr.testing.assert_equal(entry.read(), expected["fine"].to_dataset())
    assert entry.read().dem.chunks == expected["fine"].dem.chunks
    xr.testing.assert_equal(entry.read(group="era5"), expected["era5"].to_dataset())


def test_xarray_and_intake_open_a_store_in_a_bucket(store, s3):
    s3.fs.put(store.storage.root, f"{s3.name}/gff", recursive=True)
    url, roi = f"{s3.url}/gff", store.roi_table.index[0]
    expected = store.cube(roi)["fine"].floodmap
    path = xr.open_zarr(url, storage_options=s3.options).path.sel(roi=roi).values
    entry = intake.from_yaml_file(f"{url}/intake.yaml", storage_options=s3.options)[roi]
    for fine in (
        xr.open_zarr(f"{url}/{path}", group="fine", storage_options=s3.options),
        entry.read(),
        gffzarr.open(url, s3.options).cube(roi)["fine"],
    ):
        xr.testing.assert_equal(fine.floodmap, expected)


def test_a_rerun_restores_catalogs_that_a_crash_left_stale(world, store, store_copy):
    shutil.rmtree(store_copy / "stac")
    for name in ("intake.yaml", "derived.json"):
        (store_copy / name).unlink()
    gffzarr.ingest.ingest(world, store_copy, progress=False)
    assert releases.snapshot(store_copy) == releases.snapshot(store.storage.root)


def test_a_footprint_across_180_is_split():
    assert stac._bbox(179.5, 1, 180.5, 2) == pytest.approx([179.5, 1, -179.5, 2])
    rings = stac._geometry(179.5, 1, 180.5, 2)["coordinates"]
    assert [{x for x, _ in ring} for (ring,) in rings] == [{179.5, 180}, {-180, -179.5}]


def test_the_parameterised_catalog(store):
    roi, catalog = store.roi_table.index[0], intake.from_yaml_file(f"{RECIPES}/intake.yaml")
    for group in ("fine", "glofas"):
        catalog.user_parameters.update(store=store.storage.url, cube=roi, group=group)
        opened = catalog["gff"].read()
        xr.testing.assert_equal(opened, store.cube(roi)[group].to_dataset())


def test_the_stac_example_is_what_ingest_writes(world, tmp_path):
    """`GFFZARR_UPDATE_EXAMPLE=1 pytest tests/store` rewrites it."""
    (roi,) = releases.ids(world, "kurosiwo")
    gffzarr.ingest.ingest(world, tmp_path, rois=[roi], layers=["s1", "glofas"], progress=False)

    def read(path):
        text = re.sub(r"-[0-9a-f]{16}\.parquet", "-<checksum>.parquet", path.read_text())
        return json.loads(text, parse_float=lambda number: round(float(number), 6))

    for key in (stac.CATALOG, stac.COLLECTION, stac.item_key(roi)):
        example = RECIPES / "example" / key
        if os.environ.get("GFFZARR_UPDATE_EXAMPLE"):
            example.parent.mkdir(parents=True, exist_ok=True)
            example.write_text(json.dumps(read(tmp_path / key), indent=1) + "\n")
        assert read(example) == read(tmp_path / key)


@pytest.mark.parametrize(
    ("spans", "extent"),
    [
        ([(10, 11), (-60, -59), (100, 101)], (-60, 101)),
        ([(179.6, 179.7), (-179.7, -179.6)], (179.6, -179.6)),
        ([(179, 183), (-179, -178), (170, 171)], (170, -177)),
        ([(-180, 0), (-10, 181)], (-180, 180)),
    ],
)
def test_the_collections_box_is_the_narrowest_even_across_180(store, spans, extent):
    west, east = zip(*spans, strict=True)
    rois = store.roi_table[: len(spans)].assign(west=west, east=east)
    [box] = stac.collection(rois, {})["extent"]["spatial"]["bbox"]
    assert box[::2] == pytest.approx(extent)
