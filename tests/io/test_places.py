"""URLs, their options, and GeoTIFFs on the web."""

from pathlib import Path

import numpy as np
import pytest
import rasterio

from gffzarr.errors import GffError, InputError
from gffzarr.geo.raster import Raster
from gffzarr.grid import Grid, Window
from gffzarr.io.storage import Storage
from tests.support.web import web_site


def test_a_url_that_lost_a_slash_is_no_folder():
    with pytest.raises(InputError, match="s3://"):
        Storage(Path("s3://bucket/gff"))


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_geotiff_on_the_web_is_right_or_names_the_failure_without_its_password(
    tmp_path, monkeypatch
):
    grid, path = Grid("EPSG:4326", 0, 10, 1e-4, 1e-4, 1200, 1200), tmp_path / "a.tif"
    values = np.random.default_rng(0).integers(1, 255, (1, *grid.shape), "u1")
    profile = *grid.shape, 1, grid.crs, rasterio.Affine(*grid.transform), "uint8"
    with rasterio.open(path, "w", "GTiff", *profile, tiled=True) as file:
        file.write(values)
    with web_site() as site:
        site.files = {"a.tif": path.read_bytes(), "b.tif": b"not a TIFF"}
        storage, corner = Storage(site.url.replace("//", "//me:hunter2@")), Window(900, 900)
        site.faults["a.tif"] = [503, None] * 10
        (found,) = Raster(storage, "a.tif").stream(grid, [corner])
        np.testing.assert_array_equal(found, values[:, *corner.slices])
        for key, good_requests, cause in (
            *(("a.tif", count, "503") for count in range(3)),
            ("b.tif", 9, "not recognized"),
        ):
            site.faults[key] = [None] * good_requests + [503] * 2000
            with pytest.raises(GffError, match=f"{key}.*{cause}") as caught:
                list(Raster(storage, key).stream(grid, [corner]))
            assert "hunter2" not in str(caught.value)
