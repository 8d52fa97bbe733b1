"""`gffzarr benchmark`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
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
from gffzarr.errors import InputError, check_known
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
        typer.Option(
            help="A name, a recipe or MODULE:FACTORY. Repeatable. By default the paper's rows."
        ),
    ] = None,
    config: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A model's settings, as for train. Repeatable."),
    ] = None,
    runs: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=PATH", help="Finished runs; PATH has {fold} and {seed}. Repeatable."
        ),
    ] = None,
    predictions: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=PATH", help="Finished cubes or GeoTIFFs, as for --runs."),
    ] = None,
    trust: Annotated[
        str | None,
        typer.Option(help="Allow --runs to import MODULE:FACTORY, or to load a 'pickle'."),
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
    days_hidden: Annotated[
        list[int] | None,
        typer.Option(metavar="N", help="Also score forecasts made N days ahead. Repeatable."),
    ] = None,
    probability: Annotated[
        bool, typer.Option(help="Write and score probabilities beside the classes.")
    ] = True,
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
    finished = [*_finished("runs", runs, trust), *_finished("predictions", predictions, None)]
    with cluster(scheduler), _own_flag_for_trust():
        results = benchmarking.benchmark(
            store,
            out,
            [*(split_commas(model) or []), *(config or []), *finished] or None,
            fold or range(PARTITIONS),
            seeds,
            mask=mask,
            days_hidden=days_hidden or (),
            probability=probability,
            storage_options=parse_storage_options(storage_option),
            progress=True,
            **overrides,
        )
    typer.echo(f"{markdown(results)}\nWrote report.html, and tables as .md, .csv and .tex.")


def _finished(kind: str, pairs: list[str] | None, trust: str | None) -> Iterator[dict[str, Any]]:
    for pair in pairs or ():
        name, _, path = pair.partition("=")
        if not (name and path):
            raise InputError(f"--{kind} takes NAME=PATH, such as 'mine=mine/fold-{{fold}}'.")
        yield {name: {kind: path, "trust": trust}}


@contextmanager
def _own_flag_for_trust() -> Iterator[None]:
    """Other commands spell `trust` as --model, which here names a model to train."""
    try:
        yield
    except InputError as error:
        error.args = (re.sub(r"`trust='([^']*)'`", r"--trust \1", str(error)),)
        raise
