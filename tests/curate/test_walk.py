"""Properties of the walk, on land that spans 180°."""

from itertools import combinations

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.curation import invent_basins
from gffzarr.curate import candidates
from gffzarr.curate.basins import Basins
from gffzarr.curate.recipe import SelectionRecipe
from gffzarr.curate.strata import Quotas, Spacing
from gffzarr.curate.walk import Site, Skip, Walk
from gffzarr.geo.antimeridian import cut_at_180
from gffzarr.geo.coast import unit_vectors
from gffzarr.geo.shapes import circle

DAY = pd.Timestamp("2020-01-01")
LAND = invent_basins(168, 40, 48, 32, 0.5).rename(columns=str.lower)
seeds = st.integers(0, 10_000)


def begin(seed, **options):
    random = np.random.default_rng(seed)
    basins = Basins(LAND.assign(clz_cl_smj=random.integers(1, 5, 4).repeat(len(LAND) // 4)))
    places = random.uniform((168, 40, 30), (192, 56, 60), (30, 3))
    events = geopandas.GeoDataFrame(
        {"id": range(30), "began": DAY, "ended": DAY, "dead": random.integers(0, 99, 30)},
        geometry=cut_at_180([circle(*place) for place in places]),
    ).assign(displaced=0)
    recipe = SelectionRecipe(floods="f", basins="b", **options)
    crossing = basins.cross(events.geometry.to_numpy())
    listed = candidates.find(recipe, events, basins, crossing)
    return Walk(recipe, Quotas(basins, crossing, recipe.target_basins)), listed


def take(walk, listed):
    for candidate in listed.itertuples():
        if candidate.roi not in walk.placed and not isinstance(
            area := walk.judge(candidate, 0), Skip
        ):
            site = Site(area, DAY, DAY, candidate.event_id % 2 == 0)
            yield candidate.roi, site
            walk.place(candidate.roi, site)


@settings(max_examples=15)
@given(seeds)
def test_no_two_rois_come_within_five_degrees(seed):
    outlines = [
        unit_vectors(*shapely.get_coordinates(shapely.segmentize(site.shape, 0.05)).T)
        for _, site in take(*begin(seed))
    ]
    assert len(outlines) > 1
    for first, second in combinations(outlines, 2):
        assert np.degrees(np.arccos((first.T @ second).max())) >= 5


@settings(max_examples=15)
@given(seeds, st.integers(5, 30))
def test_no_roi_is_taken_mostly_in_full_zones(seed, target):
    walk, listed = begin(seed, spacing_degrees=0.1, target_basins=target)
    zone, counted = walk.basins.table["zone"].to_numpy(), np.zeros(19)
    expected = walk.quotas.table().set_index("climate_zone")["expected"]
    expected = expected.reindex(range(19), fill_value=0).to_numpy()
    assert expected.sum() == pytest.approx(target, abs=0.05)
    for _, site in take(walk, listed):
        areas = shapely.area(shapely.intersection(walk.basins.shapes, site.shape))
        assert areas[(counted >= expected + 0.005)[zone]].sum() <= areas.sum() / 2 + 1e-9
        np.add.at(counted, zone[areas > 0.3 * 0.25], 1 if site.flooded else 0.5)
    assert walk.quotas.counted.sum() == counted.sum() > 0


@settings(max_examples=10)
@given(seeds, st.integers(0, 6))
def test_starting_from_a_stopped_run_gives_the_same_rois(seed, stop):
    options = {"spacing_degrees": 2, "target_basins": 25}
    whole = list(take(*begin(seed, **options)))
    walk, listed = begin(seed, **options)
    for roi, site in whole[:stop]:
        walk.place(roi, site)
    assert [roi for roi, _ in take(walk, listed)] == [roi for roi, _ in whole[stop:]]


def test_rois_far_apart_in_time_need_only_not_overlap():
    spacing, later = Spacing(3.5, 20), DAY + pd.Timedelta(days=21)
    spacing.add("old", (179, 0, 180.5, 1), DAY, DAY)
    assert spacing.too_near((-178, 0, -177, 1), DAY, DAY) == ("old", pytest.approx(1.5, abs=0.01))
    assert spacing.too_near((-178, 0, -177, 1), later, later) is None
    assert spacing.too_near((-179.8, 0, -179, 1), later, later)[0] == "old"
