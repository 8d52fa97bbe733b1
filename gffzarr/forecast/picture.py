"""The forecast as a map."""

import math

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gffzarr.grid import Grid
from gffzarr.plot import BLUE, DRY, LABELS, ORANGE, SKY, label_degrees, legend_handles, show_classes
from gffzarr.schema import FLOOD, PERMANENT_WATER, UNLABELLED
from gffzarr.store import Roi


def draw(chance: np.ndarray, classes: np.ndarray, grid: Grid, roi: Roi, threshold: float) -> Figure:
    west, south, east, north = grid.bounds
    aspect = 1 / math.cos(math.radians((south + north) / 2))
    height = float(np.clip(6 * aspect * (north - south) / (east - west), 2.5, 9))
    figure = Figure(figsize=(8, height + 1.4), layout="compressed")
    axes = figure.subplots()
    place = {"extent": (west, east, south, north), "aspect": aspect}
    ramp = LinearSegmentedColormap.from_list("flood", [DRY, SKY, BLUE])
    image = axes.imshow(chance, cmap=ramp, vmin=0, vmax=1, interpolation="nearest", **place)  # type: ignore[arg-type]
    show_classes(axes, np.where(classes == PERMANENT_WATER, classes, UNLABELLED), LABELS, **place)
    if min(grid.shape) > 1 and (classes == FLOOD).any():
        axes.contour(grid.x, grid.y, classes == FLOOD, [0.5], colors=ORANGE, linewidths=0.7)
    label_degrees(axes)
    axes.locator_params(nbins=5)
    invented = " (invented data)" if roi.invented else ""
    axes.set_title(f"Flood forecast for {roi.post_date:%Y-%m-%d}{invented}")
    figure.colorbar(image, label="Probability of flood", shrink=0.7)
    outline = Line2D([], [], color=ORANGE, label=f"probability above {threshold:g}")
    others = {"permanent water": LABELS["permanent water"], "no forecast": "white"}
    handles = [outline, *legend_handles(others)]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure
