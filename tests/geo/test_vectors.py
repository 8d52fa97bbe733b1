import json
import zipfile

import geopandas
import numpy as np
import pytest
import shapely
from shapely import MultiPolygon, Polygon, box

from gffzarr.errors import InputError
from gffzarr.geo.antimeridian import cut_at_180
from gffzarr.geo.area import read_area, read_polygons
from gffzarr.geo.shapes import repair
from gffzarr.geo.vectors import read_vectors
from tests.support.web import web_site

LOOP = Polygon([(0, 0), (4, 0), (4, 3), (1, 3), (1, 1), (3, 1), (3, 4), (0, 4)])
RING = box(0, 0, 3, 3) - box(1, 1, 2, 2)


def saved(path, *shapes, crs=4326, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = geopandas.GeoDataFrame(
        {"Rank": np.arange(len(shapes), dtype="int32")}, geometry=list(shapes), crs=4326
    )
    table.to_crs(crs).to_file(path, **options)
    return path


def zipped(folder):
    with zipfile.ZipFile(path := folder.with_suffix(".zip"), "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    return path


@pytest.mark.parametrize(
    ("shape", "area"),
    [
        pytest.param(Polygon([(0, 0), (2, 2), (2, 0), (0, 2)]), 2, id="a bow tie"),
        pytest.param(LOOP, 15, id="an outline that circles some ground twice"),
        pytest.param(MultiPolygon([box(0, 0, 2, 2), box(1, 1, 3, 3)]), 7, id="parts that overlap"),
        pytest.param(MultiPolygon([box(0, 0, 4, 4), box(1, 1, 2, 2)]), 16, id="a part in another"),
        pytest.param(Polygon(RING.interiors[0], [RING.exterior]), 8, id="the hole comes first"),
        pytest.param(RING, 8, id="a real hole"),
    ],
)
def test_a_repair_keeps_all_the_ground_that_is_enclosed(shape, area, tmp_path):
    path = saved(tmp_path / "a.gpkg", shape)
    across = shapely.transform(shape, lambda xy: xy + np.array([178.5, 0]))
    for repaired in (repair(shape)[0], cut_at_180(across)[0], read_area(path)):
        assert repaired.is_valid and repaired.area == pytest.approx(area)


def test_a_projected_polygon_across_180_stays_small(tmp_path):
    path = saved(tmp_path / "a.gpkg", box(179.5, -17, 180.5, -16), crs=32760)
    assert read_area(path).bounds == pytest.approx((179.5, -17, 180.5, -16))
    assert shapely.area(read_polygons(path)).tolist() == pytest.approx([1])


@pytest.mark.parametrize("name", ["a.shp", "a.gpkg", "a.json", "a.gdb"])
def test_a_zip_is_searched_through_its_folders(name, tmp_path):
    saved(tmp_path / "flood/in a/földer" / name, RING, driver={"a.gdb": "OpenFileGDB"}.get(name))
    (tmp_path / "flood/__MACOSX").mkdir()
    (tmp_path / "flood/__MACOSX/._a.shp").write_text("Finder's notes")
    (tmp_path / "flood/about.json").write_text('{"made": "by a test"}')
    assert read_area(zipped(tmp_path / "flood")).area == pytest.approx(8)


def test_a_layer_is_chosen_among_those_of_a_delivery(tmp_path):
    """Invented shapes, laid out as Copernicus EMS does: a zip of products, in two formats."""
    for product, size in (("AOI01", 1), ("AOI02", 2)):
        for name, shape in (("areaOfInterestA", RING), ("observedEventA", box(0, 0, size, size))):
            for suffix in ("shp", "json"):
                saved(tmp_path / product / f"EMSR0_{product}_{name}_v1.{suffix}", shape)
        (tmp_path / "all").mkdir(exist_ok=True)
        zipped(tmp_path / product).rename(tmp_path / "all" / f"{product}.zip")
    one, both = tmp_path / "all/AOI01.zip", zipped(tmp_path / "all")
    assert read_area(one, "observedeventa").area == 1
    assert read_area(one, "areaOfInterestA").area == 8
    assert read_area(both, "AOI02_observedEventA").area == 4
    with pytest.raises(InputError, match=r"layers EMSR0_AOI01_areaOfInterestA_v1, \w+_v1\. Save"):
        read_area(one)
    with pytest.raises(InputError, match=r"AOI01/EMSR0.*AOI02/EMSR0.*more of the name"):
        read_area(both, "observedEventA")
    with pytest.raises(InputError, match="no layer named 'rivers'"):
        read_area(one, "rivers")


def test_a_whole_name_beats_a_part_of_one(tmp_path):
    path = saved(tmp_path / "a.gpkg", RING, layer="flood_old")
    assert read_vectors(path, prefer="lev12").attrs["layer"] == "flood_old"
    saved(path, box(0, 0, 1, 1), layer="flood")
    assert read_area(path, "flood").area == 1


@pytest.mark.parametrize(("crs", "east"), [(4326, -179.8), (4326, 180.2), (32760, -179.8)])
def test_bounds_reach_across_180(crs, east, tmp_path):
    places = [(179.8, -17), (east, -17), (178, -17), (179.8, -15)]
    path = saved(tmp_path / "a.gpkg", *shapely.points(places), crs=crs)
    table = read_vectors(path, columns=["rank"], bounds=(179.5, -17.5, 180.5, -16.5))
    assert table["Rank"].tolist() == [0, 1]


def test_a_signed_url_brings_a_shapefile_whole_and_is_never_shown(tmp_path):
    folder = saved(tmp_path / "flood/a.shp", RING, crs=32631).parent
    with web_site() as site:
        site.files = {file.name: file.read_bytes() for file in (*folder.iterdir(), zipped(folder))}
        site.faults = {"a.prj": [503], "a.cpg": [403]}
        for name in ("a.shp", "flood.zip"):
            assert read_area(f"{site.url}/{name}?sig=SECRET").area == pytest.approx(8)
        with pytest.raises(InputError, match=r"absent\.shp does not exist\.$"):
            read_area(f"{site.url}/absent.shp?sig=SECRET")


@pytest.mark.parametrize("name", ["a.shp", "a.gpkg", "a.gdb"])
def test_a_bucket_gives_what_the_disk_does(name, s3, tmp_path):
    path = saved(tmp_path / name, RING, crs=32631, driver={"a.gdb": "OpenFileGDB"}.get(name))
    s3.fs.put(f"{tmp_path}/", f"{s3.name}/", recursive=True)
    remote, local = read_vectors(f"{s3.url}/{name}", storage_options=s3.options), read_vectors(path)
    assert remote.equals(local) and remote.crs == local.crs
    with pytest.raises(InputError, match="does not exist"):
        read_vectors(f"{s3.url}/absent/{name}", storage_options=s3.options)


def test_a_feature_that_gdal_would_drop_is_refused(tmp_path):
    path = saved(tmp_path / "flood/a.geojson", RING, box(5, 5, 6, 6))
    document = json.loads(path.read_text())
    del document["features"][1]["type"]
    path.write_text(json.dumps(document))
    for given in (path, zipped(path.parent)):
        with pytest.raises(InputError, match="lists 2 features, but only 1"):
            read_polygons(given)


def test_a_zip_that_was_cut_short_is_refused(tmp_path):
    path = zipped(saved(tmp_path / "flood/a.shp", RING).parent)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=r"flood\.zip cannot be read"):
        read_area(path)


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("geometry", "geomtry"),
        ("Polygon", "Polygn"),
        ("coordinates", "coords"),
        ("Polygon", "MultiPolygon"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_misspelt_shape_is_refused(right, wrong, tmp_path):
    path = saved(tmp_path / "a.geojson", RING, box(5, 5, 6, 6))
    path.write_text(path.read_text().replace(f'"{right}"', f'"{wrong}"', 1))
    with pytest.raises(InputError, match="feature 1: check the spelling"):
        read_vectors(path)
