"""The files that a benchmark ends with."""

from gffzarr.benchmarking import report, tables
from gffzarr.benchmarking.results import Results
from gffzarr.io import Storage
from gffzarr.store import Snapshot


def publish(store: Snapshot, storage: Storage, results: Results) -> None:
    """Write the tables, the figures and the report to the benchmark's folder."""
    for key, text in {
        "scores.csv": results.scores.to_csv(index=False),
        "differences.csv": results.differences.to_csv(index=False),
        "tables.csv": results.summary.to_csv(),
        "tables.md": tables.markdown(results),
        "tables.tex": tables.latex(results),
        "report.html": report.html(store, storage, results),
    }.items():
        storage.write(key, text.encode())
