"""The benchmark's tables, and their Markdown and LaTeX."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gffzarr.benchmarking import paper
from gffzarr.benchmarking.results import OURS, PAPERS, Results
from gffzarr.scoring import LEVEL, STRATA, TITLES, interval_text, signed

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


class ScoreTable(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def tables(results: Results) -> list[ScoreTable]:
    tracks = [_track(results, title, strata) for title, strata in _TRACKS.items()]
    return [*tracks, _differences(results)]


def _lines(results: Results) -> Iterator[tuple[str, str, str]]:
    """Source, model and title, with each of the paper's rows under the model of its name."""
    for model in dict.fromkeys([*results.models, *paper.TITLES]):
        if model in results.models:
            yield OURS, model, model
        if model in paper.TITLES:
            yield PAPERS, model, f"{paper.TITLES[model]} (paper)"


def _track(results: Results, title: str, strata: tuple[str, ...]) -> ScoreTable:
    summary = results.summary.to_dict("index")

    def entry(source: str, *key: str) -> str:
        if not (score := summary.get((source, *key))):
            return "-"
        if source == PAPERS:
            return f"{score['mean']:.2f} ± {score['std']:.2f}"
        spread = f" ± {score['std']:.3f}" if score["folds"] > 1 else ""
        fewer = f" ({score['folds']})" if score["folds"] < len(results.folds) else ""
        return f"{score['mean']:.3f}{spread}{fewer}"

    columns = [(stratum, metric) for stratum in strata for metric in paper.METRICS]
    return ScoreTable(
        title,
        ["Model", *(f"{STRATA[stratum].title} {TITLES[metric]}" for stratum, metric in columns)],
        [
            [name, *(entry(source, model, *column) for column in columns)]
            for source, model, name in _lines(results)
        ],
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
        return re.sub(r"[\\`*_<>|&]|\](?=\()", r"\\\g<0>", value)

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
        return re.sub(r'"(?=\w)', "``", value).translate(str.maketrans(_LATEX))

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
