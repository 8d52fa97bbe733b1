"""The benchmark's report: one HTML file with its tables, and maps of hits and errors."""

import base64
import io
from collections.abc import Iterator, Mapping
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gffzarr.benchmarking import paper
from gffzarr.benchmarking.results import Results, Trial
from gffzarr.benchmarking.tables import Best, ScoreTable, tables
from gffzarr.io import Storage
from gffzarr.plot import (
    OUTCOME_COLOURS,
    add_outcome_legend,
    draw_curves,
    draw_skill,
    marked,
    outcome_image,
    style,
)
from gffzarr.schema import TILE
from gffzarr.scoring import MASKS, cell, open_predictions
from gffzarr.store import Snapshot

FIGURES = ("f1", "curves", "skill")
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
body { font: 15px/1.5 system-ui, sans-serif; max-width: 76em; margin: 2em auto; padding: 0 1em }
h2 { font-size: 1.15em; margin-top: 2em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .8em; border-bottom: 1px solid #ddd; text-align: left }
td + td:not(:last-child) { white-space: nowrap }
tr.paper { color: #666; font-style: italic }
img { max-width: 100% }
</style>
<h1>GFF benchmark</h1>
<ul>{% for note in notes %}<li>{{ note }}</li>{% endfor %}</ul>
<img alt="Each model's F1 in each fold" src="{{ figures.f1 }}">
{% for table in tables if table.rows %}
<h2>{{ table.title }}</h2>
<table>
<tr>{% for heading in table.headings %}<th>{{ heading }}</th>{% endfor %}</tr>
{% for row in table.rows %}<tr{% if row[0].endswith("(paper)") %} class="paper"{% endif %}>
{%- for value in row %}
<td>{% if is_best(value) %}<strong>{{ value }}</strong>{% else %}{{ value }}{% endif %}</td>
{%- endfor %}</tr>
{% endfor %}</table>
{% endfor %}
{% if figures.curves %}<h2>Precision, recall and reliability</h2>
<img alt="Each model's precision-recall and reliability curves" src="{{ figures.curves }}">
{% endif %}{% if figures.skill %}<h2>Skill against the days hidden</h2>
<img alt="Each model's scores against the days hidden" src="{{ figures.skill }}">
{% endif %}<h2>Hits, misses and false alarms</h2>
<p>Around the largest flood of each fold, chosen by the labels alone, for each model's first seed.
Each F1 is that of the whole ROI.</p>
{% for title, image in maps %}<h3>{{ title }}</h3>
<img alt="Hits, misses and false alarms of each model" src="{{ image }}">
{% endfor %}</html>
""",
    autoescape=True,
)


def figures(results: Results) -> dict[str, bytes]:
    """The charts that these results allow, as PNG files by name."""
    found = {"f1": _chart(results)}
    if results.histograms:
        title = _marked("Probabilities of water, pooled over folds and seeds", results)
        found["curves"] = draw_curves(results.histograms, title)
    if results.earlier:
        title = _marked("Overall skill: mean ± standard deviation over folds", results)
        found["skill"] = draw_skill(results.skill.query("stratum == 'overall'"), title)
    return {name: _png(figure) for name, figure in found.items()}


def html(store: Snapshot, storage: Storage, results: Results, charts: Mapping[str, bytes]) -> str:
    """The page, with what `figures` gave as `charts`."""
    return _PAGE.render(
        notes=results.notes,
        figures={name: _embedded(png) for name, png in charts.items()},
        tables=[*tables(results), *_details(results)],
        maps=[_maps(store, storage, results, fold) for fold in results.folds],
        is_best=lambda value: isinstance(value, Best),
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


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def _embedded(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _marked(title: str, results: Results) -> str:
    return marked(title, (trial.report["scored"] for trial in results.trials))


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
    axes.set_title(_marked("F1 on the test ROIs", results))
    axes.grid(axis="x", color=style.DRY)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _maps(store: Snapshot, storage: Storage, results: Results, fold: int) -> tuple[str, str]:
    first: dict[str, Trial] = {}
    for trial in results.trials:
        if trial.fold == fold:
            first.setdefault(trial.model, trial)
    tiles = _around_largest_flood(store, results.folds[fold]["rois"])
    roi, mask = tiles["roi"].iloc[0], MASKS[results.folds[fold]["mask"]]
    images = {}
    for model in results.models:
        place = first[model].predictions or storage.child(f"predictions/{first[model].key}")
        predictions = open_predictions(place)
        images[model], grid = outcome_image(
            store.reader(roi), predictions, mask, tiles, _MAP_PIXELS
        )
    rows = -(-len(images) // _MAP_COLUMNS)
    height = 3.2 * float(np.clip(grid.height / grid.width, 0.3, 1.3)) + 0.35
    figure = Figure((3.3 * _MAP_COLUMNS, rows * height + 0.8), layout="constrained")
    for number, (model, image) in enumerate(images.items(), start=1):
        axes = figure.add_subplot(rows, _MAP_COLUMNS, number, xticks=[], yticks=[])
        style.show_classes(axes, image, OUTCOME_COLOURS)
        f1 = first[model].report["by"]["roi"].get(roi, {}).get("f1")
        axes.set_title(f"{model}: F1 {cell(f1)}", fontsize=10)
    add_outcome_legend(figure)
    figure.suptitle(_marked(f"{len(tiles)} tiles of {roi}", results))
    return f"Fold {fold}", _embedded(_png(figure))


def _around_largest_flood(store: Snapshot, rois: list[str]) -> pd.DataFrame:
    tiles = store.tiles[store.tiles["roi"].isin(rois)]
    tiles = tiles[tiles["roi"] == tiles.groupby("roi")["n_flooded"].sum().idxmax()]
    places = tiles[["row", "col"]].to_numpy()
    centres = tiles.nlargest(100, "n_flooded")[["row", "col"]].to_numpy()
    near = np.abs(centres[:, None] - places).max(axis=2) <= _MAP_TILES * TILE
    return tiles[near[(near @ tiles["n_flooded"].to_numpy(float)).argmax()]]
