"""`gffzarr demo`."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to work.")] = Path(
        "demo-output"
    ),
    rois: Annotated[int, typer.Option(min=5, help="How many floods to invent.")] = 60,
    epochs: Annotated[int | None, typer.Option(min=1, help="Train for this long instead.")] = None,
) -> None:
    """Invent a small world, then ingest, train, score and forecast. Needs no network."""
    from gffzarr.demo import run_demo

    run_demo(folder, typer.echo, rois, epochs)
