"""The paper's Figures 3 and 4, for a selection."""

from typing import Any

import numpy as np
import pandas as pd
import shapely
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from gffzarr.plot import draw_world, style

_CELL_DEGREES = 0.5
_MARKS = {
    "store": ("already in the store", "white", "o"),
    "kurosiwo": ("Kuro Siwo", style.GREEN, "s"),
    "cyclone": ("cyclone", style.SKY, "^"),
    "coastal": ("coastal basin", style.BLUE, "o"),
    "inland": ("inland basin", "black", "D"),
}
_BARS = {
    "expected": style.BLUE,
    "in ROIs with a flood, or not yet built": style.ORANGE,
    "in ROIs without a flood": style.GREEN,
}


def roi_map(rois: pd.DataFrame, events: np.ndarray, note: str = "") -> Figure:
    """ROIs' centres by `source`, over the number of events that cover each place."""
    figure = style.Picture((11, 5.2), layout="compressed")
    axes = figure.subplots()
    draw_world(axes)
    half = _CELL_DEGREES / 2
    lon, lat = np.meshgrid(*(np.arange(half - end, end, _CELL_DEGREES) for end in (180, 90)))
    _, cell = shapely.STRtree(shapely.points(lon.ravel(), lat.ravel())).query(events, "intersects")
    counts = np.ma.masked_equal(np.bincount(cell, minlength=lon.size).reshape(lon.shape), 0)
    most = max(counts.filled(0).max(), 2)
    place: dict[str, Any] = {"extent": (-180, 180, -90, 90), "origin": "lower", "zorder": 1.5}
    shading = axes.imshow(counts, "Reds", LogNorm(0.6, most), alpha=0.75, **place)
    ticks = np.unique(np.geomspace(1, most, 5).round())
    bar = figure.colorbar(shading, label="flood events", ticks=ticks, format="%d", shrink=0.7)
    bar.minorticks_off()
    for source, (name, colour, marker) in _MARKS.items():
        if len(part := rois[rois["source"] == source]):
            look: dict[str, Any] = {
                "marker": marker,
                "edgecolor": "black",
                "linewidth": 0.5,
                "zorder": 2,
            }
            label = f"{name} ({len(part)})"
            axes.scatter(part["lon"], part["lat"], 24, colour, label=label, **look)
    if len(rois):
        figure.legend(loc="outside lower center", ncols=len(_MARKS), frameon=False)
    axes.set_title(f"{len(rois):,} ROIs and {len(events):,} flood events{note}")
    return figure


def distributions(strata: pd.DataFrame, note: str = "") -> Figure:
    """Basins by climate zone and by continent: expected, and in ROIs with and without a flood."""
    figure = style.Picture((11, 5.2), layout="constrained")
    by_zone = strata.sort_values("climate_zone").groupby("zone_name", sort=False)
    panels = {"(a) Climate zones": by_zone, "(b) Continents": strata.groupby("continent")}
    for axes, (title, groups) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        totals = groups[["expected", "flooded", "unflooded"]].sum()
        row, flooded = np.arange(len(totals)), totals["flooded"]

        axes.barh(row - 0.2, totals["expected"], 0.4, color=style.BLUE)
        axes.barh(row + 0.2, flooded, 0.4, color=style.ORANGE)
        axes.barh(row + 0.2, totals["unflooded"], 0.4, left=flooded, color=style.GREEN)
        axes.set(yticks=row, yticklabels=totals.index, xlabel="basins", title=title + note)
        axes.use_sticky_edges = False
        axes.set_xlim(left=0)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    handles = style.legend_handles(_BARS)
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure
