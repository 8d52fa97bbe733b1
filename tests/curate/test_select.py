import json
from datetime import datetime
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
import yaml
from typer.testing import CliRunner

import gffzarr
from benchmarks.curation import distances, invent_basins
from gffzarr.build import Recipe
from gffzarr.cli import app
from gffzarr.curate import figures, read_floods, select, split
from gffzarr.curate.outputs import Folder
from gffzarr.curate.recipe import SelectionRecipe
from gffzarr.errors import GffError, StoreError
from tests.curate.invented import plan, store_of, write_kurosiwo
from tests.support.providers import provider_site

HEADER = "id,began,ended,cause,dead,displaced,lon,lat,radius_km\n"


@pytest.fixture
def undrawn(monkeypatch):
    """Figures take most of a small selection's time."""
    monkeypatch.setattr(Folder, "write_figure", lambda *arguments: None)
    for name in ("roi_map", "distributions"):
        monkeypatch.setattr(figures, name, lambda *arguments: None)


def inputs(folder, land, events, **options):
    land.to_file(folder / "basins.gpkg")
    (folder / "events.csv").write_text(HEADER + "\n".join(events))
    recipe = {"floods": "events.csv", "basins": "basins.gpkg", **options}
    (folder / "select.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "select.yaml"


def outcomes(selection):
    table = selection.candidates
    return list(zip(table["event_id"], table["rule"].fillna("taken"), strict=True))


def test_stratifying_comes_much_closer_than_impact_alone(tmp_path, undrawn):
    rois, stratified, by_impact = distances(0, tmp_path, target_basins=200)
    assert rois > 40 and stratified < 0.1 and by_impact > 0.4


def test_all_three_sources_extend_a_store(tmp_path):
    land = invent_basins(0, 36, 40, 8, 1)
    land["NEXT_DOWN"] = np.where(land.index < 40, 0, 1)
    land.loc[30, "riv_tc_usu"], land.loc[31, "ENDO"] = 100, 1
    events = [
        "=storm,2020-09-01,2020-09-09,Typhoon,1,0,20.5,42.5,45",
        "near-store,2020-09-01,2020-09-09,rain,0,20001,3.5,36.5,40",
        "near-kurosiwo,2020-09-01,2020-09-09,rain,0,9,12.5,36.5,40",
        "coast,2020-09-01,2020-09-09,rain,0,5,38.5,36.5,40",
        "creek-and-sink,2020-09-01,2020-09-09,rain,9,0,31,36.5,40",
    ]
    lon, lat = np.arange(19.25, 22, 0.5), np.arange(41.25, 44, 0.5)
    footprint = xr.DataArray(np.ones((6, 6)), {"lat": lat, "lon": lon}, name="mask")
    footprint.to_netcdf(tmp_path / "2020_NA_ANN_footprint.nc")
    storms = "2020,NA,ANN,2020082500,2020090106\n2020,NA,LATE,2020091000,2020091200\n"
    (tmp_path / "tc.csv").write_text(f"YEAR,BASIN,STORMNAME,FIRSTTRACKDATE,LASTTRACKDATE\n{storms}")
    write_kurosiwo(tmp_path / "ks", [(0, 0)])
    before = store_of(tmp_path / "store", [plan("old", 0.5, 36.5)])
    sources = {"cyclones": "tc.csv", "kurosiwo": "ks", "store": "store"}
    recipe = inputs(tmp_path, land, events, check_scenes=False, **sources)

    result = CliRunner().invoke(app, ["select", str(recipe), str(out := tmp_path / "out")])
    assert "Took 3; skipped 2 for spacing" in result.output
    table = pd.read_csv(out / "candidates.csv", keep_default_na=False)
    assert table[["event_id", "source", "decision"]].to_numpy().tolist() == [
        ["", "kurosiwo", "taken"],
        ["near-store", "coastal", "skipped"],
        ["'=storm", "cyclone", "taken"],
        ["near-kurosiwo", "coastal", "skipped"],
        ["coast", "coastal", "taken"],
    ]
    assert table["reason"][1].endswith("from old") and table["storm"][2] == "2020_NA_ANN"
    written = Recipe.load(out / "recipes" / f"{table['roi'][2]}.yaml")
    assert written.geometry.equals(shapely.box(20, 42, 21, 43))
    assert (written.dfo_id, str(written.onset), written.labels) == ("=storm", "2020-09-01", "auto")
    assert all((out / f"figure{n}.png").read_bytes().startswith(b"\x89PNG") for n in (3, 4))
    assert gffzarr.open(tmp_path / "store").commit == before.commit


def test_a_rerun_removes_only_its_own_stale_recipes(tmp_path, undrawn):
    events = [f"{n},2020-09-01,2020-09-09,rain,{n},0,{10 * n}.5,0.5,40" for n in (1, 2)]
    recipe = inputs(tmp_path, land := invent_basins(0, 0, 24, 1, 1), events, check_scenes=False)
    select(recipe, out := tmp_path / "out")
    (out / "recipes" / "mine.yaml").write_text("")
    select(inputs(tmp_path, land, events, check_scenes=False, max_rois=1), out)
    assert sorted(file.name[:2] for file in (out / "recipes").iterdir()) == ["2-", "2-", "mi"]
    with pytest.raises(StoreError, match=r"has no selection\.json"):
        select(recipe, tmp_path)


def test_a_folder_of_the_first_release_resumes(tmp_path, undrawn):
    events = ["1,2020-09-01,2020-09-09,rain,1,0,10.5,0.5,40"]
    recipe = inputs(tmp_path, invent_basins(0, 0, 24, 1, 1), events, check_scenes=False)
    (out := tmp_path / "out" / "recipes").mkdir(parents=True)
    (out / "stale.yaml").write_text("")
    (record := out.parent / "selection.json").write_text('{"finished": true}')
    with pytest.raises(StoreError, match="not written by gffzarr"):
        select(recipe, out.parent)
    ours = {"version": 1, "recipes": ["stale"]}
    record.write_text(json.dumps({"gffzarr-selection": ours, "finished": False}))
    assert select(recipe, out.parent).summary["taken"] == 1
    assert [file.name[:2] for file in out.iterdir()] == ["1-", "1-"]
    assert json.loads(record.read_text())["finished"]


def test_radar_is_checked_once_and_a_failed_search_is_no_answer(tmp_path, undrawn):
    days = {170.5: "-24 -12 3", 179.5: "-24 -12 3", -171.5: "-12 3", -162.5: "-24 -12 20"}
    events = [f"{n},2020-09-01,2020-09-09,rain,{9 - n},0,{x},0.5,40" for n, x in enumerate(days)]
    with provider_site(tmp_path / "site") as site:
        for n, (lon, offsets) in enumerate(days.items()):
            for day in map(int, offsets.split()):
                time = datetime(2020, 9, 1, n) + pd.Timedelta(days=day)
                direction = "descending" if (n, day) == (0, 3) else "ascending"
                site.list_item(f"{n}{day}", time, direction, shapely.box(lon, -1, lon + 2, 2))
        options = {"roi_degrees": 1.5, "build": {"sources": site.sources()}}
        recipe = inputs(tmp_path, invent_basins(168, 0, 32, 1, 1), events, **options)
        site.faults["api/stac/v1/search"] = [400]
        with pytest.raises(GffError, match="HTTP 400"):
            select(recipe, tmp_path / "out")
        first = select(recipe, tmp_path / "out")
        site.log.clear()
        assert select(recipe, tmp_path / "out").candidates.equals(first.candidates) and not site.log
    assert outcomes(first) == [(0, "radar"), (1, "taken"), (2, "radar"), (3, "radar")]
    [path] = (tmp_path / "out" / "recipes").glob("*.yaml")
    assert Recipe.load(path).geometry.bounds == pytest.approx((179.5, -0.04, 180.25, 1.04))


def test_building_feeds_the_quotas_and_resumes(tmp_path, undrawn, monkeypatch):
    """The quota is two basins. The first ROI proves dry and counts half, so a third is built."""
    side, reaches = 0.018, {10.3: 0.0008, 16.3: 0.006, 22.3: 0.006, 28.3: 0.006}
    land = pd.concat(invent_basins(lon, 8.011, 1, 1, side) for lon in reaches)
    land["HYBAS_ID"] += 10 * np.arange(4)
    events = [f"{n},2020-09-01,2020-09-09,rain,{9 - n},0,{x},8.02,9" for n, x in enumerate(reaches)]
    with provider_site(tmp_path / "site") as site:
        for n, (lon, reach) in enumerate(list(reaches.items())[:3]):
            bounds = (lon, 8.01, lon + 0.02, 8.03)
            site.publish_static(bounds, 0.012, 0.012)
            for day, water in (("08-10", 0.0008), ("08-22", 0.0008), ("09-03", reach)):
                site.publish_pass(f"2020-{day}T0{n}:00", bounds, reach=water, margin=0.012)
        build = {"sources": site.sources(), "layers": ["s1", "dem"], "cache": "cache"}
        options = {"roi_degrees": 0.02, "flooded_tiles": 1, "target_basins": 2, "build": build}
        recipe = inputs(tmp_path, land, events, store="store", **options)
        real, calls = gffzarr.build.build, []

        def stopped_after_one(path, *arguments, **options):
            calls.append(path.stem[0])
            built = real(path, *arguments, **options)
            if len(calls) == 1:
                raise KeyboardInterrupt
            return built

        monkeypatch.setattr(gffzarr.build, "build", stopped_after_one)
        with pytest.raises(KeyboardInterrupt):
            select(recipe, out := tmp_path / "out", build=True)
        assert not json.loads((out / "selection.json").read_text())["finished"]
        selection = select(recipe, out, build=True)

    assert calls == ["0", "1", "2"]
    assert outcomes(selection) == [(0, "taken"), (1, "taken"), (2, "taken"), (3, "quota")]
    assert selection.candidates["flooded"][:3].tolist() == [False, True, True]
    assert selection.strata[["flooded", "unflooded", "counted"]].sum().tolist() == [2, 1, 2.5]
    rois = gffzarr.open(tmp_path / "store").roi_table
    assert rois["dfo_id"].tolist() == ["0", "1", "2"] and set(rois["origin"]) == {"built"}


def test_max_rois_holds_when_an_earlier_candidate_is_tried_again(tmp_path, undrawn):
    events = [f"{n},2020-09-01,2020-09-09,rain,{9 - n},0,{10 * n}.5,0.5,40" for n in (1, 2)]
    recipe = inputs(tmp_path, invent_basins(0, 0, 24, 1, 1), events, check_scenes=False, max_rois=1)
    second = select(recipe, tmp_path / "out").candidates["roi"][1]
    store_of(tmp_path / "store", [plan(second, 20.5, 0.5)])
    selection = select(recipe, tmp_path / "out", store=tmp_path / "store")
    assert outcomes(selection) == [(1, "limit"), (2, "taken")]


def test_failed_builds_are_reported_and_take_no_quota(tmp_path, undrawn):
    events = [f"{n},2020-09-01,2020-09-09,rain,0,0,{10 * n}.5,0.5,40" for n in (1, 2)]
    with provider_site(tmp_path / "site") as site:
        build = {"sources": site.sources(), "layers": ["s1"], "cache": "cache"}
        recipe = inputs(
            tmp_path, invent_basins(0, 0, 24, 1, 1), events, check_scenes=False, build=build
        )
        places = [str(recipe), str(tmp_path / "out"), "--store", str(tmp_path / "store")]
        result = CliRunner().invoke(app, ["select", *places, "--build"])
    assert result.exit_code == 1 and result.output.count("failed: Labels need") >= 2
    assert "0 basins count" in result.output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spacing": 3}, "Did you mean 'spacing_days'"),
        ({"causes": ["rian"]}, "Unknown cause 'rian'"),
        ({"build": {"bbox": [0, 0, 1, 1]}}, "Remove bbox"),
        ({"store": "mistyped"}, "no gffzarr store"),
        ({"basins": "plain.gpkg"}, "lacks riv_tc_usu"),
    ],
)
def test_bad_recipes_are_refused_before_anything_is_written(tmp_path, options, message):
    (land := invent_basins(0, 0, 2, 1, 1)).drop(columns="riv_tc_usu").to_file(
        tmp_path / "plain.gpkg"
    )
    recipe = inputs(tmp_path, land, ["1,2020-09-01,2020-09-09,rain,0,0,0.5,0.5,40"], **options)
    with pytest.raises(GffError, match=message):
        select(recipe, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_example_recipe_holds_the_defaults():
    recipe = SelectionRecipe.load(Path(__file__).parents[2] / "ingest" / "select.yaml")
    assert set(recipe.model_dump(exclude_defaults=True)) == {"floods", "basins"}


def test_the_real_archive_and_basins(shared, tmp_path, undrawn):
    """HydroBASINS has no ATLAS attributes, so they are invented here."""
    real = shared / "real"
    floods = read_floods(archive := real / "dfo" / "dfo_polys_20191203.shp")
    assert floods.is_valid.all() and (floods["outline"] == "repaired").sum() == 156
    assert set(floods["cause_text"][floods["cause"] == "unknown"]) == {"", "0", "see notes"}
    files = []
    for name in ("hybas_na_lev12_v1c.shp", "hybas_eu_lev06_po.geojson"):
        table = geopandas.read_file(real / "hydro" / name)
        files.append(tmp_path / f"{name}.gpkg")
        table.assign(riv_tc_usu=table["UP_AREA"], pop_ct_usu=1, clz_cl_smj=10).to_file(files[-1])
    recipe = {"floods": archive, "basins": files, "check_scenes": False, "since": "1985-01-01"}
    selection = select(recipe, tmp_path / "out")
    events = pd.read_csv(tmp_path / "out" / "events.csv")
    assert len(events) == 4825 and (events["used"] != events["reason"].notna()).all()
    assert events["used"].any() and selection.summary["taken"] >= 1

    store_of(tmp_path / "store", [plan("po", 11, 45), plan("coast", -130, 55.5)])
    gauges = real / "hydro" / "attributes_other_camels.csv"
    counts = split(tmp_path / "store", files, gauges=gauges, level=6).counts
    assert counts["ROIs"].sum() == 2 and counts.at["none", "gauges"] == 8


def test_build_sources_may_list_files(tmp_path):
    build = {"sources": {"dem": {"files": ["a.tif", "b.tif"]}}}
    recipe = {"floods": "events.csv", "basins": "basins.gpkg", "build": build}
    (tmp_path / "select.yaml").write_text(yaml.safe_dump(recipe))
    files = SelectionRecipe.load(tmp_path / "select.yaml").build["sources"]["dem"]["files"]
    assert list(files) == [tmp_path / "a.tif", tmp_path / "b.tif"]


@pytest.mark.parametrize(
    "text",
    [
        "a: &a [*a]",
        "a: " + "[" * 5000 + "]" * 5000,
        "k0: &k0 [x, x]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(9)),
    ],
    ids=["circular", "deep", "vast"],
)
def test_a_recipe_past_all_reason_is_refused_quickly(tmp_path, text):
    (tmp_path / "select.yaml").write_text(text)
    with pytest.raises(GffError, match=r"nested too deeply|over 200,000 values"):
        SelectionRecipe.load(tmp_path / "select.yaml")
