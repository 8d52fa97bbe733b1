from dataclasses import replace

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
import xarray as xr
from typer.testing import CliRunner

from gffzarr.cli import app
from gffzarr.errors import GffError, InputError
from gffzarr.geo import Raster, Warped
from gffzarr.grid import Grid, Window
from gffzarr.io import Storage
from gffzarr.labels import Ensemble, Mapper, NothingToMap, Scene, label, label_to, open_scene, seeds
from gffzarr.labels.mosaic import read_window
from tests.labels.scenes import UTM, Field, radar, write_tif

ROWS, COLS = np.indices(UTM.shape)
RIVER, WATER = abs(COLS - 200) < 30, abs(COLS - 230) < 100
BEFORE, DURING = radar(RIVER, 1), radar(WATER, 2)
TRUTH = np.where(RIVER, 1, 2 * WATER)


def test_water_that_was_dark_before_is_permanent_and_the_rest_is_flood():
    labels = label(Field(DURING), Field(BEFORE), grid=UTM)
    assert (labels.floodmap.read() == TRUTH).mean() > 0.985
    assert labels.flood_km2 == pytest.approx((TRUTH == 2).sum() / 1e4, rel=0.03)
    assert labels.attributes["mapper"] == "threshold"
    assert labels.attributes["labelling"] == "model-labelled"


def test_a_scene_as_both_before_and_after_has_no_flood():
    assert set(np.unique(label(Field(DURING), Field(DURING), grid=UTM).floodmap.read())) == {0, 1}


def test_high_ground_is_never_water():
    hand = np.where(ROWS < 100, 40, np.where(ROWS < 200, np.nan, 1))[None]
    water = label(Field(DURING), grid=UTM, hand=Field(hand)).floodmap.read() > 0
    assert not water[:98].any() and water[102:, 150:300].all()


def decibels(values):
    return 10 * np.log10(values)


FORMS = {
    "dB": lambda d: write_tif(d / "a.tif", decibels(DURING).astype("f8")),
    "VH first": lambda d: write_tif(d / "a.tif", DURING[::-1]),
    "with an angle": lambda d: write_tif(
        d / "a,b.tif",
        np.stack([COLS + 30, *DURING]).astype("f4"),
        names=["angle", "Sigma0_VV", "vh"],
    ),
    "two files": lambda d: ",".join(
        str(write_tif(d / name, values))
        for name, values in (("a_VH.tif", decibels(DURING[1:])), ("a_VV.tif", DURING[:1]))
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_scene_reads_the_same(tmp_path, form):
    scene = open_scene(FORMS[form](tmp_path))
    np.testing.assert_allclose(read_window(scene.read, UTM, UTM.extent), DURING, rtol=1e-5)


@pytest.mark.parametrize(
    ("values", "names", "message"),
    [
        (DURING[:1], None, "VV.tif,VH.tif"),
        (DURING, ["HH", "HV"], "HH or HV"),
        (DURING[[0, 0]], None, "ambiguous which band"),
        (np.sqrt(DURING), None, "ambiguous.*amplitude"),
        ((1000 * np.sqrt(DURING)).astype("u2"), None, "units are ambiguous"),
        (DURING * np.nan, None, "no backscatter"),
    ],
)
def test_an_ambiguous_scene_is_named_so(tmp_path, values, names, message):
    with pytest.raises(InputError, match=message):
        open_scene(write_tif(tmp_path / "a.tif", values, names=names))


def test_scenes_and_worldcover_may_be_on_other_grids(tmp_path):
    lonlat = Grid("EPSG:4326", 2.99, 45.16, 1e-4, 1e-4, 550, 750)
    wide = UTM.crop(Window(-20, -20, 488, 488))

    def moved(name, values, resampling):
        padded = write_tif(
            tmp_path / "utm.tif", np.pad(values, [(0, 0), (20, 20), (20, 20)], "edge"), wide
        )
        warped = Warped([Raster(Storage(padded))], resampling)
        return write_tif(tmp_path / name, read_window(warped, lonlat, lonlat.extent), lonlat)

    post, pre = write_tif(tmp_path / "post.tif", DURING), moved("pre.tif", BEFORE, "bilinear")
    assert (label(post, pre).floodmap.read() == TRUTH).mean() > 0.98
    cover = moved(
        "cover.tif", np.where(ROWS < 100, 0, np.where(RIVER, 80, 40))[None].astype("u1"), "nearest"
    )
    expected = np.where(ROWS < 100, 2 * WATER, TRUTH)
    assert (label(post, worldcover=cover).floodmap.read() == expected).mean() > 0.98
    far = write_tif(tmp_path / "far.tif", DURING[:1], replace(UTM, north=0))
    with pytest.raises(InputError, match="outside the area"):
        label(post, hand=far)


def test_the_largest_flood_is_chosen_by_area_not_by_pixels(tmp_path):
    fine = write_tif(tmp_path / "fine.tif", DURING)
    coarse = write_tif(tmp_path / "coarse.tif", BEFORE, replace(UTM, x_step=30, y_step=30))
    assert label([fine, coarse, fine]).scene == 1


class DarkVH(Mapper):
    def logits(self, batch):
        assert batch.post.min() > 0
        dark = 0.006 - batch.post[:, 1]
        return np.stack([-dark, np.full_like(dark, -1), dark], axis=1)


@pytest.mark.parametrize("mapper", ["threshold", DarkVH()])
def test_every_pixel_that_every_scene_saw_is_mapped(mapper):
    post, pre = DURING.copy(), BEFORE.copy()
    pre[0, 5, 5], post[:, :20, 224:], post[:, 300:304, 10:14] = np.nan, 0, 0
    post[:, 224:, 224:] = np.nan
    labels = label(Field(post), Field(pre), grid=UTM, mapper=mapper)
    classes, seen = labels.floodmap.read(), (post[0] > 0) & (pre[0] > 0)
    np.testing.assert_array_equal(classes != 255, seen)
    assert ((classes > 0) == WATER)[seen].mean() > 0.99
    assert not classes[20:25, 340:].any()
    assert labels.rowcols.tolist() == [[0, 0], [0, 224], [224, 0]]
    assert labels.whole_rowcols.tolist() == [[0, 0], [224, 0]]
    assert labels.attributes["dropped_tiles"] == 1
    with pytest.raises(NothingToMap):
        label(Field(post * np.nan), grid=UTM, mapper=mapper)


@pytest.mark.parametrize("mapper", ["threshold", DarkVH()])
def test_impossible_values_are_unmapped_and_counted_once(tmp_path, caplog, mapper):
    post, hand = DURING.copy(), np.ones((1, *UTM.shape), "f4")
    post[0, 220:230, 220:230], hand[0, 9, :7] = 3e38, -3e38
    files = write_tif(tmp_path / "post.tif", post), write_tif(tmp_path / "hand.tif", hand)
    labels = label(files[0], hand=files[1], mapper=mapper)
    assert (labels.floodmap.read() == 255).sum() == 100
    counts = {key: n for key, n in labels.attributes.items() if key.startswith("impossible")}
    assert counts == {"impossible_values_post": 100, "impossible_values_hand": 7}
    assert "100 impossible values in post" in caplog.text


def test_tiles_that_a_sparse_scene_does_not_store_are_not_read():
    source = Field(DURING)
    labels = label(Scene(source, "sparse", UTM, [Window(0, 0, 100, 100)]))
    assert labels.rowcols.tolist() == [[0, 0]] and labels.attributes["dropped_tiles"] == 3
    assert source.asked == [Window(0, 0, 336, 336)]


def test_heights_that_stop_short_of_the_radar_are_refused(tmp_path):
    hand = write_tif(tmp_path / "hand.tif", np.ones((1, 448, 200), "f4"))
    with pytest.raises(InputError, match=r"hand\.tif"):
        label(write_tif(tmp_path / "post.tif", DURING), hand=hand)


class EdgeBiased(Mapper):
    """Sees flood within 20 pixels of its window's edge, wherever that is."""

    name = "biased"

    def logits(self, batch):
        logits = np.zeros((len(batch.post), 3, 224, 224), "f4")
        logits[:, 2] = 1
        logits[:, 2, 20:-20, 20:-20] = -1
        return logits


def test_a_mapper_biased_at_its_edges_leaves_no_seam():
    grid = UTM.crop(Window(0, 0, 896, 700))
    scene = Field(np.ones((2, *grid.shape), "f4"))
    classes = label(
        scene, grid=grid, mapper=EdgeBiased(), window="none", min_pixels=0
    ).floodmap.read()
    # Along the north and west, no other window can stand in.
    assert not classes[40:, 40:].any() and classes[:20].all()


class Tiles:
    """A scene whose VV is 1 + each tile's class, and whose VH says where each pixel is."""

    def __init__(self, classes):
        self.classes = classes
        self.grid = UTM.crop(Window(0, 0, *(224 * side for side in classes.shape)))

    def __call__(self, grid, windows):
        for window in windows:
            rows, cols = np.ogrid[window.slices]
            kinds = self.classes[rows // 224, cols // 224]
            yield np.stack([1 + kinds * (rows % 224 < 150), 1 + rows // 112 * 100 + cols // 112])

    def river(self, *reaches):
        """Each reach is a size, and the tiles at its ends."""
        ends = [[self.grid.xy(224 * r + 99, 224 * c + 99) for r, c in e] for _, *e in reaches]
        sizes = {"RIV_TC_USU": [reach[0] for reach in reaches]}
        return geopandas.GeoDataFrame(sizes, geometry=shapely.linestrings(ends), crs=UTM.crs)


class Reading(Mapper):
    def __init__(self, name="reading", gain=1):
        self.name, self.gain, self.seen = name, gain, []

    def logits(self, batch):
        self.seen += batch.post[:, 1, 0, 0].tolist()
        return self.gain * (batch.post[:, :1] == np.arange(1, 4)[:, None, None])


def test_the_search_follows_a_flood_stops_at_a_lake_and_infers_each_window_once():
    classes = np.zeros((1, 24), int)
    classes[0, [2, 5, 8, 12]], classes[0, 11] = 2, 1
    scene, mapper = Tiles(classes), Reading()
    rivers = scene.river((600, (0, 0), (0.1, 0)), (200, (0, 20), (0, 23))).to_crs(4326)
    labels = label(scene, grid=scene.grid, rivers=rivers, mapper=mapper)
    assert (labels.rowcols[:, 1] // 224).tolist() == list(range(12))
    assert len(mapper.seen) == len(set(mapper.seen)) == 2 * 24
    assert labels.flooded_tiles == 3  # over 90% water, which the authors' code does not count
    assert len(label(scene, grid=scene.grid, rivers=rivers, mapper=mapper, max_tiles=7).tiles) == 7


def test_seeds_are_the_most_downstream_tiles_with_radar_and_an_even_buffer(monkeypatch):
    monkeypatch.setattr(seeds, "RIVER_TILES", 2)
    scene = Tiles(np.zeros((21, 21), int))

    def seeded(*reaches):
        rivers = seeds.read_rivers(scene.river(*reaches), scene.grid, None)
        tiles = seeds.seed_tiles(rivers, scene.grid, lambda ts: [t for t in ts if t.row < 18 * 224])
        return {(tile.row // 224, tile.col // 224) for tile in tiles}

    def square(rows, cols):
        return {(row, col) for row in rows for col in cols}

    reaches = (600, (0, 9), (9, 9)), (700, (10, 9), (11, 9)), (900, (19, 9), (20, 9))
    assert seeded(*reaches) == square(range(8, 14), range(7, 12))
    assert seeded((150, (3, 3), (3.1, 3))) == square(range(1, 6), range(1, 6))
    assert seeded((50, (3, 3), (3.1, 3))) == square(range(8, 13), range(8, 13))


def test_rivers_come_from_a_file_and_need_their_size(tmp_path):
    scene, path = Tiles(np.zeros((1, 9), int)), tmp_path / "rivers.gpkg"
    rivers = scene.river((600, (0, 8), (0.1, 8)))
    rivers.to_file(path)
    assert len(label(scene, grid=scene.grid, rivers=path, mapper=Reading()).tiles) == 3
    with pytest.raises(InputError, match="no riv_tc_usu"):
        label(scene, grid=scene.grid, rivers=rivers[["geometry"]])
    with pytest.raises(InputError, match="have no riv_tc_usu"):
        label(scene, grid=scene.grid, rivers=rivers.assign(RIV_TC_USU=np.nan))
    with pytest.raises(InputError, match=r"absent\.shp does not exist"):
        label(scene, grid=scene.grid, rivers=tmp_path / "absent.shp")


def test_each_models_map_is_written_beside_the_ensembles(tmp_path):
    scene = Tiles(np.array([[2, 1]]))
    ensemble = Ensemble(Reading("right", 2), Reading("wrong", -1))
    label_to(tmp_path, scene, grid=scene.grid, mapper=ensemble)
    maps = xr.open_zarr(tmp_path)
    assert maps["floodmap"].equals(maps["floodmap_right"]) and maps["floodmap"][0, 0] == 2
    assert maps["floodmap_wrong"][0, 0] == 0
    assert [maps[name].mapper for name in maps] == ["ensemble", "right", "wrong"]


def test_a_mapper_that_gives_nan_is_an_error():
    with pytest.raises(GffError, match="finite logits"):
        label(Field(DURING), grid=UTM, mapper=Reading(gain=np.nan))


def test_the_command_writes_labels_and_tiles_and_keeps_other_labels(tmp_path):
    post, pre = write_tif(tmp_path / "post.tif", DURING), write_tif(tmp_path / "pre.tif", BEFORE)
    out = tmp_path / "out"
    command = ["label", str(out), f"--post={pre}", f"--post={post}", f"--pre={pre}"]
    for _ in range(2):
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert f"Model-labelled by threshold from {post}" in result.output
    floodmap = xr.open_zarr(out)["floodmap"]
    with rasterio.open(out / "floodmap.tif") as file:
        np.testing.assert_array_equal(file.read(1), floodmap)
        assert file.tags()["mapper"] == floodmap.mapper == "threshold"
    assert pd.read_csv(out / "tiles.csv")["n_flooded"].sum() == (floodmap == 2).sum() > 0
    with pytest.raises(InputError, match="overwrite=True"):
        label_to(out, post)
