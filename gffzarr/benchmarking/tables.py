"""The benchmark's tables, and their Markdown and LaTeX."""

import re
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple

from gffzarr.benchmarking import paper
from gffzarr.benchmarking.results import OURS, PAPERS, Results
from gffzarr.scoring import (
    ALL_TITLES,
    DAYS_HIDDEN,
    LEVEL,
    LOWER_IS_BETTER,
    PROBABILITY_TITLES,
    STRATA,
    cell,
    interval_text,
    signed,
)

_TRACKS = {
    "Track 1: all floods, and those labelled by Kuro Siwo": ("overall", "kurosiwo"),
    "Track 2: coastal and inland floods": ("coastal", "inland"),
}
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"±": r"$\pm$", '"': "''", "[": "{[}", "]": "{]}"},
}


class Best(str):
    """A cell that holds the best score of its column, which tables set in bold."""


class ScoreTable(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def tables(results: Results) -> list[ScoreTable]:
    """Every table that has something to show."""
    lines = list(_lines(results))
    found = [
        _means(results, title, lines, strata, paper.METRICS) for title, strata in _TRACKS.items()
    ]
    found += [
        _differences(results),
        _means(
            results,
            "Probabilities: Brier score, where lower is better, and average precision (AP)",
            [(OURS, model, model) for model in results.histograms],
            tuple(STRATA),
            tuple(PROBABILITY_TITLES),
        ),
        _seeds(results),
        _skill(results),
    ]
    return [table for table in found if table.rows]


def _lines(results: Results) -> Iterator[tuple[str, str, str]]:
    """Source, model and title, with each of the paper's rows under the model of its name."""
    for model in dict.fromkeys([*results.models, *paper.TITLES]):
        if model in results.models:
            yield OURS, model, model
        if model in paper.TITLES:
            yield PAPERS, model, f"{paper.TITLES[model]} (paper)"


def _mean_text(results: Results, score: Mapping[Any, Any] | None, metric: str) -> str:
    if not score:
        return "-"
    spread = f" ± {cell(score['std'], metric)}" if score["folds"] > 1 else ""
    fewer = f" ({score['folds']})" if score["folds"] < len(results.folds) else ""
    return f"{cell(score['mean'], metric)}{spread}{fewer}"


def _means(
    results: Results,
    title: str,
    lines: list[tuple[str, str, str]],
    strata: tuple[str, ...],
    metrics: tuple[str, ...],
) -> ScoreTable:
    """A row for each of `lines`, with the best of those measured here marked in each column."""
    summary = results.summary.to_dict("index")

    def column(stratum: str, metric: str) -> Iterator[str]:
        scores = [
            (source, summary.get((source, model, stratum, metric))) for source, model, _ in lines
        ]
        ours = [score["mean"] for source, score in scores if score and source == OURS]
        best = (min if metric in LOWER_IS_BETTER else max)(ours, default=None)
        for source, score in scores:
            if score and source == PAPERS:
                yield f"{score['mean']:.2f} ± {score['std']:.2f}"
            else:
                text = _mean_text(results, score, metric)
                # Scores that print alike are marked alike.
                leads = (
                    score and len(ours) > 1 and cell(score["mean"], metric) == cell(best, metric)
                )
                yield Best(text) if leads else text

    keys = list(product(strata, metrics))
    columns = [[name for _, _, name in lines], *(list(column(*key)) for key in keys)]
    headings = [f"{STRATA[stratum].title} {ALL_TITLES[metric]}" for stratum, metric in keys]
    return ScoreTable(
        title, ["Model", *headings], [list(row) for row in zip(*columns, strict=True)]
    )


def _seeds(results: Results) -> ScoreTable:
    found = results.over_seeds.to_dict("index")

    def entry(model: str, stratum: str) -> str:
        if not (score := found.get((model, stratum, "f1"))):
            return "-"
        return "{mean:.3f} ± {std:.3f} [{min:.3f}, {max:.3f}]".format_map(score)

    seeds = results.scores.groupby("model")["seed"].nunique()
    return ScoreTable(
        "Spread over seeds of the mean F1 over folds, with the lowest and the highest",
        ["Model", "Seeds", *(stratum.title for stratum in STRATA.values())],
        [
            [model, str(seeds[model]), *(entry(model, stratum) for stratum in STRATA)]
            for model in results.models
            if seeds[model] > 1
        ],
    )


def _skill(results: Results) -> ScoreTable:
    overall = results.skill[results.skill["stratum"] == "overall"]
    metrics = ("f1", "f1_water", *PROBABILITY_TITLES)
    rows = []
    for (model, days), scores in overall.groupby(["model", DAYS_HIDDEN], sort=False):
        found = scores.set_index("metric").to_dict("index")
        texts = (_mean_text(results, found.get(metric), metric) for metric in metrics)
        rows.append([str(model), str(days), *texts])
    return ScoreTable(
        "Overall skill against the number of days hidden before the flood",
        ["Model", "Days hidden", *(ALL_TITLES[metric] for metric in metrics)],
        rows,
    )


def _differences(results: Results) -> ScoreTable:
    first, *others = results.models
    rows = results.differences.astype(object).where(results.differences.notna(), None)
    found = {(r["model_a"], r["model_b"], r["stratum"]): r for r in rows.to_dict("records")}

    def entry(other: str, stratum: str) -> str:
        if not (row := found.get((first, other, stratum))) or row["difference"] is None:
            return "-"
        return f"{signed(row['difference'])} {interval_text(row)}".removesuffix(" -")

    return ScoreTable(
        f"F1 of {first} less that of each other model, pooled over folds, "
        f"with a {LEVEL:.0%} interval over sites",
        ["Model", *(stratum.title for stratum in STRATA.values())],
        [[other, *(entry(other, stratum) for stratum in STRATA)] for other in others],
    )


def markdown(results: Results) -> str:
    def text(value: str) -> str:
        escaped = re.sub(r"[\\`*_<>|&]|\](?=\()", r"\\\g<0>", value)
        return f"**{escaped}**" if isinstance(value, Best) else escaped

    lines = [f"- {text(note)}" for note in results.notes]
    for table in tables(results):
        rows = [[text(value) for value in row] for row in (table.headings, *table.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines += ["", f"## {text(table.title)}", ""]
        lines += [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
    return "\n".join(lines) + "\n"


def latex(results: Results) -> str:
    """A float for each table. It needs the packages booktabs and graphicx."""

    def text(value: str) -> str:
        escaped = re.sub(r'"(?=\w)', "``", value).translate(str.maketrans(_LATEX))
        return rf"\textbf{{{escaped}}}" if isinstance(value, Best) else escaped

    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for table in tables(results):
        head, *body = (" & ".join(map(text, row)) + r" \\" for row in (table.headings, *table.rows))
        lines += [
            r"\begin{table}",
            rf"\caption{{{text(' '.join([f'{table.title}.', *results.notes]))}}}",
            r"\resizebox{\linewidth}{!}{\begin{tabular}{l" + "c" * len(table.headings[1:]) + "}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)
