"""The benchmark's report: one HTML file with its tables, and maps of hits and errors."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gffzarr.benchmarking import paper
from gffzarr.benchmarking.results import Results, Trial
from gffzarr.benchmarking.tables import ScoreTable, tables
from gffzarr.grid import Window, extent_of, thinned
from gffzarr.io import Storage
from gffzarr.plot import style
from gffzarr.schema import BACKGROUND, TILE, UNLABELLED, WATER
from gffzarr.scoring import MASKS, cell
from gffzarr.store import CubeReader, Snapshot, cube_path

_COLOURS = {**style.OUTCOMES, "permanent water, not scored": "#000000"}
_MAP_COLUMNS, _MAP_PIXELS = 3, 450
# A map reaches this many tiles from its centre, so that floods stay visible in a large ROI.
_MAP_TILES = 6
_PAGE = jinja2.Template(
    """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>GFF benchmark</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
h2 { font-size: 1.15em; margin-top: 2em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; border-bottom: 1px solid #ddd; text-align: left }
tr.paper { color: #666; font-style: italic }
img { max-width: 100% }
</style>
<h1>GFF benchmark</h1>
<ul>{% for note in notes %}<li>{{ note }}</li>{% endfor %}</ul>
<img alt="Each model's F1 in each fold" src="{{ chart }}">
{% for table in tables if table.rows %}
<h2>{{ table.title }}</h2>
<table>
<tr>{% for heading in table.headings %}<th>{{ heading }}</th>{% endfor %}</tr>
{% for row in table.rows %}<tr{% if row[0].endswith("(paper)") %} class="paper"{% endif %}>
{%- for value in row %}<td>{{ value }}</td>{% endfor %}</tr>
{% endfor %}</table>
{% endfor %}
<h2>Hits, misses and false alarms</h2>
<p>Around the largest flood of each fold, chosen by the labels alone, for each model's first seed.
Each F1 is that of the whole ROI.</p>
{% for title, image in maps %}<h3>{{ title }}</h3>
<img alt="Hits, misses and false alarms of each model" src="{{ image }}">
{% endfor %}</html>
""",
    autoescape=True,
)


def html(store: Snapshot, storage: Storage, results: Results) -> str:
    return _PAGE.render(
        notes=results.notes,
        chart=_embedded(_chart(results)),
        tables=[*tables(results), *_details(results)],
        maps=[_maps(store, storage, results, fold) for fold in results.folds],
    )


def _details(results: Results) -> Iterator[ScoreTable]:
    yield ScoreTable(
        "Test sets",
        ["Fold", "ROIs", "Tiles", "Hash"],
        [
            [str(fold), str(len(scored["rois"])), str(scored["tiles"]), scored["test_set"]]
            for fold, scored in results.folds.items()
        ],
    )
    yield ScoreTable(
        "Settings that differ from the paper's",
        ["Model", "Settings"],
        [
            [model, "; ".join(f"{name}: {value}" for name, value in changes.items())]
            for model, changes in results.changes.items()
            if changes
        ],
    )
    yield ScoreTable(
        "Thresholds of the floors, and channel weights of logistic regression",
        ["Trial", "Values"],
        [
            [trial.key, "; ".join(f"{name}: {value:.3g}" for name, value in trial.fitted.items())]
            for trial in sorted(results.trials, key=lambda trial: results.models.index(trial.model))
            if trial.fitted
        ],
    )


def _embedded(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _marked(title: str, results: Results) -> str:
    """A figure is often copied without its page."""
    flags = (("invented", "invented data"), ("partial", "partial test sets"))
    marks = [text for flag, text in flags if any(s[flag] for s in results.folds.values())]
    return f"{title} ({', '.join(marks)})" if marks else title


def _chart(results: Results) -> Figure:
    figure = Figure((9, 1.5 + 0.42 * len(results.models)), layout="constrained")
    axes = figure.subplots()
    scores = results.by_fold["f1"].reset_index().query("stratum == 'overall'")
    handles: dict[str, Any] = {}
    for row, model in enumerate(results.models):
        f1 = scores.loc[scores["model"] == model, "f1"]
        (handles["a fold"],) = axes.plot(f1, [row] * len(f1), "o", color=style.BLUE, alpha=0.5)
        (handles["mean"],) = axes.plot(f1.mean(), row, "|", color="black", markersize=16)
        if model in paper.TITLES:
            mean, std = paper.SCORES["overall"][model][0]
            handles["the paper's mean ± std, on its data"] = axes.errorbar(
                mean, row + 0.3, xerr=std, fmt="D", color=style.ORANGE, markersize=4
            )
    axes.set_yticks(range(len(results.models)), results.models)
    axes.set(xlabel="Overall F1", ylim=(len(results.models) - 0.4, -0.6))
    axes.set_title(_marked("F1 on held-out ROIs", results))
    axes.grid(axis="x", color=style.DRY)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _maps(store: Snapshot, storage: Storage, results: Results, fold: int) -> tuple[str, str]:
    first: dict[str, Trial] = {}
    for trial in results.trials:
        if trial.fold == fold:
            first.setdefault(trial.model, trial)
    tiles = _around_largest_flood(store, results.folds[fold]["rois"])
    roi, rowcols = tiles["roi"].iloc[0], tiles[["row", "col"]].to_numpy()
    cube, mask = store.reader(roi), MASKS[results.folds[fold]["mask"]]

    def image(source: CubeReader, layer: str) -> np.ndarray:
        windows = [Window(*place) for place in rowcols.tolist()]
        pieces = zip(windows, source.read_tiles(layer, rowcols)[:, 0], strict=True)
        fill = np.uint8(UNLABELLED)
        return thinned(cube.roi.grid, extent_of(rowcols), pieces, fill, _MAP_PIXELS)[0]

    labels, permanent = image(cube, "floodmap"), image(cube, mask.layer) == mask.value
    rows = -(-len(first) // _MAP_COLUMNS)
    height = 3.2 * float(np.clip(labels.shape[0] / labels.shape[1], 0.3, 1.3)) + 0.35
    figure = Figure((3.3 * _MAP_COLUMNS, rows * height + 0.8), layout="constrained")
    for place, model in enumerate(results.models, start=1):
        trial = first[model]
        predicted = image(
            CubeReader(storage, f"predictions/{trial.key}/{cube_path(roi)}"), WATER.name
        )
        outcomes = np.where(permanent, len(style.OUTCOMES), 2 * (labels != BACKGROUND) + predicted)
        axes = figure.add_subplot(rows, _MAP_COLUMNS, place, xticks=[], yticks=[])
        style.show_classes(axes, np.where(labels == UNLABELLED, UNLABELLED, outcomes), _COLOURS)
        f1 = trial.report["by"]["roi"].get(roi, {}).get("f1")
        axes.set_title(f"{model}: F1 {cell(f1)}", fontsize=10)
    handles = style.legend_handles(_COLOURS)
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)
    figure.suptitle(_marked(f"{len(tiles)} tiles of {roi}", results))
    return f"Fold {fold}", _embedded(figure)


def _around_largest_flood(store: Snapshot, rois: list[str]) -> pd.DataFrame:
    tiles = store.tiles[store.tiles["roi"].isin(rois)]
    tiles = tiles[tiles["roi"] == tiles.groupby("roi")["n_flooded"].sum().idxmax()]
    places = tiles[["row", "col"]].to_numpy()
    centres = tiles.nlargest(100, "n_flooded")[["row", "col"]].to_numpy()
    near = np.abs(centres[:, None] - places).max(axis=2) <= _MAP_TILES * TILE
    return tiles[near[(near @ tiles["n_flooded"].to_numpy(float)).argmax()]]
