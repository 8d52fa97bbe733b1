"""What rasters declare: in sidecars, alpha bands, units, vertical CRSs and VRTs."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp

from gffzarr.errors import InputError
from gffzarr.geo import Raster, Warped, find_rasters, in_metres, mosaic_of, raster_inputs
from gffzarr.grid import Window
from gffzarr.io import Storage
from tests.labels.scenes import UTM, vrt_band, write_tif, write_vrt
from tests.support.web import web_site

ROW, NAN = Window(0, 0, 1, 4), np.nan
VALUES = np.array([[[2, 7, 1, 4]]], "f4")


def row_of(rasters, window=ROW):
    [values] = Warped(rasters)(UTM, [window])
    return values[0, 0]


def aux_xml(path, band="", dataset=""):
    text = f'<PAMDataset>{dataset}<PAMRasterBand band="1">{band}</PAMRasterBand></PAMDataset>'
    path.with_name(f"{path.name}.aux.xml").write_text(text)


def with_mask_file(path):
    write_tif(path, VALUES)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(VALUES[0] != 7)


def with_aux_xml(path):
    write_tif(path, VALUES * 2)
    aux_xml(path, "<NoDataValue>14</NoDataValue><Scale>0.5</Scale>")


def with_world_file(path):
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning):
        file = rasterio.open(path, "w", "GTiff", 4, 1, 1, dtype="float32", nodata=7)
    with file:
        file.write(VALUES)
    path.with_suffix(".tfw").write_text("10\n0\n0\n-10\n500005\n4999995\n")
    aux_xml(path, dataset="<SRS>EPSG:32631</SRS>")


def with_alpha(path):
    write_tif(path, np.concatenate([VALUES, VALUES != 7]))
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [ColorInterp.gray, ColorInterp.alpha]


def with_data_mask(path):
    write_tif(path, np.concatenate([VALUES, VALUES != 7]), names=["DEM", "dataMask"])


@pytest.mark.parametrize(
    "save", [with_mask_file, with_aux_xml, with_world_file, with_alpha, with_data_mask]
)
def test_sidecars_and_mask_bands_count_alike_on_disk_in_a_bucket_and_on_the_web(tmp_path, s3, save):
    save(tmp_path / "a.tif")
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    Storage(s3.url, s3.options).write_many(files)
    with web_site() as site:
        site.files = files
        for folder in (tmp_path, s3.url, site.url):
            whole, place = Storage(f"{folder}/a.tif", s3.options), Storage(folder, s3.options)
            for raster in (Raster(whole), Raster(place, "a.tif")):
                [values] = raster.stream(UTM, [ROW])
                np.testing.assert_array_equal(values, [[[2, NAN, 1, 4]]])


def test_a_sidecar_that_cannot_be_read_is_never_passed_over(tmp_path, policy):
    path, policy.patience = tmp_path / "a.tif", 0.1
    with_mask_file(path)
    with web_site() as site:
        site.files = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
        site.faults["a.tif.msk"] = [503] * 999
        with pytest.raises(Exception, match="503"):
            row_of([Raster(Storage(site.url), "a.tif")])
    for name, text in (
        ("a.tif.msk", b"<VRTDataset/>"),
        ("a.tif.msk", b"II*\0\x08\0\0\0"),
        ("a.tif.aux.xml", b"<PAM"),
    ):
        (tmp_path / name).write_bytes(text)
        with pytest.raises(InputError, match="beside it"):
            row_of([Raster(Storage(path))])
        (tmp_path / name).unlink()


def test_a_rasters_inputs_change_with_what_its_aux_xml_declares_and_not_with_statistics(tmp_path):
    path = write_tif(tmp_path / "a.tif", VALUES)
    statistics = '<Metadata><MDI key="STATISTICS_MEAN">3.5</MDI></Metadata>'
    found = []
    for band in (statistics, "<NoDataValue>7</NoDataValue>", "<NoDataValue>2</NoDataValue>"):
        aux_xml(path, band)
        found.append(raster_inputs(path))
    assert found[0] == [] and found[1] != found[2]
    aux_xml(path, f"<NoDataValue>2</NoDataValue>{statistics}")
    assert raster_inputs(path) == found[2]


def heights(path, stored, crs=UTM.crs, unit=None, tags=None, scale=1):
    write_tif(path, np.array([[[stored, -9999, 0, 0]]], "f4"), replace(UTM, crs=crs))
    with rasterio.open(path, "r+") as file:
        file.scales = [scale]
        file.update_tags(1, **tags or {})
        if unit:
            file.units = [unit]
    return Raster(Storage(path))


@pytest.mark.parametrize(
    "stored, how",
    [
        (8 / 0.3048, {"unit": "ft"}),
        (8 / 0.3048, {"unit": "US survey foot"}),
        (8 / 0.3048, {"tags": {"units": "Feet"}}),
        (8 / 0.3048, {"crs": "EPSG:32631+6360"}),
        (80 / 0.3048, {"unit": "ftUS", "scale": 0.1}),
        (8 / 0.3048, {"unit": "ft (NAVD88)"}),
        (800, {"unit": "cm"}),
    ],
)
def test_heights_are_read_in_metres(tmp_path, stored, how):
    raster = in_metres(heights(tmp_path / "a.tif", stored, **how), above_sea_level=True)
    assert raster.grid == UTM.crop(ROW)
    np.testing.assert_allclose(row_of([raster]), [8, NAN, 0, 0], atol=1e-3)


@pytest.mark.parametrize(
    "how, message",
    [
        ({"unit": "degrees"}, "no known unit"),
        ({"crs": "EPSG:2229"}, "CRS is in US survey foot"),
        ({"crs": "EPSG:4979"}, "ellipsoid"),
        ({"crs": "EPSG:32631+6360", "unit": "m"}, "but its vertical CRS"),
    ],
)
def test_heights_that_are_unclear_are_refused(tmp_path, how, message):
    with pytest.raises(InputError, match=message):
        in_metres(heights(tmp_path / "a.tif", 8, **how), above_sea_level=True)


def test_a_vrt_is_read_as_gdal_reads_it_but_its_gaps_are_no_data(tmp_path, s3):
    write_tif(tmp_path / "a.tif", VALUES)
    write_tif(tmp_path / "b.tif", VALUES + 10, replace(UTM, west=0))
    parts = ("a.tif", 1, ROW, 0), ("b.tif", 1, Window(0, 1, 1, 2), 3)
    path = write_vrt(tmp_path / "m.vrt", [vrt_band(*parts)], UTM.crop(Window(0, 0, 1, 6)))
    with rasterio.open(path) as file:
        assert file.read(1).tolist() == [[2, 7, 1, 17, 11, 0]]
    Storage(s3.url, s3.options).write_many({p.name: p.read_bytes() for p in tmp_path.iterdir()})
    for place in (path, f"{s3.url}/m.vrt", f"{s3.url}/*.vrt"):
        rasters = mosaic_of(find_rasters(place, s3.options))
        np.testing.assert_array_equal(row_of(rasters, Window(0, 0, 1, 6)), [2, 7, 1, 17, 11, NAN])
    assert tmp_path / "b.tif" in raster_inputs(path)


@pytest.mark.parametrize("save", [with_mask_file, with_aux_xml, with_alpha])
def test_a_vrt_that_gdal_wrote_keeps_what_its_source_declares(tmp_path, save):
    save(tmp_path / "a.tif")
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "a.vrt", driver="VRT")
    np.testing.assert_array_equal(row_of(mosaic_of([Storage(tmp_path / "a.vrt")])), [2, NAN, 1, 4])


def test_a_vrt_reaches_no_place_that_the_user_did_not_name(tmp_path):
    with web_site() as other, web_site() as site:
        other.files["a.tif"] = write_tif(tmp_path / "a.tif", VALUES).read_bytes()
        url = f"{other.url}/a.tif"
        for name in (url, f"/vsicurl/{url}", f"simplecache::{url}", "m.vrt"):
            path = write_vrt(tmp_path / "m.vrt", [vrt_band((name, 1, ROW, 0))])
            with pytest.raises(InputError, match=r"follows no address|nested too deeply"):
                mosaic_of([Storage(path)])
        for name in (url, tmp_path / "a.tif", "../a.tif"):
            path = write_vrt(tmp_path / "m.vrt", [vrt_band((name, 1, ROW, 0))])
            site.files["maps/m.vrt"] = path.read_bytes()
            with pytest.raises(InputError, match="follows no address"):
                mosaic_of([Storage(f"{site.url}/maps/m.vrt")])
        with pytest.raises(InputError, match="not recognized"):
            row_of([Raster(Storage(write_vrt(tmp_path / "v.tif", [vrt_band((url, 1, ROW, 0))])))])
        assert not other.log
