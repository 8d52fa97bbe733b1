"""The demo's figure: inputs, labels and predictions of a few test tiles."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gffzarr.api import Store
from gffzarr.io import Storage
from gffzarr.plot import decibels, style
from gffzarr.scoring import cube_path
from gffzarr.store import CubeReader


def save_figure(store: Store, predictions: Mapping[str, Path], path: Path) -> None:
    """One row each for a small, a middling and the largest flood of fold 0's test split."""
    tiles = store.select(0, "test").sort_values("n_flooded")
    tiles = tiles.iloc[[len(tiles) // 4, len(tiles) * 5 // 8, -1]]
    figure = Figure((2.3 * (4 + len(predictions)), 7.6), layout="constrained")
    rows = figure.subplots(len(tiles), 4 + len(predictions))
    for axes, tile in zip(rows, tiles.itertuples(), strict=True):
        patch = store.patches(tile.roi)[tile.tile]
        rain = patch.era5.sel(era5_band="total_precipitation").mean(["latitude", "longitude"])
        axes[0].bar(np.arange(1 - len(rain), 1), 1000 * rain, color=style.BLUE)
        axes[0].set_ylabel("mm a day")
        axes[0].sharey(rows[0][0])
        radar = axes[1].imshow(decibels(patch.s1.values[0]), cmap="gray", vmin=-25, vmax=0)
        hand = axes[2].imshow(patch.hand, cmap="cividis", vmin=0, vmax=15)
        maps = [(patch.floodmap.values, style.LABELS)]
        for place in predictions.values():
            cube = CubeReader(Storage(place), cube_path(tile.roi))
            water = cube.read_tiles("water", [(tile.row, tile.col)])[0, 0]
            maps.append((2 * np.isin(patch.floodmap, (1, 2)) + water, style.OUTCOMES))
        for axis, (classes, colours) in zip(axes[3:], maps, strict=True):
            style.show_classes(axis, np.where(patch.floodmap == 255, 255, classes), colours)
        for axis in axes[1:]:
            axis.set(xticks=[], yticks=[])
    titles = ["Rain", "Radar before (VV)", "Height above drainage", "Labels", *predictions]
    for axis, title in zip(rows[0], titles, strict=True):
        axis.set_title(title)
    last = rows[-1]
    last[0].set_xlabel("days from the event")
    for axis, image, unit in ((last[1], radar, "dB"), (last[2], hand, "m")):
        figure.colorbar(image, axis.inset_axes((0, -0.1, 1, 0.05)), location="bottom", label=unit)
    for axis, colours in ((last[3], style.LABELS), (last[4], style.OUTCOMES)):
        handles = style.legend_handles(colours)
        axis.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False)
    figure.suptitle("Invented data: predictions for held-out tiles, 2.2 km a side")
    figure.savefig(path, dpi=90)
