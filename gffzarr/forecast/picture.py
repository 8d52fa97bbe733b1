"""The forecast as a map."""

import math
import textwrap

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gffzarr.forecast.result import Forecast
from gffzarr.grid import Grid
from gffzarr.plot import BLUE, DRY, LABELS, ORANGE, SKY, label_degrees, legend_handles, show_classes
from gffzarr.schema import FLOOD, PERMANENT_WATER, UNLABELLED


def draw(
    percent: np.ndarray, classes: np.ndarray, grid: Grid, result: Forecast, threshold: float
) -> Figure:
    """Draw the overviews of the probability and the classes: a day's, or the peak of several."""
    chance = np.where(percent == UNLABELLED, np.nan, percent / 100)
    west, south, east, north = grid.bounds
    aspect = 1 / math.cos(math.radians((south + north) / 2))
    height = float(np.clip(6 * aspect * (north - south) / (east - west), 2.5, 9))
    figure = Figure(figsize=(8, height + 1.9), layout="compressed")
    axes = figure.subplots()
    place = {"extent": (west, east, south, north), "aspect": aspect}
    ramp = LinearSegmentedColormap.from_list("flood", [DRY, SKY, BLUE])
    image = axes.imshow(chance, cmap=ramp, vmin=0, vmax=1, interpolation="nearest", **place)  # type: ignore[arg-type]
    show_classes(axes, np.where(classes == PERMANENT_WATER, classes, UNLABELLED), LABELS, **place)
    if min(grid.shape) > 1 and (classes == FLOOD).any():
        axes.contour(grid.x, grid.y, classes == FLOOD, [0.5], colors=ORANGE, linewidths=0.7)
    label_degrees(axes)
    axes.locator_params(nbins=5)
    axes.set_title(result.title)
    axes.set_xlabel(textwrap.fill(" ".join(result.notes()), 110), fontsize="x-small")
    label = "Highest probability of flood" if len(result.days) > 1 else "Probability of flood"
    figure.colorbar(image, label=label, shrink=0.7)
    outline = Line2D([], [], color=ORANGE, label=f"probability above {threshold:g}")
    others = {"permanent water": LABELS["permanent water"], "no forecast": "white"}
    handles = [outline, *legend_handles(others)]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure
