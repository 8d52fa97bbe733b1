import json

import numpy as np
import pytest
import rasterio
from distributed import Client
from rasterio.transform import Affine
from typer.testing import CliRunner

from gffzarr.cli import app
from gffzarr.demo.world import invent_around
from gffzarr.errors import GffError, InputError
from gffzarr.grid import Grid, Window
from gffzarr.ingest import ingest
from gffzarr.io.storage import Storage
from gffzarr.scoring import counting, evaluate
from gffzarr.store import CubeReader, CubeWriter, Snapshot, index


def rewrite(path, values=lambda v: v, shift=(0, 0), **changes):
    with rasterio.open(path) as file:
        data, crs, transform = values(file.read()), file.crs, file.transform
    profile = dict(zip(("count", "height", "width"), data.shape, strict=True))
    profile |= {"crs": crs, "transform": transform @ Affine.translation(*shift), **changes}
    with rasterio.open(path, "w", driver="GTiff", dtype=data.dtype, **profile) as file:
        file.write(data)


def test_scores_equal_the_authors(sample_store, shared):
    report = evaluate(sample_store, shared / "expected" / "predictions", split="all")
    for name, expected in json.loads((shared / "expected" / "scores.json").read_text()).items():
        assert report[name]["counts"] == expected.pop("counts")
        assert {key: report[name][key] for key in expected} == pytest.approx(expected, abs=1e-12)


def test_labels_score_one_and_the_tracks_add_up(store, perfect):
    report = evaluate(store, perfect, split="all")
    assert report["overall"]["f1"] == 1
    tracks = [report[name]["counts"] for name in ("coastal", "inland") if report[name]]
    assert np.sum(tracks, axis=0).tolist() == report["overall"]["counts"]
    assert report.counts["label_tp"].equals(store.tiles["n_flooded"].astype("int64"))
    assert not report["scored"]["partial"] and "invented" in str(report)


def test_counts_are_the_same_in_any_tasks_on_a_cluster(store, perfect, monkeypatch):
    whole = evaluate(store, perfect)
    monkeypatch.setattr(counting, "TASK_TILES", 3)
    with Client(processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None):
        split = evaluate(store, perfect)
    assert split == whole and split.counts.equals(whole.counts)


def test_geotiffs_in_a_bucket_score_the_same(store, perfect, s3):
    rois = store.split_rois(0, "test")
    Storage(s3.url, s3.options).write_many(
        {f"{roi}.tif": (perfect / f"{roi}.tif").read_bytes() for roi in rois}
    )
    assert evaluate(store, s3.url, storage_options=s3.options) == evaluate(store, perfect)


def test_another_extent_and_type_score_the_same(store, perfect):
    before = evaluate(store, perfect)
    path = perfect / f"{before['scored']['rois'][0]}.tif"
    rewrite(path, lambda v: np.pad(v, [(0, 0), (5, 0), (9, 0)]).astype("float32"), (-9, -5))
    assert evaluate(store, perfect) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shift": (0.5, 0)}, "off the grid"),
        ({"crs": "EPSG:32633"}, "its CRS is"),
        ({"values": lambda v: v[:, :9, :9]}, "has no prediction"),
        ({"values": lambda v: np.full_like(v, 7)}, "holds 7"),
        ({"values": lambda v: np.concatenate([v, v])}, "2 bands"),
    ],
)
def test_bad_predictions_are_refused_by_name(store, perfect, change, cause):
    roi = store.split_rois(0, "test")[0]
    rewrite(perfect / f"{roi}.tif", **change)
    with pytest.raises(InputError, match=f"{roi} .*{cause}"):
        evaluate(store, perfect, skip_incomplete=True)


def test_every_unreadable_file_is_named(store, perfect):
    rois = store.roi_table.index[:2]
    for roi in rois:
        (perfect / f"{roi}.tif").write_text("not a raster")
    with pytest.raises(InputError, match=f"2 ROI.*{rois[0]}.*{rois[1]}"):
        evaluate(store, perfect, split="all")


@pytest.mark.parametrize("lost", ["prediction", "worldcover"])
def test_an_incomplete_roi_is_refused_or_skipped_by_name(store, perfect, lost):
    store, whole = Snapshot(store.storage), evaluate(store, perfect, split="all")
    roi = store.roi_table.index[1]
    if lost == "prediction":
        (perfect / f"{roi}.tif").unlink()
    else:
        store.roi_table.loc[roi, "layers"] = "floodmap"
    with pytest.raises(GffError, match=f"{roi}.*skip_incomplete=True"):
        evaluate(store, perfect, split="all")
    report = evaluate(store, perfect, split="all", skip_incomplete=True)
    assert report["scored"]["skipped"] == [roi] and report["scored"]["partial"]
    assert report["scored"]["test_set"] != whole["scored"]["test_set"]
    assert "PARTIAL" in str(report) and roi in str(report)


def test_a_listed_roi_that_the_store_lacks_makes_the_score_partial(store, perfect):
    store = Snapshot(store.storage)
    store.partitions["elsewhere"] = 0
    scored = evaluate(store, perfect)["scored"]
    assert scored["absent"] == ["elsewhere"] and scored["partial"]


def test_a_wrong_path_is_refused_even_when_skipping(store, tmp_path):
    with pytest.raises(InputError, match="Check the path"):
        evaluate(store, tmp_path / "nowhere", skip_incomplete=True)


def test_the_command_prints_json_or_a_table(store, perfect):
    arguments = ["evaluate", store.storage.url, str(perfect), "--fold", "2"]
    report = evaluate(store, perfect, fold=2)
    assert json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout) == report
    assert set(report) == {"overall", "kurosiwo", "coastal", "inland", "by", "scored"}
    assert str(report) in CliRunner().invoke(app, arguments).stdout


def test_each_breakdown_adds_up_and_lists_only_groups_with_pixels(store, perfect):
    store = Snapshot(store.storage)
    store.roi_table["lead_days"] = [0, 7, 8, 22, 400]
    store.roi_table["continent"] = ["Asia", "Asia", None, "Europe", "Europe"]
    store.tiles["climate_zone"] = np.resize([0, 13, 18], len(store.tiles))
    report = evaluate(store, perfect, split="all")
    for groups in report["by"].values():
        total = np.sum([score["counts"] for score in groups.values()], axis=0)
        assert total.tolist() == report["overall"]["counts"]
    rois = {
        name: {g: s["rois"] for g, s in groups.items()} for name, groups in report["by"].items()
    }
    assert rois["lead_time"] == {"0-7 days": 2, "8-14 days": 1, "22+ days": 2}
    assert rois["continent"] == {"Asia": 2, "Europe": 2, "Unknown": 1}
    assert set(rois["climate_zone"]) == {"Unknown", "Hot and mesic", "Extremely hot and moist"}
    assert list(rois["roi"]) == store.roi_table.index.tolist()
    assert "Europe" in report.table(["continent"]) and "Europe" not in str(report)


def test_jrc_water_is_the_mask_when_asked_for(store_copy, perfect):
    store = Snapshot.open(store_copy)
    (roi,) = store.split_rois(0, "test")
    with pytest.raises(GffError, match=f"{roi} .jrc_water"):
        evaluate(store, perfect, mask="jrc")
    cube, rowcols = store.reader(roi), store.tiles.query("roi == @roi")[["row", "col"]].to_numpy()
    jrc = np.random.default_rng(0).integers(4, size=(len(rowcols), 1, 224, 224), dtype=np.uint8)
    writer = CubeWriter(store.storage, cube.path, cube.roi)
    pieces = zip((Window(*place) for place in rowcols.tolist()), jrc, strict=True)
    writer.publish([writer.write_shard("jrc_water", Window(0, 0, 1792, 1792), pieces)], {})
    index.commit(store.storage, lambda _: [index.rows_of(CubeReader(store.storage, cube.path))])

    usual, report = (evaluate(store_copy, perfect, mask=mask) for mask in ("worldcover", "jrc"))
    kept = cube.read_tiles("floodmap", rowcols)[jrc != 3]
    assert report["overall"]["counts"] == [[np.sum(kept == 0), 0], [0, np.isin(kept, (1, 2)).sum()]]
    assert report["scored"]["test_set"] != usual["scored"]["test_set"] and "JRC" in str(report)


def test_a_kuro_siwo_tile_can_be_coastal_and_its_name_any_length(tmp_path):
    nice = Grid("EPSG:3857", 808_000.0, 5_420_000.0, 10.0, 10.0, 224, 224)
    labels = np.resize(np.uint8([0, 1, 2]), nice.shape)
    radar = np.full((2, *nice.shape), 0.1, np.float32)
    roi = invent_around(tmp_path / "release", radar, labels, nice, partition=0)
    ingest(tmp_path / "release", tmp_path / "store", progress=False)
    report = evaluate(tmp_path / "store", tmp_path / "release" / "rois")
    assert len(roi.partition("-")[0]) > 3
    assert report["kurosiwo"]["tiles"] == report["coastal"]["tiles"] == 1
    assert report["kurosiwo"]["counts"] == [[np.sum(labels == 0), 0], [0, np.sum(labels == 2)]]


@pytest.mark.parametrize("nodata", [0, -9999])
def test_a_files_nodata_is_a_gap_unless_it_is_a_class(store, perfect, nodata):
    before = evaluate(store, perfect)
    path = perfect / f"{before['scored']['rois'][0]}.tif"
    rewrite(path, lambda v: np.where(v > 2, nodata, v.astype("int16")), nodata=nodata)
    assert evaluate(store, perfect) == before
    if nodata:
        rewrite(path, lambda v: np.where(v == 2, nodata, v), nodata=nodata)
        with pytest.raises(InputError, match="has no prediction for"):
            evaluate(store, perfect)


@pytest.mark.parametrize(
    "saved",
    [
        {"values": lambda v: np.isin(v, (1, 2)).view("uint8"), "nbits": 1},
        {"values": lambda v: np.where(v > 2, 0, v).astype("int8"), "endianness": "big"},
        {"values": lambda v: np.where(v > 2, np.nan, v), "compress": "lzw", "bigtiff": "yes"},
        {"crs": rasterio.CRS.from_epsg(4326).to_wkt(version="WKT1_ESRI"), "tiled": True},
    ],
)
def test_a_geotiff_scores_the_same_however_it_was_saved(store, perfect, saved):
    before = evaluate(store, perfect)
    rewrite(perfect / f"{before['scored']['rois'][0]}.tif", **saved)
    assert evaluate(store, perfect) == before


def test_masked_pixels_are_not_taken_for_dry(store, perfect):
    with rasterio.open(perfect / f"{store.split_rois(0, 'test')[0]}.tif", "r+") as file:
        file.write_mask(False)
    with pytest.raises(InputError, match=r"no prediction for \d+ labelled pixels"):
        evaluate(store, perfect)
