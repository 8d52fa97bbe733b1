import numpy as np
import pytest
from typer.testing import CliRunner

import gffzarr
from gffzarr.cli import app
from gffzarr.curate import import_kurosiwo
from gffzarr.errors import InputError
from tests.curate.invented import level_4, plan, store_of, write_kurosiwo
from tests.support.providers import elevation, provider_site

ROI = "1111002-1-2020-10-14"
# The tiles' north-west corner.
LON, LAT = 8.98315, 40.91627


def test_tiles_arrive_as_they_are_and_join_no_fold(tmp_path, store_copy):
    truth = write_kurosiwo(tmp_path / "ks", [(0, 1), (1, 0), (9, 9)])
    unlabelled = write_kurosiwo(tmp_path / "ks", [(0, 0)], aoiid=0)
    next((tmp_path / "ks").glob("*/00/*/MK0_MLU*")).unlink()
    before = gffzarr.open(store_copy)
    result = CliRunner().invoke(app, ["import-kurosiwo", str(tmp_path / "ks"), str(store_copy)])
    assert unlabelled and "Wrote 1 ROIs" in result.output
    store = gffzarr.open(store_copy)
    about = store.roi_table.loc[ROI, ["origin", "label_source", "crs", "lead_days", "tiles"]]
    assert about.tolist() == ["built", "kurosiwo", "EPSG:3857", 156, 3]
    assert store.statistics(0).equals(before.statistics(0))
    fine = store.cube(ROI)["fine"].to_dataset()
    for (row, column), (labels, radar) in truth.items():
        x, y = 1e6 + 2240 * column, 5e6 - 2240 * row
        tile = fine.sel(x=slice(x, x + 2240), y=slice(y, y - 2240))
        np.testing.assert_array_equal(tile["floodmap"], np.where(labels == 3, 255, labels))
        np.testing.assert_array_equal(tile["s1"], np.where(radar == 0, np.nan, radar))
    assert import_kurosiwo(tmp_path / "ks", store_copy).held == [ROI]


def test_other_layers_are_added_from_the_public_sources(tmp_path):
    write_kurosiwo(tmp_path / "ks", [(0, 0)])
    import_kurosiwo(tmp_path / "ks", tmp_path / "store")
    with provider_site(tmp_path / "site") as site:
        site.publish_dem((LON, LAT - 0.02, LON + 0.025, LAT))
        build = {"layers": ["dem"], "sources": site.sources(), "cache": tmp_path / "cache"}
        assert import_kurosiwo(tmp_path / "ks", tmp_path / "store", build=build).written == [ROI]
    dem = gffzarr.open(tmp_path / "store").cube(ROI)["fine"]["dem"]
    lon, lat = np.degrees(dem.x / 6378137), np.degrees(np.arctan(np.sinh(dem.y / 6378137)))
    assert np.abs(dem - elevation(lon, lat)).max(skipna=False) < 0.3


def test_tiles_outside_the_main_basin_are_dropped(tmp_path):
    write_kurosiwo(tmp_path / "ks", [(0, 0), (0, 1), (0, 2)])
    level_4(LON + 0.021 - 1, 40, 2, 1, 1).to_file(tmp_path / "basins.gpkg")
    import_kurosiwo(tmp_path / "ks", tmp_path / "store", basins=tmp_path / "basins.gpkg")
    about = gffzarr.open(tmp_path / "store").roi_table.loc[ROI]
    assert (about["tiles"], about["basin"]) == (2, 1040000020) and about["west"] > LON + 0.02


def test_the_releases_own_copy_is_left_alone(tmp_path):
    write_kurosiwo(tmp_path / "ks", [(0, 0)])
    before = store_of(tmp_path / "store", [plan(ROI, LON, LAT, origin="release")])
    assert import_kurosiwo(tmp_path / "ks", tmp_path / "store", replace=True).held == [ROI]
    assert gffzarr.open(tmp_path / "store").commit == before.commit


def test_damage_is_named_and_spares_the_other_rois(tmp_path):
    write_kurosiwo(folder := tmp_path / "ks", [(0, 0)])
    write_kurosiwo(folder, [(0, 0)], aoiid=2)
    (radar := next(folder.glob("*/02/*/SL1_IVH*"))).write_bytes(b"cut")
    report = import_kurosiwo(folder, tmp_path / "store")
    assert report.written == [ROI] and radar.name in report.failed["1111002-2-2020-10-14"]
    next(folder.glob("*/02/*/info.json")).write_text("{}")
    with pytest.raises(InputError, match=r"info\.json: it lacks 'geom'"):
        import_kurosiwo(folder, tmp_path / "store")
    with pytest.raises(InputError, match="holds no Kuro Siwo tile"):
        import_kurosiwo(tmp_path / "store", tmp_path / "other")


@pytest.mark.parametrize("replace", [False, True])
def test_a_recipe_and_an_import_never_overwrite_each_other(tmp_path, replace):
    write_kurosiwo(tmp_path / "ks", [(0, 0)])
    import_kurosiwo(tmp_path / "ks", tmp_path / "imported")
    before = gffzarr.open(tmp_path / "imported").commit
    recipe = {"id": ROI, "bbox": [LON, LAT - 0.01, LON + 0.01, LAT], "date": "2020-10-14"}
    with provider_site(tmp_path / "site") as site, pytest.raises(InputError, match="Kuro Siwo"):
        recipe |= {"layers": ["dem"], "sources": site.sources(), "cache": tmp_path / "cache"}
        gffzarr.build.build(recipe, tmp_path / "imported", replace=replace)
    assert gffzarr.open(tmp_path / "imported").commit == before
    before = store_of(tmp_path / "built", [plan(ROI, LON, LAT)]).commit
    report = import_kurosiwo(tmp_path / "ks", tmp_path / "built", replace=replace)
    assert "built from a recipe" in report.failed[ROI]
    assert gffzarr.open(tmp_path / "built").commit == before
