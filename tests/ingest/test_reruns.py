"""Impossible values, reruns with other sources or options, and writers that meet."""

import os
import shutil

import geopandas
import numpy as np
import pytest
import shapely

import gffzarr
from gffzarr import schema
from gffzarr.errors import RoiConflict
from gffzarr.ingest import IngestFailed, ingest, reruns, staging
from gffzarr.store import jobs
from tests.support import releases
from tests.support.releases import file_of, published

LAYERS = ["s1", "dem", "era5"]


@pytest.fixture
def roi(release):
    return releases.ids(release, "generated")[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def run(release, path, roi):
    def run(source=release, store=path, **options):
        return ingest(source, store, **{"rois": [roi], "layers": LAYERS} | options, progress=False)

    return run


@pytest.fixture
def coastline(store, roi, tmp_path):
    """A shore a tenth of a degree west of the ROI."""
    west, south = store.roi_table.loc[roi, ["west", "south"]]
    land = shapely.box(west - 0.1, south - 9, west + 9, south + 9)
    geopandas.GeoSeries([land], crs=4326).to_file(tmp_path / "land.gpkg")
    return tmp_path / "land.gpkg"


def raise_dem(release, roi):
    releases.edit_raster(file_of(release, roi, "dem"), lambda values, _: values + 1)


def mean_dem(path, roi):
    return gffzarr.open(path).reader(roi).layers["dem"].moments[0][1]


def spoil(release, roi):
    """Put fill values, which no file declares, in the first tile that has data; and a ship."""

    def with_values(*wrong):
        def change(values, _):
            rows, cols = np.nonzero(np.isfinite(values[0]))
            values[0, rows[: len(wrong)], cols[: len(wrong)]] = wrong
            return values

        return change

    def with_fill(weather):
        weather["total_precipitation"][0, 0, :2] = 9.97e36
        return weather

    releases.edit_raster(file_of(release, roi, "dem"), with_values(-3.4e38, -9999, np.inf))
    releases.edit_raster(file_of(release, roi, "s1"), with_values(-9999, 2e4))
    releases.edit_netcdf(file_of(release, roi, "era5"), with_fill)
    return {roi: {"s1": 1, "dem": 3, "era5": 2}}


@pytest.mark.parametrize("compact", [False, True])
def test_impossible_values_are_stored_as_missing_and_counted(
    release, store, path, roi, run, compact
):
    counts = spoil(release, roi)
    report = run(compact=compact)
    assert report.impossible == counts == run(compact=compact).impossible
    assert f"in {roi}, stored as missing: 3 of dem, 2 of era5, 1 of s1" in str(report)
    spoilt = gffzarr.open(path)
    fine, clean = spoilt.cube(roi)["fine"], store.cube(roi)["fine"]
    assert int(fine.dem.count()) == int(clean.dem.count()) - 3
    assert float(fine.s1.max()) == pytest.approx(2e4, rel=1e-3)
    assert spoilt.tiles.n_radar.sum() == store.tiles.query("roi == @roi").n_radar.sum() - 1
    moments = [s.reader(roi).layers["dem"].moments[0][1:] for s in (spoilt, store)]
    np.testing.assert_allclose(*moments, rtol=1e-3)
    verdict = gffzarr.verify(path, release)
    assert verdict.ok and (verdict.impossible, verdict.impossible_held) == (counts, {})


def test_a_store_from_before_the_ranges_verifies_and_says_what_it_holds(
    release, path, roi, run, monkeypatch
):
    counts = spoil(release, roi)
    with monkeypatch.context() as patch:
        patch.setattr(schema, "RANGES", {})
        run()
    for stamps in path.rglob(".*.sources.json"):
        stamps.unlink()
    verdict = gffzarr.verify(path, release)
    assert verdict.ok and verdict.impossible_held == counts == run().impossible_held
    assert "--replace" in str(verdict)
    assert run(replace=True).impossible == counts


@pytest.mark.parametrize("zipped", [False, True])
def test_a_rerun_names_a_changed_source(release, path, roi, run, tmp_path, zipped):
    def source():
        return shutil.make_archive(tmp_path / "base", "zip", release) if zipped else release

    run(source(), scratch=tmp_path / "scratch")
    before = published(path)
    raise_dem(release, roi)
    with pytest.raises(IngestFailed, match=r"another dem\. Use `replace=True`"):
        run(source(), scratch=tmp_path / "scratch")
    assert published(path) == before


def test_a_file_that_was_only_touched_is_compared_once(release, roi, run, monkeypatch):
    compared, compare = [], reruns.compare_with_release
    monkeypatch.setattr(
        reruns, "compare_with_release", lambda *given: compared.append(given[2]) or compare(*given)
    )
    run()
    os.utime(file_of(release, roi, "dem"), (0, 0))
    assert run().skipped == run().skipped == [roi]
    assert compared == [{}, {roi: ["dem"]}, {}]


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("option", ["compact", "coastline"])
def test_a_rerun_refuses_other_options(path, roi, run, coastline, option, first):
    given = {option: coastline if option == "coastline" else True}
    once, again = (given, {}) if first else ({}, given)
    run(layers=["s1"], **once)
    before = published(path)
    with pytest.raises(RoiConflict, match=f"{roi}.*`{option}="):
        run(**again)
    assert published(path) == before
    assert run(layers=["s1"], **once).skipped == [roi]


def test_a_repair_keeps_the_distances_to_the_coast(path, roi, run, coastline):
    run(coastline=coastline)
    before = published(path)
    shutil.rmtree(path / f"rois/{roi}.zarr/coast_km/c")
    gffzarr.verify(path)
    report = run()
    assert (report.ingested, report.revised) == ([roi], [])
    assert published(path) == before
    assert run(coastline=coastline).skipped == [roi]


def before_first_commit(monkeypatch, action):
    commit = jobs._commit

    def interrupted(*arguments):
        monkeypatch.setattr(jobs, "_commit", commit)
        action()
        return commit(*arguments)

    monkeypatch.setattr(jobs, "_commit", interrupted)


@pytest.mark.parametrize("last", ["replacement", "layer"])
def test_a_layer_added_during_a_replacement_is_kept(release, path, roi, run, monkeypatch, last):
    run(layers=["dem"])
    old = mean_dem(path, roi)
    raise_dem(release, roi)
    writers = {
        "replacement": lambda: run(layers=["dem"], replace=True),
        "layer": lambda: run(layers=["hand"]),
    }
    slow = writers.pop(last)
    before_first_commit(monkeypatch, *writers.values())
    assert slow().ingested == [roi]
    assert gffzarr.open(path).roi_table.layers[roi] == "dem,hand,floodmap"
    assert mean_dem(path, roi) == pytest.approx(old + 1)
    assert gffzarr.verify(path, release).ok


@pytest.mark.parametrize("replace", [False, True])
def test_what_a_killed_ingest_read_from_older_files_is_not_taken_up(
    release, path, roi, run, monkeypatch, replace
):
    def kill():
        raise KeyboardInterrupt

    if replace:
        run()
    raise_dem(release, roi)
    before_first_commit(monkeypatch, kill)
    with pytest.raises(KeyboardInterrupt):
        run(replace=replace)
    raise_dem(release, roi)
    run(replace=replace)
    assert gffzarr.verify(path, release).ok


def test_two_ingests_share_the_default_scratch(release, path, run, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "cache_folder", lambda: tmp_path / "cache")
    archive, claim = shutil.make_archive(tmp_path / "base", "zip", release), jobs.claim

    def after_another_ingest(*arguments):
        monkeypatch.setattr(jobs, "claim", claim)
        run(archive, tmp_path / "other")
        return claim(*arguments)

    monkeypatch.setattr(jobs, "claim", after_another_ingest)
    run(archive)
    assert published(path) == published(tmp_path / "other")
