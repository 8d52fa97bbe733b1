"""An invented flood as local files, and one forecast of three days from them."""

from datetime import timedelta

import geopandas
import pytest
import shapely

import gffzarr
from gffzarr.demo.event import invent_event
from gffzarr.forecast import forecast


@pytest.fixture(scope="session")
def weather_run(store, tiny, tmp_path_factory):
    """A tiny U-TAE that reads every default input."""
    settings = tiny | {"issue_days_before": 0, "epochs": 4, "learning_rate": 0.02}
    return gffzarr.train(store, tmp_path_factory.mktemp("run"), settings)


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    """The keywords of a forecast of one day, on two tiles by two."""
    request = invent_event(tmp_path_factory.mktemp("event"), tiles_a_side=2).request
    return {key: request[key] for key in ("bbox", "issued", "date", "sources", "offline")}


@pytest.fixture(scope="session")
def names():
    return ['=HYPERLINK("x")', "<img src=x onerror=\"document.title='run'\"></script>", "Kőrös"]


@pytest.fixture(scope="session")
def days(weather_run, local, names, tmp_path_factory):
    """The folder and the result. The districts are two halves, and one that holds them both."""
    folder, (west, south, east, north) = tmp_path_factory.mktemp("days"), local["bbox"]
    middle = (west + east) / 2
    edges = (west - 1, middle), (middle, east + 1), (west - 1, east + 1)
    shapes = [shapely.box(left, south - 1, right, north + 1) for left, right in edges]
    frame = geopandas.GeoDataFrame({"NAME": names, "code": "x"}, geometry=shapes, crs=4326)
    frame.to_crs(3857).to_file(folder / "districts.gpkg")
    result = forecast(
        weather_run,
        folder / "out",
        until=local["date"] + timedelta(2),
        rain_factor=[0.5, 3],
        threshold=0.9,
        districts=folder / "districts.gpkg",
        exposure=local["sources"].with_name("homes.geojson"),
        **local,
    )
    return folder / "out", result
