"""A whole ROI, and every ROI on the globe."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from gffzarr.errors import check_known, checks_keywords
from gffzarr.geo import sea_coast
from gffzarr.grid import LONLAT, Grid, extent_of, thinned, wrap_longitude
from gffzarr.io import Location
from gffzarr.plot import style
from gffzarr.schema import CUBE_LAYERS, UNLABELLED
from gffzarr.store import Roi, Snapshot

# By partition; the last is for -1.
_MARKS = [
    (style.BLUE, "o"),
    (style.ORANGE, "s"),
    (style.GREEN, "^"),
    (style.PINK, "D"),
    (style.SKY, "v"),
    ("black", "x"),
]


def title_of(about: Roi) -> str:
    return f"{about.id}, {about.post_date:%Y-%m-%d}{' (invented data)' if about.invented else ''}"


def decibels(linear: np.ndarray) -> np.ndarray:
    return 10 * np.log10(np.maximum(linear, 1e-5))


@checks_keywords
def roi(store: Location | Snapshot, roi: str, layer: str | None = None) -> Figure:
    """Draw a map of one ROI, thinned to at most 1,000 pixels a side.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    roi : str
        The ROI's id.
    layer : str, optional
        "s1", "dem" or "hand". By default, the labels are drawn.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, to show or to save with `savefig`.

    Examples
    --------
    >>> gffzarr.plot.roi(store, roi, "hand").savefig("roi.png")
    """
    store = Snapshot.open(store)
    cube = store.reader(roi)
    held = [name for name in ("floodmap", "s1", "dem", "hand") if name in cube.layers]
    layer = layer or (held or ["floodmap"])[0]
    check_known("layer to draw", [layer], held)
    extent = extent_of(store.tiles.loc[store.tiles["roi"] == roi, ["row", "col"]].to_numpy())
    fill = np.uint8(UNLABELLED) if layer == "floodmap" else np.float32(np.nan)
    pieces = ((window, values[0]) for window, values in cube.stream_blocks(layer))
    image, grid = thinned(cube.roi.grid, extent, pieces, fill)

    figure = style.Picture((8, 7.5), layout="compressed")
    axes = figure.subplots()
    place = placed(grid)
    if layer == "floodmap":
        style.show_classes(axes, image, style.LABELS, **place)
        handles = style.legend_handles(style.LABELS | {"no label": "white"})
        figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    else:
        radar = layer == "s1"
        values, colours = (decibels(image), "gray") if radar else (image, "cividis")
        label = "Sentinel-1 VV (dB)" if radar else f"{CUBE_LAYERS[layer].long_name} (m)"
        figure.colorbar(axes.imshow(values, cmap=colours, **place), label=label, shrink=0.7)
    label_map(axes, grid)
    axes.set_title(title_of(cube.roi), fontsize="medium")
    return figure


def placed(grid: Grid) -> dict[str, Any]:
    """The options of `imshow` that put an image on a grid, in degrees or kilometres."""
    west, south, east, north = np.array(grid.bounds) / (1 if grid.crs == LONLAT else 1000)
    aspect = 1 / np.cos(np.radians((south + north) / 2)) if grid.crs == LONLAT else 1
    return {"extent": (west, east, south, north), "aspect": aspect}


def label_map(axes: Axes, grid: Grid) -> None:
    """Name and mark the axes of an image that is `placed`."""
    if grid.crs == LONLAT:
        label_degrees(axes)
    else:
        name = grid.crs if grid.crs.startswith("EPSG") else "projected"
        axes.set(xlabel=f"x (km, {name})", ylabel="y (km)")
    axes.ticklabel_format(useOffset=False)
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], min_n_ticks=1))


def label_degrees(axes: Axes) -> None:
    axes.set(xlabel="longitude (°)", ylabel="latitude (°)")


def draw_world(axes: Axes) -> None:
    lonlat, ring = sea_coast("c")
    land = np.split(lonlat, np.flatnonzero(np.diff(ring)) + 1)
    axes.add_collection(PolyCollection(land, facecolor=style.DRY, edgecolor="none"))
    axes.set(xlim=(-180, 180), ylim=(-65, 85), aspect=1)
    label_degrees(axes)


@checks_keywords
def rois(store: Location | Snapshot) -> Figure:
    """Draw every ROI's centre on a map of the world, marked by partition.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, to show or to save with `savefig`.

    Examples
    --------
    >>> gffzarr.plot.rois(store).savefig("rois.png")
    """
    table = Snapshot.open(store).roi_table
    figure = style.Picture((11, 5.4), layout="constrained")
    axes = figure.subplots()
    draw_world(axes)
    for number, part in table.groupby("partition"):
        colour, marker = _MARKS[number]
        name = f"partition {number}" if number >= 0 else "in no partition"
        lon, lat = (part["west"] + part["east"]) / 2, (part["south"] + part["north"]) / 2
        label = f"{name} ({len(part)})"
        axes.scatter(wrap_longitude(lon), lat, 26, colour, marker=marker, label=label, alpha=0.85)
    if len(table):
        figure.legend(loc="outside lower center", ncols=6, frameon=False)
    invented = " (invented data)" if table["invented"].any() else ""
    axes.set_title(f"{len(table):,} ROIs, {table['tiles'].sum():,} tiles{invented}")
    return figure
