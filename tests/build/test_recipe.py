from datetime import date
from pathlib import Path

import pytest

from gffzarr.build import Recipe
from gffzarr.build.needs import fingerprint
from gffzarr.errors import InputError

BASE = "bbox: [19.3, 47.2, 19.4, 47.3]\ndate: 2022-08-17\n"


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "recipe.yaml").write_bytes(text.encode(encoding))
    return Recipe.load(tmp_path / "recipe.yaml")


@pytest.mark.parametrize(
    "text, encoding",
    [
        (BASE.replace("\n", "\r\n"), "utf-8-sig"),
        (BASE, "utf-16"),
        ("bbox: 19.3, 47.2,19.4, 47.3\ndate: 2022/8/17\nlabels:\nsources:\n  dem:\n", "ascii"),
        (BASE.replace("2022-08-17", "20220817"), "ascii"),
        (BASE.replace("2022-08-17", "'2022-08-17T10:00:00Z'"), "ascii"),
    ],
)
def test_other_spellings_are_the_same_recipe(tmp_path, text, encoding):
    recipe = load(tmp_path, text, encoding)
    assert recipe == Recipe(bbox=(19.3, 47.2, 19.4, 47.3), date=date(2022, 8, 17))
    assert recipe.roi_id == "47.250N-19.350E-2022-08-17"


def test_text_stays_text_and_paths_follow_the_file(tmp_path):
    extra = "id: 0123\nsite: no\nonset: 2022-08-10\nlabels: {raster: a.tif, classes: {1: flood}}\n"
    recipe = load(tmp_path, f"{BASE}{extra}sources: {{dem: {{files: dem}}}}")
    assert (recipe.id, recipe.site, recipe.labels.classes) == ("0123", "no", {1: "flood"})
    assert (recipe.labels.raster, *recipe.sources.dem.files) == (
        tmp_path / "a.tif",
        tmp_path / "dem",
    )
    assert load(tmp_path, recipe.to_yaml()) == recipe


@pytest.mark.parametrize(
    "text, message",
    [
        (BASE.replace("2022-08-17", "01/02/2022"), "date: write a day as year-month-day"),
        (BASE.replace(".", ","), "four numbers"),
        (BASE.replace("19.4", "19.2"), "limit is 400 km"),
        (BASE.replace("47.3", "52"), "limit is 400 km"),
        (BASE.replace("47.", "87."), "80° of latitude"),
        (BASE.replace("47.3", "47.1"), "encloses nothing"),
        (BASE.replace("19.3", "nan"), "finite"),
        (f"{BASE}date: 2022-08-18", "line 3 repeats `date`"),
        (f"{BASE}onset: 2020-01-01", "0 to 366 days"),
        (f"{BASE}days: 1000", "366"),
        (f"{BASE}labels: auto", "need `onset`"),
        (f"{BASE}labels: {{rastr: a.tif}}", "Did you mean 'raster'"),
        (f"{BASE}lables: auto", "Did you mean 'labels'"),
        (f"{BASE}layers: [s2]", "Unknown layer"),
        (f"{BASE}layers: []", "nothing to build"),
        (f"{BASE}id: ../up", "cannot name an ROI"),
        (f"{BASE}sources: {{dem: {{ulr: x}}}}", "sources.dem.ulr: there is no such key"),
        (
            f"{BASE}sources: {{dem: {{url: 'http://127.0.0.1/?sig=SECRET'}}}}",
            "no password or query",
        ),
        (f"{BASE}sources: {{s1: {{files: a.tif}}}}", "`date` and `convention`"),
        (f"{BASE}sources: {{s1: {{files: a, date: 2022-08-17, convention: sigma0}}}}", "not from"),
        (f"{BASE}\tid: a", "line 3"),
        ("", "lines of `key: value`"),
    ],
)
def test_a_bad_recipe_is_refused_in_one_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message) as caught:
        load(tmp_path, text)
    assert "\n" not in str(caught.value) and "SECRET" not in str(caught.value)


def test_a_shapefiles_table_is_part_of_what_a_layer_was_made_from(tmp_path):
    digests = set()
    for table in ("old", "new"):
        (tmp_path / "basins.shp").write_text("shapes")
        (tmp_path / "basins.dbf").write_text(table)
        recipe = load(tmp_path, f"{BASE}sources: {{hydroatlas: {{files: basins.shp}}}}")
        digests.add(fingerprint(recipe, "hydroatlas", {}))
    assert len(digests) == 2


def test_the_recipe_that_users_copy_loads():
    assert Recipe.load(Path(__file__).parents[2] / "ingest/new-event.yaml").labels == "auto"


def test_a_recipe_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    load(tmp_path, BASE + "cache: kept\n")
    assert Recipe.load("~/recipe.yaml").cache == tmp_path / "kept"
