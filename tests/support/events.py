"""Fixtures of an invented flood, published on an imitation of the providers."""

import pytest

from tests.support.providers import provider_site

# Two tiles by two, on land in Hungary.
BBOX = (19.31, 47.21, 19.345, 47.245)


@pytest.fixture
def site(tmp_path):
    """With nothing published."""
    with provider_site(tmp_path / "site") as site:
        yield site


@pytest.fixture(scope="session")
def _event_site(tmp_path_factory):
    with provider_site(tmp_path_factory.mktemp("site")) as site:
        site.publish_static(BBOX, margin=0.01, dem_margin=0.06)
        for day, reach in (("07-24", 8e-4), ("08-05", 8e-4), ("08-17", 0.005), ("08-29", 0.002)):
            site.publish_pass(f"2022-{day}T16:30", BBOX, reach=reach, margin=0.01)
        yield site


@pytest.fixture
def event(_event_site):
    """Two passes before a flood that begins on 2022-08-10, and two during it."""
    _event_site.faults.clear()
    _event_site.log.clear()
    return _event_site


@pytest.fixture
def recipe(event, tmp_path):
    return {
        "id": "event",
        "bbox": BBOX,
        "date": "2022-08-17",
        "onset": "2022-08-10",
        "layers": ["s1", "dem", "hand", "worldcover"],
        "sources": event.sources(),
        "cache": tmp_path / "cache",
        "invented": True,
    }
