"""The files that a benchmark ends with."""

from gffzarr.benchmarking import report, tables
from gffzarr.benchmarking.results import Results
from gffzarr.io import Storage
from gffzarr.store import Snapshot


def publish(store: Snapshot, storage: Storage, results: Results) -> None:
    """Write the tables, the figures and the report to the benchmark's folder."""
    charts = report.figures(results)
    texts = {
        "scores.csv": results.scores.to_csv(index=False),
        "differences.csv": results.differences.to_csv(index=False),
        "curves.csv": results.curves.to_csv(index=False),
        "skill.csv": results.skill.to_csv(index=False),
        "tables.csv": results.summary.to_csv(),
        "tables.md": tables.markdown(results),
        "tables.tex": tables.latex(results),
        "report.html": report.html(store, storage, results, charts),
    }
    # An earlier benchmark in this folder may have had charts that this one lacks.
    storage.delete(f"figures/{name}.png" for name in report.FIGURES if name not in charts)
    storage.write_many(
        {f"figures/{name}.png": png for name, png in charts.items()}
        | {key: text.encode() for key, text in texts.items()}
    )
