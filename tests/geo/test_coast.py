import pickle
from concurrent.futures import ThreadPoolExecutor

import fsspec
import geopandas
import numpy as np
import pytest
import shapely
from pyproj import Geod

from gffzarr.demo.sites import INTERIORS, SHORES
from gffzarr.errors import InputError
from gffzarr.geo.coast import EARTH_RADIUS_KM, Coastline

SPHERE = Geod(a=EARTH_RADIUS_KM, b=EARTH_RADIUS_KM)
DEGREE_KM = np.radians(EARTH_RADIUS_KM)


def tiles(*places, half=0.01):
    return np.array([[lon - half, lat - half, lon + half, lat + half] for lon, lat in places])


def coastline_of(path, *shapes, crs="EPSG:4326"):
    geopandas.GeoSeries(shapes, crs=crs).to_file(path)
    return Coastline(path)


@pytest.mark.parametrize(
    ("lon", "lat", "low", "high"),
    [
        pytest.param(-3.70, 40.42, 290, 315, id="Madrid"),
        pytest.param(86.67, 46.28, 2300, 2450, id="Dzungaria, nearest to the Gulf of Ob"),
        pytest.param(-87.65, 41.88, 850, 1000, id="Chicago, on a lake"),
        pytest.param(33.0, -1.0, 700, 850, id="in Lake Victoria"),
        pytest.param(-30.0, 30.0, 0, 0, id="mid-Atlantic"),
        pytest.param(180.0, 0.0, 0, 0, id="at sea on 180"),
        pytest.param(0.0, 89.9, 0, 0, id="Arctic Ocean"),
        pytest.param(180.0, 67.5, 90, 170, id="Chukotka, on the cut at 180"),
        pytest.param(0.0, -80.0, 600, 1200, id="Antarctica, on the cut at 0"),
        pytest.param(60.0, -89.9, 1100, 1400, id="the South Pole"),
    ],
)
def test_known_places(lon, lat, low, high):
    distances = Coastline().distance_km(tiles((lon, lat), (lon + 360, lat), (lon - 360, lat)))
    assert distances.dtype == np.float32
    assert low <= distances[0] <= high
    np.testing.assert_allclose(distances, distances[0], atol=1e-3)


def test_invented_sites_are_on_real_coasts_or_far_inland():
    coast = Coastline()
    assert not coast.distance_km(tiles(*(shore[:2] for shore in SHORES))).any()
    behind = tiles(*((lon + 0.1 * dx, lat + 0.1 * dy) for lon, lat, _, (dx, dy) in SHORES))
    assert (coast.distance_km(behind) > 0).all()
    assert coast.distance_km(tiles(*(place[:2] for place in INTERIORS), half=1)).min() > 100


@pytest.mark.parametrize(("lon", "lat"), [(20, 0), (180, -17), (-179.9, 80), (0, 51)])
def test_agrees_with_brute_force_on_a_jagged_island(tmp_path, lon, lat):
    random = np.random.default_rng(0)
    turn, reach = np.linspace(0, 2 * np.pi, 30, endpoint=False), random.uniform(0.1, 0.5, 30)
    island = shapely.Polygon(np.c_[lon + reach * np.cos(turn), lat + reach * np.sin(turn)])
    boxes = tiles(*random.uniform(-0.3, 0.3, (30, 2)) + np.array([lon, lat]))

    shore, expected = shapely.get_coordinates(island.segmentize(0.002)), []
    for box in shapely.box(*boxes.T):
        edge = shapely.get_coordinates(box.segmentize(0.004))
        pairs = np.broadcast_arrays(*edge.T[:, :, None], *shore.T[:, None])
        expected.append(SPHERE.inv(*pairs)[2].min() if island.contains_properly(box) else 0)
    assert 5 < np.count_nonzero(expected) < 30
    coast = coastline_of(tmp_path / "island.gpkg", island)
    np.testing.assert_allclose(coast.distance_km(boxes), expected, atol=0.06)


def test_a_distance_does_not_depend_on_the_other_tiles():
    random = np.random.default_rng(1)
    scattered = random.uniform((-180, -80), (180, 80), (20, 2))
    boxes = tiles(*scattered, *random.uniform((5, 60), (7, 62), (2000, 2)))
    coast = pickle.loads(pickle.dumps(Coastline()))
    with ThreadPoolExecutor(2) as pool:
        alone = np.concatenate(list(pool.map(coast.distance_km, boxes[:40, None])))
    np.testing.assert_array_equal(coast.distance_km(boxes)[:40], alone)
    assert coast.distance_km(np.empty((0, 4))).shape == (0,)


def test_borders_lakes_and_the_cut_at_180_are_not_coast(tmp_path):
    lake = shapely.box(177.4, -0.1, 177.6, 0.1)
    coast = coastline_of(
        tmp_path / "land.geojson",
        shapely.box(170, -1, 178, 1) - lake,
        shapely.box(177.45, -0.05, 177.55, 0.05),
        shapely.box(178, -1, 180, 1),
        shapely.box(-180, -1, -170, 1),
    )
    distances = coast.distance_km(tiles((177.5, 0), (178, 0), (180, 0), (181, 0), (180, 2)))
    np.testing.assert_allclose(distances, [0.99 * DEGREE_KM] * 4 + [0], atol=0.01)


def test_a_projected_file_may_straddle_180(tmp_path):
    centred_on_180 = "+proj=aeqd +lon_0=180 +lat_0=60 +R=6371008.8"
    island = shapely.Point(0, 0).buffer(50_000, quad_segs=64)
    coast = coastline_of(tmp_path / "island.gpkg", island, crs=centred_on_180)
    distances = coast.distance_km(tiles((180, 60), (-180, 60.2), (180, 59), (170, 60), half=0))
    np.testing.assert_allclose(distances, [50, 50 - 0.2 * DEGREE_KM, 0, 0], atol=0.01)


def test_lines_take_their_land_from_the_built_in_shoreline(tmp_path):
    coast = coastline_of(tmp_path / "line.gpkg", shapely.LineString([(-60, 0), (40, 0)]))
    distances = coast.distance_km(tiles((20, 1), (20, 0), (-20, 1)))
    np.testing.assert_allclose(distances, [0.99 * DEGREE_KM, 0, 0], atol=0.01)


def test_a_remote_shapefile_comes_with_its_sidecars(tmp_path):
    local = coastline_of(tmp_path / "land.shp", shapely.box(0, 0, 2, 2))
    fsspec.filesystem("memory").put(f"{tmp_path}/", f"/{tmp_path.name}/", recursive=True)
    remote = Coastline(f"memory://{tmp_path.name}/land.shp")
    assert remote.name == local.name == "land.shp"
    assert remote.distance_km(tiles((0.5, 1)))[0] == pytest.approx(0.49 * DEGREE_KM, abs=0.05)


def test_natural_earth_roughly_agrees_and_pickles_small(shared):
    coast = Coastline(shared / "real/coast/ne_50m_coastline.json")
    boxes = tiles((-3.7, 40.4), (134, -24), (-30, 30), (180, 67.5))
    np.testing.assert_allclose(coast.distance_km(boxes), Coastline().distance_km(boxes), atol=15)
    assert len(pickle.dumps(coast)) < 1000


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_an_unusable_file_is_refused_at_once(tmp_path):
    (tmp_path / "text.gpkg").write_text("not a map")
    with pytest.raises(InputError, match=r"text\.gpkg cannot be read"):
        Coastline(tmp_path / "text.gpkg")
    with pytest.raises(InputError, match="does not exist"):
        Coastline(tmp_path / "absent.gpkg")
    with pytest.raises(InputError, match="no lines or polygons"):
        coastline_of(tmp_path / "points.gpkg", shapely.Point(0, 0))
    with pytest.raises(InputError, match="has no CRS"):
        coastline_of(tmp_path / "bare.shp", shapely.box(0, 0, 1, 1), crs=None)
    with pytest.raises(InputError, match="claims to be in degrees"):
        coastline_of(tmp_path / "metres.gpkg", shapely.box(0, 0, 1e6, 1e6))
