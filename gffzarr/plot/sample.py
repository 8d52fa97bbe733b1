"""One tile with its context, as in Figure 1 of the paper."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gffzarr.errors import InputError, checks_keywords
from gffzarr.io import Location
from gffzarr.plot import style
from gffzarr.plot.maps import decibels, label_degrees, title_of
from gffzarr.schema import BACKGROUND, HISTORY_DAYS, TILE, UNLABELLED, SampleSpec
from gffzarr.store import CubeReader, Snapshot


class _Weather(NamedTuple):
    layer: str
    band: str
    title: str
    unit: str
    colours: str
    over_days: Callable[[np.ndarray], np.ndarray]


_WEATHER = (
    _Weather(
        "era5", "total_precipitation", "Rain, total", "mm", "Blues", lambda v: 1000 * v.sum(axis=0)
    ),
    _Weather(
        "era5",
        "mean_sea_level_pressure",
        "Sea-level pressure, lowest",
        "hPa",
        "viridis",
        lambda v: v.min(axis=0) / 100,
    ),
    _Weather(
        "era5_land",
        "volumetric_soil_water_layer_1",
        "Soil water, mean",
        "m³/m³",
        "cividis_r",
        lambda v: v.mean(axis=0),
    ),
)


@checks_keywords
def tile(store: Location | Snapshot, roi: str, tile: int | None = None) -> Figure:
    """Draw one tile: the 20 days of weather before the event, the terrain, radar and labels.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    roi : str
        The ROI's id.
    tile : int, optional
        The tile's number within the ROI. By default, the most flooded tile.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, to show or to save with `savefig`.

    Examples
    --------
    >>> gffzarr.plot.tile(store, roi).savefig("tile.png")
    """
    store = Snapshot.open(store)
    cube, tiles = store.reader(roi), store.tiles[store.tiles["roi"] == roi]
    if tile is not None and tile not in range(len(tiles)):
        raise InputError(f"ROI {roi} has tiles 0 to {len(tiles) - 1}, not {tile}.")
    chosen = tiles.iloc[tiles["n_flooded"].argmax() if tile is None else tile]
    figure = style.Picture((12, 6.8), layout="compressed")
    coarse, fine = figure.subplots(2, 3)
    for axes, weather in zip(coarse, _WEATHER, strict=True):
        axes.set_title(weather.title)
        if _holds(axes, cube, weather.layer):
            _draw_weather(axes, cube, weather, chosen["lon"], chosen["lat"])

    def read(name: str) -> np.ndarray:
        return cube.read_tiles(name, [(chosen["row"], chosen["col"])])[0, 0]

    pixels = (0, TILE, TILE, 0)
    titles = {
        "dem": "Elevation",
        "hand": "Height above drainage",
        "s1": "Radar before (VV), labels",
    }
    for axes, (name, title) in zip(fine, titles.items(), strict=True):
        axes.set(title=title, xlabel="pixels of about 10 m", xticks=[0, TILE], yticks=[])
        if not _holds(axes, cube, name):
            continue
        if name == "s1":
            image = axes.imshow(decibels(read(name)), "gray", vmin=-25, vmax=0, extent=pixels)
        else:
            image = axes.imshow(read(name), "cividis", extent=pixels)
        figure.colorbar(image, label="dB" if name == "s1" else "m")
    if "floodmap" in cube.layers:
        labels, colours = read("floodmap"), style.LABELS | {"permanent water": style.ORANGE}
        water = np.where(labels == BACKGROUND, UNLABELLED, labels)
        style.show_classes(fine[-1], water, colours, alpha=0.55, extent=pixels)
        fine[-1].legend(
            handles=style.legend_handles(colours)[1:], loc="lower left", fontsize="small"
        )
    figure.suptitle(
        f"{title_of(cube.roi)}, tile {chosen['tile']}\n"
        f"Above, the {HISTORY_DAYS} days to the event around the tile (dot); below, the tile"
    )
    return figure


def _holds(axes: Axes, cube: CubeReader, name: str) -> bool:
    if name not in cube.layers:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, f"no {name}", ha="center", transform=axes.transAxes)
    return name in cube.layers


def _draw_weather(axes: Any, cube: CubeReader, weather: _Weather, lon: float, lat: float) -> None:
    if weather.band not in cube.layers[weather.layer].bands:
        return
    context = cube.read_context(weather.layer, [weather.band])
    age = (np.datetime64(cube.roi.post_date, "D") - np.asarray(context.days)).astype(int)
    values = weather.over_days(context.values[0, (age >= 0) & (age < HISTORY_DAYS)])
    west, south, east, north = context.grid.bounds
    lon, half = context.grid.xy(*context.grid.rowcol(lon, lat))[0], SampleSpec.window_degrees / 2
    image = axes.imshow(values, weather.colours, extent=(west, east, south, north))
    axes.plot(lon, lat, "o", color="#d55e00", markeredgecolor="white", markersize=8)
    axes.set(xlim=(lon - half, lon + half), ylim=(lat - half, lat + half))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    label_degrees(axes)
    axes.figure.colorbar(image, label=weather.unit).formatter.set_useOffset(False)
