"""Figures of scores: how good probabilities are, and skill against the days hidden."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gffzarr.errors import InputError, checks_keywords
from gffzarr.plot import style
from gffzarr.scoring import DAYS_HIDDEN, STRATA, Report, Skill, precision_recall, reliability

_SKILL_TITLES = {
    "f1": "F1",
    "average_precision": "Average precision",
    "brier": "Brier score (lower is better)",
}
_REFERENCE: dict[str, Any] = {"color": "gray", "linestyle": ":", "linewidth": 1}
_UNIT = (-0.03, 1.03)


def marked(title: str, scopes: Iterable[Mapping[str, Any]]) -> str:
    """A title with the limits of some scores, since a figure is often copied without its page."""
    every = list(scopes)
    flags = {"invented": "invented data", "partial": "partial test sets", "seen": "not held out"}
    marks = [text for flag, text in flags.items() if any(scored[flag] for scored in every)]
    return f"{title} ({', '.join(marks)})" if marks else title


def _looks() -> Iterator[dict[str, Any]]:
    """A colour and a marker for each model in turn."""
    colours = (style.BLUE, style.ORANGE, style.GREEN, style.PINK, style.SKY, "black")
    for colour, marker in zip(cycle(colours), cycle("osD^vPX")):
        yield {"color": colour, "marker": marker, "markersize": 4}


def _add_legend(figure: Figure, looks: Mapping[str, Mapping[str, Any]]) -> None:
    handles = [Line2D([], [], **look) for look in looks.values()]
    legend = figure.legend(handles, looks, loc="outside lower center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


@checks_keywords
def curves(reports: Report | Mapping[str, Report]) -> Figure:
    """Draw the precision-recall and reliability curves of each stratum.

    Parameters
    ----------
    reports : Report or dict
        What `evaluate` gave, or a dict of several such reports by name.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, to show or to save with `savefig`.

    Examples
    --------
    >>> _ = gffzarr.predict(run, store, "predictions")
    >>> gffzarr.plot.curves(gffzarr.evaluate(store, "predictions")).savefig("curves.png")
    """
    named = {"the model": reports} if isinstance(reports, Report) else reports
    tables = {name: r.histograms for name, r in named.items() if r.histograms is not None}
    if len(tables) < max(len(named), 1):
        raise InputError("These scores have no probabilities, so they have no curves.")
    title = marked("Probabilities of water", (report["scored"] for report in named.values()))
    return draw_curves(tables, title)


def draw_curves(tables: Mapping[str, pd.DataFrame], title: str) -> Figure:
    """A column for each stratum that has pixels, from each model's `Report.histograms`."""
    strata = {
        stratum.title: {model: stratum.histogram(rows) for model, rows in tables.items()}
        for stratum in STRATA.values()
    }
    strata = {name: found for name, found in strata.items() if np.any(list(found.values()))}
    if not strata:
        raise InputError("These scores have no labelled pixel, so they have no curves.")
    figure = style.Picture((max(3.1 * len(strata) + 0.6, 7), 8.4), layout="constrained")
    grid = figure.subplots(3, len(strata), squeeze=False, sharey="row", height_ratios=(3, 3, 1.3))
    looks = dict(zip(tables, _looks(), strict=False))
    for (name, histograms), column in zip(strata.items(), grid.T, strict=True):
        column[0].set_title(name)
        _draw_stratum(column, histograms, looks)
    labels = ("Precision", "Share that was water", "Share of pixels")
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set_ylabel(label)
    grid[2, 0].set_ylim(min(grid[2, 0].get_ylim()[0], 0.008), 1.5)
    _add_legend(figure, looks | {"no skill (top); perfectly reliable (middle)": _REFERENCE})
    figure.suptitle(title)
    return figure


def _draw_stratum(
    column: Iterable[Axes],
    histograms: Mapping[str, np.ndarray],
    looks: Mapping[str, Mapping[str, Any]],
) -> None:
    ranking, reliable, sizes = column
    for model, histogram in histograms.items():
        curve, bins = precision_recall(histogram), reliability(histogram)
        # Each precision holds down to the next recall, so the area below is the average precision.
        recall, precision = [*curve["recall"], 0], [*curve["precision"], *curve["precision"][-1:]]
        if precision:
            ranking.plot(recall, precision, drawstyle="steps-post", markevery=0.2, **looks[model])
        reliable.plot(bins["probability"], bins["observed"], **looks[model])
        sizes.plot(bins["probability"], np.divide(bins["pixels"], histogram.sum()), **looks[model])
    dry, water = np.sum(list(histograms.values()), axis=(0, 2))
    ranking.axhline(water / (dry + water), **_REFERENCE)
    reliable.plot([0, 1], [0, 1], **_REFERENCE)
    ranking.set(xlabel="Recall", xlim=_UNIT, ylim=_UNIT)
    reliable.set(xlim=_UNIT, ylim=_UNIT, xticklabels=[])
    sizes.set(xlabel="Predicted probability", xlim=_UNIT, yscale="log")
    for axes in (ranking, reliable, sizes):
        axes.grid(color=style.DRY)


@checks_keywords
def skill(scores: Skill) -> Figure:
    """Draw the overall scores against the number of days hidden.

    Parameters
    ----------
    scores : Skill
        What `gffzarr.scoring.skill` gave.

    Returns
    -------
    matplotlib.figure.Figure
        The figure, to show or to save with `savefig`.

    Examples
    --------
    >>> _ = gffzarr.predict(run, store, "predictions")
    >>> _ = gffzarr.predict(run, store, "three-days-ahead", issue_days_before=3)
    >>> scores = gffzarr.scoring.skill(store, ["predictions", "three-days-ahead"])
    >>> gffzarr.plot.skill(scores).savefig("skill.png")
    """
    rows = [
        ("the model", row[DAYS_HIDDEN], metric, (row["overall"] or {}).get(metric), np.nan)
        for row in scores["rows"]
        for metric in _SKILL_TITLES
    ]
    table = pd.DataFrame(rows, columns=["model", DAYS_HIDDEN, "metric", "mean", "std"])
    return draw_skill(table, marked("Skill against the days hidden", [scores["scored"]]))


def draw_skill(table: pd.DataFrame, title: str) -> Figure:
    """Draw a table with the columns `model`, `issue_days_before`, `metric`, `mean` and `std`."""
    table = table.dropna(subset="mean")
    metrics = [metric for metric in _SKILL_TITLES if metric in set(table["metric"])] or ["f1"]
    figure = style.Picture((max(3.7 * len(metrics), 7), 4), layout="constrained")
    looks = dict(zip(table["model"].unique(), _looks(), strict=False))
    for metric, axes in zip(
        metrics, figure.subplots(1, len(metrics), squeeze=False)[0], strict=True
    ):
        for model, look in looks.items():
            rows = table[(table["model"] == model) & (table["metric"] == metric)]
            days, mean, std = rows[DAYS_HIDDEN], rows["mean"], rows["std"]
            axes.plot(days, mean, **look)
            axes.fill_between(days, mean - std, mean + std, color=look["color"], alpha=0.12, lw=0)
        axes.set(title=_SKILL_TITLES[metric], xlabel="Days hidden (0 is a hindcast)")
        axes.set_xticks(sorted(table[DAYS_HIDDEN].unique()))
        axes.ticklabel_format(axis="y", useOffset=False)
        axes.grid(color=style.DRY)
    if list(looks) != ["the model"]:
        _add_legend(figure, looks)
    figure.suptitle(title)
    return figure
