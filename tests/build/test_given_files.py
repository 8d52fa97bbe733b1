"""Recipes whose files are as providers and users deliver them. All are invented."""

import shutil

import geopandas
import numpy as np
import pytest
import rasterio
import shapely

import gffzarr
from gffzarr.build import build
from gffzarr.errors import GffError

BBOX = (10.001, 44.981, 10.019, 44.999)


def raster(path, values):
    """Cells of 0.001° from 9.99° east and 45.01° north."""
    transform = rasterio.Affine(0.001, 0, 9.99, 0, -0.001, 45.01)
    with rasterio.open(path, "w", "GTiff", 60, 60, 1, 4326, transform, values.dtype) as file:
        file.write(values, 1)
    return {"files": path}


def built(tmp_path, sources, **recipe):
    given = {"id": "x", "date": "2021-07-15", "cache": tmp_path / "cache", "sources": sources}
    result = build({**given, "layers": list(sources), **recipe}, tmp_path / "store")
    return result, gffzarr.open(tmp_path / "store").cube("x")["fine"]


@pytest.mark.parametrize("fill", [-9999, -3.4e38])
def test_an_undeclared_fill_value_is_reported_and_blends_into_no_height(tmp_path, fill):
    heights = np.full((60, 60), 7, np.float32)
    heights[20, 20] = fill
    result, fine = built(tmp_path, {"hand": raster(tmp_path / "hand.tif", heights)}, bbox=BBOX)
    assert (float(fine.hand.min()), float(fine.hand.max())) == pytest.approx((7, 7))
    assert np.isnan(fine.hand.sel(x=10.0105, y=44.9895, method="nearest"))
    assert f"x, stored as missing: {result.impossible['hand']:,} of hand" in str(result)


def test_the_layers_of_one_zip_give_the_area_the_flood_and_what_was_mapped(tmp_path):
    boxes = {"areaOfInterestA": BBOX, "observedEventA": (10.001, 44.981, 10.010, 44.999)}
    (folder := tmp_path / "EMSR0/vectors").mkdir(parents=True)
    for name, box in boxes.items():
        geopandas.GeoSeries([shapely.box(*box)], crs=4326).to_file(folder / f"EMSR0_{name}_v1.shp")
    zipped = shutil.make_archive(folder.parent, "zip", folder.parent)
    cover = {"worldcover": raster(tmp_path / "cover.tif", np.full((60, 60), 30, np.uint8))}
    place = {"area": zipped, "area_layer": "areaOfInterest", "onset": "2021-07-12"}
    with pytest.raises(GffError, match=r"observedEventA_v1\. Choose one with `labels\.layer`"):
        built(tmp_path, cover, **place, labels={"polygons": zipped})
    labels = {"polygons": zipped, "layer": "observedEventA"}
    labels |= {"mapped": zipped, "mapped_layer": "areaOfInterestA"}
    classes = built(tmp_path, cover, **place, labels=labels)[1].floodmap
    assert int((classes == 2).sum()) == pytest.approx(int((classes == 0).sum()), rel=0.03)
    assert int((classes == 2).sum()) == pytest.approx(0.009 * 0.018 / 8.983e-5**2, rel=0.03)
