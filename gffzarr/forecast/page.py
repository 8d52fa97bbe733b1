"""`map.html`: a forecast as one web page that needs no network."""

import base64
from collections.abc import Mapping, Sequence
from importlib.resources import files
from io import BytesIO
from itertools import pairwise
from typing import Any

import jinja2
import numpy as np
import pandas as pd
import shapely
import shapely.geometry
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image, ImageColor

from gffzarr.forecast.districts import District
from gffzarr.forecast.overviews import Overviews
from gffzarr.forecast.result import Forecast
from gffzarr.forecast.series import CHANCE, CLASSES, PEAK_CHANCE, PEAK_CLASSES, Series
from gffzarr.plot import DRY
from gffzarr.schema import BACKGROUND, FLOOD, PERMANENT_WATER, SPREAD, UNLABELLED, Layer

# Each class of an image, by its label and its colour.
Legend = Mapping[str, str]

_PERMANENT = {"Permanent water": CLASSES.colours[PERMANENT_WATER]}
# The edges, in percent, between the shades of a probability and of a spread.
_CHANCE_EDGES, _SPREAD_EDGES = (10, 30, 50, 70, 90), (2, 5, 10, 20, 30)
_HEADINGS = {
    "mapped_km2": "Mapped km²",
    "flood_km2": "Flooded km²",
    "expected_flood_km2": "Expected km²",
    "exposure_expected": "Expected exposure",
}


def render_page(
    series: Series,
    overviews: Overviews,
    result: Forecast,
    districts: Sequence[District],
    table: pd.DataFrame | None,
) -> str:
    """The page, with Leaflet, the images and the table inside it."""
    ours, leaflet = files("gffzarr.forecast"), files("xstatic.pkg.leaflet") / "data"
    columns = [name for name in _HEADINGS if table is not None and name in table]
    data = {
        "bounds": overviews.grid.bounds,
        "days": [day["date"] for day in result.days],
        "totals": [[day["flood_km2"], day["expected_flood_km2"]] for day in result.days],
        "views": _views(series, overviews),
        "districts": [
            {
                "name": one.name,
                "shape": shapely.geometry.mapping(one.shape.simplify(overviews.grid.y_step / 2)),
            }
            for one in districts
        ],
        "rows": [] if table is None else _rows(table[columns], len(series.days)),
    }
    template = jinja2.Template(ours.joinpath("page.html").read_text("utf-8"), autoescape=True)
    return template.render(
        result=result,
        data=data,
        headings=[_HEADINGS[name] for name in columns],
        pixel_metres=10 * overviews.step,
        leaflet_css=leaflet.joinpath("leaflet.css").read_text("utf-8"),
        leaflet_js=leaflet.joinpath("leaflet.js").read_text("utf-8"),
        page_js=ours.joinpath("page.js").read_text("utf-8"),
    )


def _rows(values: pd.DataFrame, days: int) -> list[Any]:
    """[day, district, column], with None for what is missing."""
    numbers = values.round(3).to_numpy(object, na_value=None)
    return numbers.reshape(days, -1, values.shape[1]).tolist()


def _views(series: Series, overviews: Overviews) -> list[dict[str, Any]]:
    """What the reader can choose to see. A view has an image for each day, or one for them all."""
    days = range(len(series.days))

    def view(title: str, legend: Legend, layer: Layer, edges: Sequence[int]) -> dict[str, Any]:
        legend, images = {**legend, **_PERMANENT}, []
        for day in days if layer in series.daily else [None]:
            values = overviews[layer, day]
            shades = np.where(values == UNLABELLED, UNLABELLED, np.digitize(values, edges))
            classes = overviews[PEAK_CLASSES if day is None else CLASSES, day]
            shades[classes == PERMANENT_WATER] = len(legend) - 1
            images.append(_png(shades, legend))
        return {"title": title, "legend": list(legend.items()), "images": images}

    chances = _shades("Blues", _CHANCE_EDGES)
    flood = {"Dry": CLASSES.colours[BACKGROUND], "Flood": CLASSES.colours[FLOOD]}
    views = [
        view("Probability of flood", chances, CHANCE, _CHANCE_EDGES),
        view("Flood outlined", flood, CLASSES, [FLOOD]),
    ]
    if SPREAD in series.daily:
        spreads = _shades("Oranges", _SPREAD_EDGES)
        views.append(view("Spread of the members", spreads, SPREAD, _SPREAD_EDGES))
    if len(days) > 1:
        layer = series.first_day
        firsts = {name.capitalize(): layer.colours[code] for code, name in layer.flags.items()}
        views.append(view("Highest probability", chances, PEAK_CHANCE, _CHANCE_EDGES))
        views.append(view("First day flooded", firsts, layer, [day + 1 for day in days]))
    return views


def _shades(colormap: str, edges: Sequence[int]) -> Legend:
    between = [f"{low} to {high}%" for low, high in pairwise(edges)]
    labels = [f"Under {edges[0]}%", *between, f"{edges[-1]}% or more"]
    colours = map(to_hex, colormaps[colormap](np.linspace(0.3, 0.9, len(edges))))
    return dict(zip(labels, [DRY, *colours], strict=True))


def _png(shades: np.ndarray, legend: Legend) -> str:
    """A data URL. Shade i takes the legend's i-th colour, and 255 is clear."""
    image, buffer = Image.fromarray(shades.astype(np.uint8)), BytesIO()
    palette = [part for colour in legend.values() for part in ImageColor.getrgb(colour)]
    image.putpalette(palette + [255] * (768 - len(palette)))
    image.save(buffer, "png", transparency=UNLABELLED)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
