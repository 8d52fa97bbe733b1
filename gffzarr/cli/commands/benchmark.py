"""`gffzarr benchmark`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gffzarr.cli.commands.scoring import Mask
from gffzarr.cli.commands.training import _parse_settings
from gffzarr.cli.options import (
    Scheduler,
    StorageOptions,
    StoreArgument,
    cluster,
    parse_storage_options,
    split_commas,
)
from gffzarr.errors import check_known
from gffzarr.schema import PARTITIONS

app = typer.Typer()


@app.command()
def benchmark(
    store: StoreArgument,
    out: Annotated[
        str, typer.Argument(metavar="OUT", help="A folder or URL for runs, tables and the report.")
    ],
    model: Annotated[
        list[str] | None,
        typer.Option(help="A name or MODULE:FACTORY. Repeatable. By default the paper's rows."),
    ] = None,
    config: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A model's settings, as for train. Repeatable."),
    ] = None,
    fold: Annotated[
        list[int] | None, typer.Option(help="0 to 4. Repeatable. By default all five.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Runs of each model in each fold.")] = 1,
    epochs: Annotated[int | None, typer.Option(help="For every model; 10 by default.")] = None,
    device: Annotated[str | None, typer.Option(help="auto, cpu, cuda or cuda:N.")] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A setting of every model. Repeatable."),
    ] = None,
    mask: Mask = "worldcover",
    skip_incomplete: Annotated[
        bool,
        typer.Option(
            "--skip-incomplete",
            help="Test only on ROIs that have every model's layers, and mark the tables partial.",
        ),
    ] = False,
    scheduler: Scheduler = None,
    storage_option: StorageOptions = None,
) -> None:
    """Train and score models on every fold, into tables and a report. It resumes."""
    from gffzarr import benchmarking, training
    from gffzarr.benchmarking import markdown

    options: dict[str, Any] = {"epochs": epochs, "device": device}
    overrides = _parse_settings(setting) | {k: v for k, v in options.items() if v is not None}
    check_known("setting", overrides, training.Settings.model_fields)
    overrides["skip_incomplete"] = skip_incomplete or overrides.get("skip_incomplete", False)
    with cluster(scheduler):
        results = benchmarking.benchmark(
            store,
            out,
            [*(split_commas(model) or []), *(config or [])] or None,
            fold or range(PARTITIONS),
            seeds,
            mask=mask,
            storage_options=parse_storage_options(storage_option),
            progress=True,
            **overrides,
        )
    typer.echo(f"{markdown(results)}\nWrote report.html, and tables as .md, .csv and .tex.")
