import io
from tempfile import TemporaryDirectory

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app
from gffzarr.curate import audit, split
from gffzarr.curate.balance import deal
from gffzarr.curate.basins import read_basins
from gffzarr.errors import InputError
from gffzarr.grid import wrap_longitude
from gffzarr.store import Membership, index
from tests.curate.invented import TILE_DEGREES, level_4, plan, store_of

# Five columns and three rows of 4°, with 180° between the third column and the fourth.
WORLD = level_4(168, 0, 5, 3, 4)


@pytest.fixture(scope="module")
def basins(tmp_path_factory):
    WORLD.to_file(path := tmp_path_factory.mktemp("basins") / "level4.gpkg")
    return path


@pytest.fixture
def release_files(tmp_path):
    """The release's files, with a partition for each column of basins."""
    files = {"caravan_partition_4.txt": b"listed\n"}
    for number in range(5):
        WORLD[number::5].to_file(path := tmp_path / f"partition_{number}.gpkg")
        files[path.name] = path.read_bytes()
    return files


def released(path, extra=(), files=None, options=None):
    plans = [plan(f"r{n}", 170 + 4 * n, 2, origin="release") for n in range(5)]
    return store_of(path, [*plans, *extra], {f"r{n}": n for n in range(5)}, files, options)


def kept(store, name):
    return io.BytesIO(store.storage.read(store.commit.files[name]))


@settings(max_examples=8)
@given(st.integers(0, 10_000))
def test_no_basin_is_in_two_partitions_and_a_drawing_leaks_nothing(basins, seed):
    places = np.random.default_rng(seed).uniform((168, 0.1, 0), (187.9, 12, 90), (7, 3))
    plans = [plan(f"n{n}", lon, lat, int(day)) for n, (lon, lat, day) in enumerate(places)]
    with TemporaryDirectory() as folder:
        store_of(folder, [*plans, plan("seam", 179.99, 6, tiles=2)])
        split(folder, basins, seed=seed)
        store = gffzarr.open(folder)
        drawn = geopandas.read_parquet(kept(store, "drawn_basins.parquet"))
        assert sorted(drawn["hybas_id"]) == WORLD["HYBAS_ID"].tolist()
        assert set(drawn["partition"]) == set(range(5))
        for row in store.roi_table.itertuples():
            middle = wrap_longitude((row.west + row.east) / 2), (row.south + row.north) / 2
            assert drawn["partition"][drawn.contains(shapely.Point(middle))].item() == row.partition
        assert audit(folder) == []


def test_dealing_is_balanced_and_seeded():
    random = np.random.default_rng(0)
    zones, rois = np.eye(18)[random.integers(0, 18, 400)], random.poisson(0.5, (400, 1))
    partition = deal([zones, rois], seed=1)
    totals = np.stack([np.hstack([zones, rois])[partition == p].sum(axis=0) for p in range(5)])
    assert np.ptp(totals, axis=0).max() <= 2
    assert (partition == deal([zones, rois], seed=1)).all()
    assert (partition != deal([zones, rois], seed=2)).any()


def test_new_rois_and_gauges_join_by_the_releases_basins(tmp_path, release_files, s3):
    across = plan("across", 180 - 1.2 * TILE_DEGREES, 9, tiles=3)
    extra = [across, plan("offshore", 169, -0.1, 99), plan("unlisted", 170, 9, origin="release")]
    before = released(s3.url, extra, release_files, s3.options)
    caravan = tmp_path / "caravan" / "attributes" / "x"
    caravan.mkdir(parents=True)
    rows = "gauge_id,gauge_lat,gauge_lon\nlisted,1,169\n=new,1,173\nfar,50,0\n"
    (caravan / "attributes_other_x.csv").write_text(rows)
    done = split(s3.url, gauges=tmp_path / "caravan", storage_options=s3.options)
    assert done.assigned == {"across": 3, "offshore": 0} and not done.drawn
    after = gffzarr.open(s3.url, s3.options)
    assert after.partitions.to_dict() == before.partitions.to_dict() | done.assigned
    assert after.split_rois(3, "test").tolist() == ["r3"]
    assert after.split_rois(3, "test", include_built=True).tolist() == ["across", "r3"]
    gauges = pd.read_csv(kept(after, "gauge_partitions.csv")).to_numpy().tolist()
    assert gauges == [["'=new", 1], ["far", -1], ["listed", 4]]
    assert split(s3.url, storage_options=s3.options).assigned == {}
    assert gffzarr.open(s3.url, s3.options).commit == after.commit


def test_without_basin_files_only_a_seen_basin_is_joined(tmp_path, basins):
    released(tmp_path, [plan("seen", 175, 3.9, 99)])
    assert split(tmp_path, basins).assigned == {"seen": 1}
    before = store_of(tmp_path, [plan("unseen", 175, 9)])
    with pytest.raises(InputError, match=r"unseen \(basin 1040000120\).*redraw=True"):
        split(tmp_path, basins)
    assert gffzarr.open(tmp_path).commit == before.commit


def test_a_redrawing_outranks_the_releases_files(tmp_path, basins, release_files):
    released(path := tmp_path / "store", files=release_files)
    store_of(path, [], {"absent": 2})
    drawn = split(path, basins, redraw=True, seed=3).assigned
    assert sorted(drawn.values()) == [0, 1, 2, 3, 4] != list(drawn.values())
    assert gffzarr.open(path).partitions["absent"] == -1
    store_of(path, [plan(f"n{n}", 170 + 4 * n, 3.9, 99) for n in range(5)])
    assert list(split(path).assigned.values()) == list(drawn.values())
    store_of(path, [plan("late", 170, 3, origin="release")], {"late": (drawn["r0"] + 1) % 5})
    with pytest.raises(InputError, match="partitions of late are not those drawn"):
        split(path)


def test_extras_get_no_partition_and_need_no_basin(tmp_path, basins):
    store = released(tmp_path, [plan("extra", 10, 50, origin="release")])
    index.commit(store.storage, membership=Membership(extras=frozenset(["extra"])))
    assert "extra" not in split(tmp_path, basins, redraw=True).assigned
    assert split(tmp_path).assigned == {}
    assert gffzarr.open(tmp_path).roi_table.partition["extra"] == -1


def test_too_few_basins_or_the_wrong_ones_are_refused(tmp_path):
    store_of(path := tmp_path / "store", [plan("a", 170, 2)])
    WORLD[:4].to_file(tmp_path / "few.gpkg")
    WORLD[5:].to_file(tmp_path / "elsewhere.gpkg")
    with pytest.raises(InputError, match="there are 4"):
        split(path, tmp_path / "few.gpkg")
    with pytest.raises(InputError, match="No basin lies under a"):
        split(path, tmp_path / "elsewhere.gpkg")


def test_the_audit_finds_each_kind_of_leak_and_changes_nothing(tmp_path, basins):
    pairs = {
        "basin": [(168.1, 0.1, 0), (171.9, 3.9, 0)],
        "context": [(179.3, 10, 0), (180.8, 11.5, 19)],
        "days": [(171.5, 10, 0), (172.5, 10, 20)],
        "far": [(183.2, 2, 0), (184.9, 2, 0)],
        "overlap": [(179.98, 6, 0), (179.995, 6, 400)],
    }
    plans = [plan(f"{k}{n}", *place) for k, pair in pairs.items() for n, place in enumerate(pair)]
    before = store_of(tmp_path, plans, {p.roi.id: int(p.roi.id[-1]) for p in plans})
    found = sorted(leak[:3] for leak in audit(tmp_path, basins))
    assert found == [(kind, f"{kind}0", f"{kind}1") for kind in ("basin", "context", "overlap")]
    result = CliRunner().invoke(app, ["split", str(tmp_path), "--basins", str(basins), "--audit"])
    assert result.exit_code == 1 and "3 leaks" in result.output
    assert gffzarr.open(tmp_path).commit == before.commit


def test_a_finer_level_parts_rois_that_record_one_level_4_basin(tmp_path):
    WORLD.assign(HYBAS_ID=WORLD["HYBAS_ID"] + 2 * 10**7).to_file(tmp_path / "level6.gpkg")
    plans = [plan(f"n{n}", 170 + 4 * n, 2, basin=1040000010) for n in range(5)]
    store_of(tmp_path / "store", plans)
    drawn = split(tmp_path / "store", tmp_path / "level6.gpkg", level=6)
    assert sorted(drawn.assigned.values()) == [0, 1, 2, 3, 4]
    assert audit(tmp_path / "store") == []


def test_basins_given_twice_count_once(basins, tmp_path):
    WORLD.to_crs(3857).to_file(tmp_path / "again.gpkg")
    once, twice = read_basins(basins, 4), read_basins([basins, tmp_path / "again.gpkg"], 4)
    np.testing.assert_allclose(twice.areas, once.areas)
