"""Each way in which the published release is known, or allowed, to be irregular."""

import shutil
from datetime import datetime, timedelta

import geopandas
import numpy as np
import pytest
import rasterio
import xarray as xr
from rasterio import Affine

import gffzarr
from gffzarr.ingest import IngestFailed, ingest
from tests.support import releases
from tests.support.releases import edit_meta, edit_netcdf, edit_raster, file_of, source_tiles


@pytest.fixture
def roi(release):
    return releases.ids(release, "generated")[0]


@pytest.fixture
def run(release, roi, tmp_path):
    def run(**options):
        report = ingest(release, tmp_path / "store", progress=False, **{"rois": [roi], **options})
        return report, gffzarr.open(tmp_path / "store")

    return run


def batch_of(store, roi, inputs):
    tiles = store.tiles.query("roi == @roi")
    return next(iter(gffzarr.loader(store, split="all", tiles=tiles, inputs=inputs)))


def assert_fine_equal(store, release, roi, layers=releases.FINE):
    batch, fine = batch_of(store, roi, layers), store.cube(roi)["fine"]
    for name in layers:
        expected, whole = source_tiles(release, roi, name), fine[name].values
        np.testing.assert_array_equal(batch[name].reshape(expected.shape), expected)
        for tile in store.tiles.query("roi == @roi").itertuples():
            window = whole[..., tile.row : tile.row + 224, tile.col : tile.col + 224]
            np.testing.assert_array_equal(window, expected[tile.tile].squeeze())


def fill_with_coordinates(release, roi, size=2100):
    """Replace the fine rasters by dense ones in which a pixel's value says where it is."""
    place = np.arange(size * size).reshape(1, size, size)
    made = {"dem": (place / 512).astype("float32"), "floodmap": (place % 7 % 3).astype("uint8")}
    for name, values in made.items():
        edit_raster(file_of(release, roi, name), lambda *_, values=values: values)


def test_tiles_that_share_an_offset_are_aligned_by_padding(release, roi, run):
    fill_with_coordinates(release, roi)
    releases.set_tiles(release, roi, [(37, 100), (261, 100), (1605, 1668)])
    _, store = run(layers=["dem"])
    assert not (store.tiles[["row", "col"]] % 224).any(axis=None)
    assert_fine_equal(store, release, roi, ["dem", "floodmap"])
    dem, tile = store.cube(roi)["fine"].dem, store.tiles.iloc[0]
    with rasterio.open(file_of(release, roi, "dem")) as file:
        assert (dem.x[tile.col], dem.y[tile.row]) == pytest.approx(file.xy(37, 100), abs=1e-9)


def test_tiles_off_the_grid_overlapping_across_shards_and_past_the_edge(release, roi, run):
    fill_with_coordinates(release, roi)
    rowcols = [(0, 0), (224, 0), (100, 50), (1700, 1701), (-30, 500), (2000, 1990)]
    releases.set_tiles(release, roi, rowcols)
    _, store = run(layers=["dem"])
    assert_fine_equal(store, release, roi, ["dem", "floodmap"])
    flooded = (source_tiles(release, roi, "floodmap") == 2).sum(axis=(1, 2, 3))
    assert store.tiles.n_flooded.tolist() == flooded.tolist()
    covered = np.zeros((2100, 2100), bool)
    for row, col in rowcols:
        covered[max(row, 0) : row + 224, col : col + 224] = True
    assert (store.cube(roi)["fine"].floodmap != 255).sum() == covered.sum()


def test_two_dates_of_a_site_share_a_radar_file_of_another_extent(release, roi, run):
    about = releases.meta(release, roi)
    earlier = datetime.fromisoformat(about["post_date"]) - timedelta(days=1)
    twin = f"{roi[:-10]}{earlier:%Y-%m-%d}"
    for path in (release / "rois").glob(f"{roi}*"):
        shutil.copy(path, path.with_name(path.name.replace(roi, twin)))
    names = {field: about[field].replace(roi, twin) for field in ("floodmap", "visit_tiles")}
    edit_meta(release, twin, post_date=earlier.isoformat(), **names)
    before = source_tiles(release, roi, "s1")

    def grow(values, profile):
        profile["transform"] @= Affine.translation(-31 + 1e-7, -448 - 1e-7)
        return np.pad(values, [(0, 0), (448, 5), (31, 0)], constant_values=np.nan)

    edit_raster(file_of(release, roi, "s1"), grow)
    report, store = run(rois=[roi, twin])
    assert store.roi_table.site.nunique() == 1
    assert store.roi_table.lead_days[roi] - store.roi_table.lead_days[twin] == 1
    assert (report.unlisted, report.lacking) == ([twin], {twin: ["glofas"]})
    for name in (roi, twin):
        np.testing.assert_array_equal(batch_of(store, name, ["s1"])["s1"], before)


@pytest.mark.parametrize(
    ("rows", "cols", "shift"),
    [(0.3, -0.45, [-0.3, 0.45]), (1.8, 0, [0.2, 0]), (0.001, -0.001, None)],
)
def test_radar_off_the_grid_is_snapped_to_the_nearest_pixel(release, roi, run, rows, cols, shift):
    def move(values, profile):
        profile["transform"] @= Affine.translation(cols, rows)
        return values

    edit_raster(file_of(release, roi, "s1"), move)
    _, store = run(layers=["s1"])
    assert store.cube(roi)["fine"].s1.attrs.get("snapped_pixels") == shift
    assert_fine_equal(store, release, roi, ["s1"])
    assert gffzarr.verify(store, against=release, progress=False).ok


def test_tiles_without_radar_are_kept_and_reported(release, roi, run):
    west, _, _, north = geopandas.read_file(file_of(release, roi, "tiles")).bounds.iloc[2]

    def blank(values, profile):
        col, row = map(round, ~profile["transform"] @ (west, north))
        values[:, row : row + 224, col : col + 224] = np.nan
        return values

    edit_raster(file_of(release, roi, "s1"), blank)
    report, store = run(layers=["s1"])
    assert report.without_radar == {roi: [2]}
    assert f"{roi} (tile 2)" in str(report)
    assert_fine_equal(store, release, roi, ["s1"])


def test_label_3_is_unlabelled_and_stale_counts_are_ignored(release, roi, run):
    edit_raster(file_of(release, roi, "floodmap"), lambda v, _: np.where(v == 0, 3, v))
    _, store = run(layers=["floodmap"])
    assert set(np.unique(store.cube(roi)["fine"].floodmap)) <= {1, 2, 255}
    assert not store.tiles.n_background.any()


@pytest.mark.parametrize(
    ("pre", "post", "lead"),
    [("", "", 0), ("T10:00:00Z", "T09:59:59.500Z", -1), ("T01:00:00", "T01:00:00.000Z", 0)],
)
def test_date_spellings(release, roi, run, pre, post, lead):
    first, last = (releases.meta(release, roi)[field][:10] for field in ("pre1_date", "post_date"))
    edit_meta(release, roi, pre1_date=first + pre, post_date=last + post)
    days = (datetime.fromisoformat(last) - datetime.fromisoformat(first)).days
    assert run(layers=["s1"])[1].roi_table.lead_days[roi] == days + lead


def test_longitudes_in_0_360_and_ascending_latitudes(release, store, tmp_path):
    roi = store.roi_table.query("west < -5").index[0]

    def turn(data):
        return data.assign_coords(longitude=data.longitude % 360).sortby("latitude")

    edit_netcdf(file_of(release, roi, "glofas"), turn)
    ingest(release, tmp_path / "store", rois=[roi], layers=["glofas"], progress=False)
    turned = gffzarr.open(tmp_path / "store").cube(roi)["glofas"].to_dataset()
    xr.testing.assert_equal(turned, store.cube(roi)["glofas"].to_dataset())


def test_worldcover_beside_rois_and_files_to_keep_or_report(release, roi, run):
    expected = source_tiles(release, roi, "worldcover")
    for folder in ("worldcover", "normalisation", "vit"):
        (release / folder).mkdir(exist_ok=True)
    shutil.move(file_of(release, roi, "worldcover"), release / "worldcover")
    (release / "normalisation/s1_norm_0.csv").write_text("unused")
    (release / f"vit/{roi}.tif").write_text("another model's labels")
    (release / "partitions/caravan_partition_0.txt").write_text("camels_01013500\n")
    report, store = run(layers=["worldcover"])
    np.testing.assert_array_equal(
        batch_of(store, roi, ["worldcover"])["worldcover"], expected[:, 0]
    )
    assert report.unrecognised == [f"vit/{roi}.tif"]
    assert store.storage.read(store.commit.files["caravan_partition_0.txt"]) == b"camels_01013500\n"


def test_extra_unlisted_and_incomplete_rois_are_named(release, store, run):
    unlisted, short = (store.partitions[store.partitions == n].index[0] for n in (0, 2))
    (release / "partitions/floodmap_partition_0.txt").write_bytes(
        b"\xef\xbb\xbfonly-in-extras-meta.json \r\n\r\n"
    )
    file_of(release, short, "era5").unlink()
    report, ours = run(rois=None, layers=["era5"])
    gaps = ["only-in-extras"], [unlisted], {short: ["era5"]}
    assert (report.extras_left_out, report.unlisted, report.lacking) == gaps
    for text in (str(report), repr(ours)):
        assert all(name in text for name in (unlisted, f"{short} (era5)"))
    assert "only-in-extras" in str(report)
    assert report.absent == ours.absent(0, "test") == []
    with pytest.raises(gffzarr.GffError, match=f"{short} .era5.*skip_incomplete"):
        gffzarr.loader(ours, inputs=["era5"])
    kept = gffzarr.loader(ours, inputs=["era5"], skip_incomplete=True).tiles
    assert set(kept.partition) == {3, 4}


def test_an_roi_in_two_partitions_is_refused(release, run):
    lists = sorted((release / "partitions").glob("floodmap*"))
    shutil.copy(lists[0], lists[1])
    with pytest.raises(gffzarr.GffError, match="partitions 0 and 1"):
        run()


def test_an_roi_without_tiles_is_named(release, roi, run):
    releases.set_tiles(release, roi, [])
    assert run()[0].empty == [roi]


def half_cell(values, profile):
    profile["transform"] @= Affine.translation(0.5, 0)
    return values


def flipped(values, profile):
    profile["transform"] @= Affine.translation(0, values.shape[1]) @ Affine.scale(1, -1)
    return values[:, ::-1]


def coarser(values, profile):
    profile["transform"] @= Affine.scale(3)
    return values


@pytest.mark.parametrize(
    ("layer", "change", "cause"),
    [
        ("dem", half_cell, "off the grid"),
        ("hand", flipped, "north-up"),
        ("dem", coarser, "pixels measure"),
        ("s1", lambda values, _: values[:1], "1 bands"),
        ("floodmap", lambda values, _: values * 0 + 7, "7, which is no class"),
        ("hydroatlas", lambda values, _: values[:5], "no band named"),
        ("era5", lambda data: data.drop_vars("surface_pressure"), "surface_pressure"),
        ("era5", lambda data: data.isel(latitude=[0, 1, 5, 6]), "evenly spaced"),
        ("glofas", lambda data: data.isel(time=[0, 0, 1]), "one for each day"),
    ],
)
def test_wrong_contents_name_the_file_and_the_cause(release, roi, run, layer, change, cause):
    path = file_of(release, roi, layer)
    (edit_netcdf if path.suffix == ".nc" else edit_raster)(path, change)
    with pytest.raises(IngestFailed, match=f"{path.name}: .*{cause}"):
        run(layers=[layer])


@pytest.mark.parametrize("layer", ["meta", "tiles", "floodmap", "s1", "era5", "hydroatlas"])
def test_a_truncated_file_fails_only_its_roi(release, roi, run, layer, tmp_path):
    path, other = file_of(release, roi, layer), releases.ids(release, "kurosiwo")[0]
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(IngestFailed) as failure:
        run(rois=[roi, other], layers=["s1", "era5", "hydroatlas"])
    assert list(failure.value.report.failed) == [roi]
    assert path.name in failure.value.report.failed[roi]
    assert gffzarr.open(tmp_path / "store").roi_table.index.tolist() == [other]
