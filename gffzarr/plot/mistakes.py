"""Maps of a prediction's hits, misses and false alarms."""

from collections.abc import Iterator, Mapping
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gffzarr.errors import InputError, check_known, checks_keywords
from gffzarr.grid import Grid, Window, extent_of, thinned
from gffzarr.io import Location
from gffzarr.plot import style
from gffzarr.plot.maps import label_map, placed, title_of
from gffzarr.plot.scores import marked
from gffzarr.schema import BACKGROUND, UNLABELLED
from gffzarr.scoring import (
    MASKS,
    TITLES,
    Mask,
    Predictions,
    Report,
    cell,
    evaluate,
    how_made,
    open_predictions,
)
from gffzarr.store import CubeReader, Snapshot

MOST_TILES = 100
_TILES_PER_READ, _COLUMNS = 256, 4
_SHOWN = ("f1", "iou", "precision", "recall")
# By the classes of `outcome_classes`.
OUTCOME_COLOURS = {**style.OUTCOMES, "permanent water": style.LABELS["permanent water"]}


def outcome_classes(labels: np.ndarray, permanent: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """0 for dry, 1 a false alarm, 2 a miss, 3 a hit, 4 permanent water and 255 for no label."""
    classes = (labels != BACKGROUND) * np.uint8(2) + (predicted != BACKGROUND)
    classes[permanent] = len(style.OUTCOMES)
    classes[labels == UNLABELLED] = UNLABELLED
    return classes


def add_outcome_legend(figure: Figure, blank: str = "no label") -> None:
    """The legend of `outcome_classes`, below a figure. `blank` says what white means."""
    handles = style.legend_handles(OUTCOME_COLOURS | {blank: "white"})
    figure.legend(
        handles=handles, loc="outside lower center", ncols=6, frameon=False, columnspacing=1
    )


def draw_outcomes(classes: np.ndarray, grid: Grid, title: str, blank: str = "no label") -> Figure:
    """A map of `outcome_classes` on a grid."""
    figure = style.Picture((8.5, 8), layout="compressed")
    axes = figure.subplots()
    style.show_classes(axes, classes, OUTCOME_COLOURS, **placed(grid))
    label_map(axes, grid)
    axes.set_title(title, fontsize="medium", parse_math=False)
    add_outcome_legend(figure, blank)
    return figure


def _pieces(
    cube: CubeReader, predictions: Predictions, mask: Mask, tiles: pd.DataFrame
) -> Iterator[tuple[Window, np.ndarray]]:
    """Each tile with its outcomes, in bounded memory."""
    places = tiles[["row", "col"]].to_numpy().tolist()
    for start in range(0, len(places), _TILES_PER_READ):
        part = places[start : start + _TILES_PER_READ]
        windows = [Window(*place) for place in part]
        labels, cover = (cube.read_tiles(name, part)[:, 0] for name in ("floodmap", mask.layer))
        predicted = np.asarray(predictions.read(cube.roi.id, cube.roi.grid, windows))
        yield from zip(
            windows, outcome_classes(labels, cover == mask.value, predicted), strict=True
        )


def outcome_image(
    cube: CubeReader, predictions: Predictions, mask: Mask, tiles: pd.DataFrame, side: int = 1000
) -> tuple[np.ndarray, Grid]:
    """The outcomes of some tiles of one ROI, thinned to at most `side` pixels, and their grid."""
    extent = extent_of(tiles[["row", "col"]].to_numpy())
    pieces = _pieces(cube, predictions, mask, tiles.sort_values(["row", "col"]))
    return thinned(cube.roi.grid, extent, pieces, np.uint8(UNLABELLED), side)


def _scored(
    store: Location | Snapshot,
    place: Location,
    roi: str | None,
    mask: str,
    storage_options: Mapping[str, Any] | None,
) -> tuple[Snapshot, Predictions, Report]:
    """The scores of one ROI, or of all that the predictions were made for."""
    store = Snapshot.open(store, storage_options)
    predictions = open_predictions(store.storage.beside(place, storage_options))
    rois = [roi] if roi else store.roi_table.index.tolist()
    check_known("ROI", rois, store.roi_table.index)
    if not (held := sorted(set(rois) - set(predictions.lacks(rois)))):
        raise InputError(f"{predictions.storage} has no prediction for {roi or 'any ROI'}.")
    report = evaluate(
        store,
        place,
        split="all",
        mask=mask,
        probability=False,
        rois=held,
        include_built=True,
        storage_options=storage_options,
    )
    return store, predictions, report


@checks_keywords
def outcomes(
    store: Location | Snapshot,
    predictions: Location,
    roi: str,
    *,
    mask: str = "worldcover",
    storage_options: Mapping[str, Any] | None = None,
) -> Figure:
    """Map where predictions are right and wrong in one ROI, as `evaluate` counts them.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    predictions : str or path
        The folder or URL that `predict` wrote, or one with a GeoTIFF ``<id>.tif`` for each ROI.
    roi : str
        The ROI's id.
    mask : str
        The map of permanent water that is left out of the scores: "worldcover" or "jrc".
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, to show or to save with `savefig`.

    Examples
    --------
    >>> _ = gffzarr.predict(run, store, "predictions")
    >>> tested = store.split_rois(0, "test")[0]
    >>> gffzarr.plot.outcomes(store, "predictions", tested).savefig("outcomes.png")
    """
    store, opened, report = _scored(store, predictions, roi, mask, storage_options)
    cube, tiles = store.reader(roi), store.tiles[store.tiles["roi"] == roi]
    score = report["overall"] or {}
    numbers = ", ".join(f"{TITLES[key]} {cell(score.get(key))}" for key in _SHOWN)
    held_out = " (not held out)" if report["scored"]["seen"] else ""
    title = f"{title_of(cube.roi)}\n{numbers}{held_out}\nPredicted {how_made(report['scored'])}"
    return draw_outcomes(*outcome_image(cube, opened, MASKS[mask], tiles), title)


@checks_keywords
def worst_tiles(
    store: Location | Snapshot,
    predictions: Location,
    roi: str | None = None,
    count: int = 12,
    *,
    mask: str = "worldcover",
    storage_options: Mapping[str, Any] | None = None,
) -> Figure:
    """Draw the tiles with the most wrong pixels.

    Parameters
    ----------
    store : str, path or Store
        A store's folder or URL, or an open store.
    predictions : str or path
        The folder or URL that `predict` wrote, or one with a GeoTIFF ``<id>.tif`` for each ROI.
    roi : str, optional
        Look only in this ROI. By default, in all that were predicted.
    count : int
        How many tiles to draw.
    mask : str
        The map of permanent water that is left out of the scores: "worldcover" or "jrc".
    storage_options : dict, optional
        fsspec options, such as ``{"anon": True}`` for a public bucket.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, to show or to save with `savefig`.

    Examples
    --------
    >>> _ = gffzarr.predict(run, store, "predictions")
    >>> gffzarr.plot.worst_tiles(store, "predictions", count=2).savefig("worst.png")
    """
    if count not in range(1, MOST_TILES + 1):
        raise InputError(f"The number of tiles to draw is from 1 to {MOST_TILES}, not {count}.")
    store, opened, report = _scored(store, predictions, roi, mask, storage_options)
    counts = report.counts.join(store.tiles[["row", "col"]])
    worst = counts.loc[(counts["fp"] + counts["fn"]).nlargest(int(count)).index]
    columns = min(len(worst), _COLUMNS)
    rows = -(-len(worst) // columns)
    figure = style.Picture((max(2.8 * columns, 8.5), 3.1 * rows + 1.3))
    figure.set_layout_engine("constrained", h_pad=0.1)
    for place, tile in enumerate(worst.to_dict("records")):
        axes = figure.add_subplot(rows, columns, place + 1, xticks=[], yticks=[])
        cube = store.reader(tile["roi"])
        [(_, classes)] = _pieces(cube, opened, MASKS[mask], worst.iloc[[place]])
        style.show_classes(axes, classes, OUTCOME_COLOURS)
        errors = f"tile {tile['tile']}: {tile['fn']:,} missed, {tile['fp']:,} false"
        axes.set_title(f"{fill(tile['roi'], 38)}\n{errors}", fontsize=8, parse_math=False)
    add_outcome_legend(figure)
    scored = report["scored"] | {"partial": False}
    title = marked(
        f"The {len(worst)} of {len(counts):,} tiles with the most wrong pixels", [scored]
    )
    figure.suptitle(f"{title}\nPredicted {how_made(scored)}")
    return figure
