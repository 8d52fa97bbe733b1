import numpy as np
import pytest
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from benchmarks import curation
from gffzarr.curate.basins import Basins, read_basins
from gffzarr.curate.cyclones import read_footprint
from gffzarr.errors import InputError
from gffzarr.geo.antimeridian import bounds_of, cut_at_180, cut_box, gap_degrees, grown
from gffzarr.geo.coast import unit_vectors
from gffzarr.geo.shapes import circle

boxes = st.builds(
    lambda lon, lat, half: grown((lon, lat, lon, lat), half),
    st.floats(165, 195),
    st.floats(-80, 80),
    st.floats(0.1, 3),
)


@given(boxes, boxes)
def test_the_gap_between_boxes_is_the_least_between_their_points(first, second):
    def points(box):
        lon, lat = np.meshgrid(np.linspace(box[0], box[2], 25), np.linspace(box[1], box[3], 25))
        return unit_vectors(lon.ravel(), lat.ravel())

    sampled = np.degrees(np.arccos(min((points(first).T @ points(second)).max(), 1)))
    assert -1e-5 <= sampled - gap_degrees(first, np.array([second]))[0] < 0.2


@given(boxes)
def test_a_box_survives_being_cut_at_180(box):
    shape = cut_box(box)
    assert bounds_of(shape) == pytest.approx(box)
    assert shape.area == pytest.approx((box[2] - box[0]) * (box[3] - box[1]))


@given(st.integers(0, 1000))
def test_crossing_equals_trying_every_pair(seed):
    basins = Basins(curation.invent_basins(176, 0, 16, 8, 0.5).rename(columns=str.lower))
    places = np.random.default_rng(seed).uniform((176, 0, 10), (184, 4, 200), (4, 3))
    events = cut_at_180([circle(*place) for place in places])
    found = np.full((len(events), len(basins)), np.nan)
    pairs = basins.cross(events)
    found[pairs["event"], pairs["basin"]] = pairs["share"]
    common = shapely.intersection(events[:, None], basins.shapes)
    expected = np.where(shapely.is_empty(common), np.nan, shapely.area(common) / basins.areas)
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_finer_basins_merge_into_their_parents(tmp_path):
    curation.invent_basins(0, 0, 16, 8, 0.5).to_file(tmp_path / "b.gpkg")
    merged = read_basins(tmp_path / "b.gpkg", 4).at_level(4)
    assert merged.ids.tolist() == [1040000010, 1040000090]
    assert shapely.bounds(merged.shapes).tolist() == [[0, 0, 4, 4], [4, 0, 8, 4]]
    with pytest.raises(InputError, match="of level 8"):
        read_basins(tmp_path / "b.gpkg", 12).at_level(12)


def test_an_area_keeps_to_its_level_4_basin_and_the_sea_just_off_it():
    basins = Basins(curation.invent_basins(0, 0, 16, 8, 0.5).rename(columns=str.lower))
    area = basins.confine(shapely.box(3.5, -0.5, 4.5, 0.5), 1040000010)
    assert area.contains(shapely.MultiPoint([(3.9, 0.4), (3.9, -0.03)]))
    assert not area.intersects(shapely.MultiPoint([(4.01, 0.4), (3.9, -0.05)]))


def test_a_footprint_is_its_cells_whatever_the_axes(tmp_path):
    lon, lat = np.arange(0.5, 360), np.arange(9.5, 0, -1)
    mask = (np.abs(lon - 180) < 2)[:, None] & (lat > 7)
    coordinates = {"longitude": lon, "latitude": lat}
    xr.DataArray(np.where(mask, 1, np.nan), coordinates, name="m").to_netcdf(tmp_path / "f.nc")
    assert bounds_of(read_footprint(tmp_path / "f.nc")) == (178, 7, 182, 10)


def test_the_benchmark_runs(capsys):
    curation.main(["--basins", "300", "--events", "12", "--seeds", "0"])
    assert "300 basins × 12 events" in capsys.readouterr().out
