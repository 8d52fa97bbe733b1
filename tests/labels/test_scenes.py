"""Scenes and layers as providers and users' tools save them."""

from dataclasses import replace

import numpy as np
import pytest
import rasterio

from gffzarr.errors import InputError
from gffzarr.grid import Window
from gffzarr.io import Storage
from gffzarr.labels import label, open_scene
from gffzarr.labels.mosaic import read_window
from gffzarr.labels.scenes import open_layer
from tests.labels.scenes import UTM, radar, vrt_band, write_tif, write_vrt

GRID = UTM.crop(Window(0, 0, 64, 96))
COLS = np.indices(GRID.shape)[1]
POWER = np.maximum(radar(COLS > 35), np.float32(4e-4))
DB, NAMES = 10 * np.log10(POWER), ["VV", "VH"]
HALVES = Window(0, 0, 64, 48), Window(0, 48, 64, 48)


def read(files, *arguments):
    scene = open_scene(files, *arguments)
    return read_window(scene.read, scene.grid, scene.grid.extent)


def pair(folder, stem, values):
    return tuple(
        write_tif(folder / f"{stem}_{n}.tif", v[None]) for n, v in zip(NAMES, values, strict=True)
    )


def tiles(folder, values=DB, names=NAMES, stem="export"):
    """As Earth Engine splits a large export."""
    return [
        write_tif(
            folder / f"{stem}-{0:010d}-{w.col:010d}.tif", values[:, *w.slices], GRID.crop(w), names
        )
        for w in HALVES
    ]


def with_units(folder, values, unit):
    with rasterio.open(write_tif(folder / "a.tif", values), "r+") as file:
        file.units = [unit] * 2
    return folder / "a.tif"


def mosaic_band(files, band):
    return vrt_band(*((f.name, band, HALVES[0], w.col) for f, w in zip(files, HALVES, strict=True)))


def stack_of_mosaics(folder):
    for band, name in enumerate(NAMES):
        files = tiles(folder, DB[band : band + 1], None, name)
        write_vrt(folder / f"{band}.vrt", [mosaic_band(files, 1)], GRID)
    return write_vrt(
        folder / "s.vrt", [vrt_band((f"{n}.vrt", 1, GRID.extent, 0)) for n in (1, 0)], GRID
    )


HYP3 = "S1A_IW_20210701T060000_DVP_RTC10_G_g{}uned_0A1B"
FORMS = {
    "HyP3 amplitude": lambda d: pair(d, HYP3.format("a"), np.sqrt(POWER)),
    "HyP3 power, made dB": lambda d: pair(d, HYP3.format("p"), DB),
    "amplitude by unit": lambda d: with_units(d, np.sqrt(POWER), "amplitude"),
    "amplitude by band": lambda d: write_tif(
        d / "a.tif", np.sqrt(POWER), names=["Amplitude_VV", "Amplitude_VH"]
    ),
    "tiles": lambda d: tuple(tiles(d)[::-1]),
    "a folder of unnamed tiles": lambda d: tiles(d, names=None)[0].parent,
    "a pattern": lambda d: str(tiles(d)[0].parent / "export-*.tif"),
    "tiles of each band": lambda d: (
        *tiles(d, DB[1:], None, "x_VH"),
        *tiles(d, DB[:1], None, "x_VV"),
    ),
    "a VRT": lambda d: write_vrt(
        d / "a.vrt", [mosaic_band(tiles(d, names=None), b) for b in (1, 2)], GRID
    ),
    "a VRT of VRTs": stack_of_mosaics,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_scene_gives_its_power_on_its_grid(tmp_path, form):
    files = FORMS[form](tmp_path)
    assert open_scene(files).grid == GRID
    np.testing.assert_allclose(read(files), POWER, rtol=1e-5)


def test_a_folder_in_a_bucket_is_one_scene_and_may_have_an_empty_tile(tmp_path, s3):
    files = tiles(tmp_path, np.where(COLS < 48, DB, np.float32("nan")))
    Storage(s3.url, s3.options).write_many({f"s/{f.name}": f.read_bytes() for f in files})
    found = read(f"{s3.url}/s/", "auto", s3.options)
    np.testing.assert_allclose(found, np.where(COLS < 48, POWER, np.nan), rtol=1e-5)


@pytest.mark.parametrize(
    "edge, names",
    [(-50, NAMES), (0, NAMES), (-9999, NAMES), (-3.4e38, None), (-np.inf, None)],
)
def test_border_noise_and_fill_values_are_no_radar(tmp_path, edge, names):
    path = write_tif(tmp_path / "a.tif", np.where(COLS < 9, np.float32(edge), DB), names=names)
    np.testing.assert_allclose(read(path), np.where(COLS < 9, np.nan, POWER), rtol=1e-5)


@pytest.mark.parametrize("names", [None, [*NAMES, "dataMask"], [*NAMES, ""]])
def test_a_third_band_of_ones_and_zeros_is_a_mask(tmp_path, names):
    path = write_tif(tmp_path / "a.tif", np.concatenate([POWER, [COLS >= 9]]), names=names)
    np.testing.assert_allclose(read(path), np.where(COLS < 9, np.nan, POWER), rtol=1e-5)


@pytest.mark.parametrize(
    "files, units, message",
    [
        (lambda d: pair(d, "a", np.sqrt(POWER)), "auto", "power or amplitude"),
        (lambda d: pair(d, "a", (DB * 100).astype("i2")), "db", "lost its scale"),
        (lambda d: pair(d, "a", (DB * 10).astype("i2")), "auto", "lost its scale"),
        (lambda d: pair(d, "a", (POWER * 1e4).astype("u2")), "linear", "digital numbers"),
        (lambda d: tuple(tiles(d, DB[:1], None)), "auto", "different ground"),
        (lambda d: pair(d, "a", POWER), "db", "too high for dB"),
        (lambda d: pair(d, "a", DB), "linear", "mostly negative"),
        (lambda d: (*pair(d, "a", DB), *pair(d, "b", DB)), "auto", "same ground"),
        (lambda d: tuple(tiles(d, np.where(COLS < 48, DB, POWER))), "auto", "dB"),
        (
            lambda d: (tiles(d, stem="20210701T060000")[0], tiles(d, stem="20210713T060000")[1]),
            "auto",
            "several passes",
        ),
    ],
)
def test_a_scene_that_could_be_misread_is_refused_with_the_cause(tmp_path, files, units, message):
    with pytest.raises(InputError, match=message):
        open_scene(files(tmp_path), units)


def test_real_amplitude_is_never_taken_for_power_and_real_power_is_read(shared, tmp_path):
    real = shared / "real"
    scenes = [(f,) for f in (*real.glob("*/[BGIMS]*S1Hand.tif"), *real.glob("s1/*S1RTC.tif"))]
    scenes += [
        (f, f.with_name(f.name.replace("vv", "vh").replace("VV", "VH")))
        for f in real.glob("*/*_[vV][vV].tif")
    ]
    assert len(scenes) == 12
    for files in scenes:
        power = read(files)[:, ::2, ::2]
        assert np.isnan(power).mean() < 0.001 or "awc" in files[0].name or "Bol" in files[0].name
        assert open_scene(write_tif(tmp_path / "a.tif", power, names=NAMES)).grid
        with pytest.raises(InputError, match="power or amplitude"):
            open_scene(write_tif(tmp_path / "a.tif", np.sqrt(power), names=NAMES))


def test_heights_must_reach_the_land_that_has_radar(tmp_path):
    short = write_tif(tmp_path / "hand.tif", np.ones((1, 64, 48), "f4"))
    whole = open_scene(write_tif(tmp_path / "a.tif", DB))
    half = open_scene(write_tif(tmp_path / "b.tif", np.where(COLS < 48, DB, 0)))
    with pytest.raises(InputError, match="stops short of the scene's land"):
        label(whole, hand=short)
    assert open_layer("hand", short, GRID, None, half.read)


def test_impossible_heights_are_not_blended_with_real_ones(tmp_path):
    values = np.where(COLS == 9, -9999, 20).astype("f4")[None]
    path = write_tif(tmp_path / "hand.tif", values, replace(UTM, x_step=30))
    found = read_window(open_layer("hand", path, GRID, None), GRID, GRID.extent)
    assert np.isnan(found).any() and np.nanmax(np.abs(found - 20)) < 1e-3
