"""Commands that go to the public sources: a new ROI, and a forecast."""

from typing import Annotated, Any

import typer

from gffzarr.cli.options import (
    Scheduler,
    StorageOptions,
    StoreArgument,
    cluster,
    parse_storage_options,
)

app = typer.Typer()

DryRun = Annotated[
    bool, typer.Option("--dry-run", help="List what would be fetched and what is lacking.")
]


@app.command()
def build(
    recipe: Annotated[str, typer.Argument(help="A YAML file with an area, a date and sources.")],
    store: StoreArgument,
    dry_run: DryRun = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Write the ROI anew if it was built before.")
    ] = False,
    storage_option: StorageOptions = None,
    scheduler: Scheduler = None,
) -> None:
    """Add an ROI for any place and date to a store. A rerun adds only what is missing."""
    from gffzarr import build as library

    if dry_run:
        typer.echo(library.dry_run(recipe))
        return
    loaded, options = library.Recipe.load(recipe), parse_storage_options(storage_option)
    with cluster(scheduler):
        built = library.build(
            loaded, store, replace=replace, storage_options=options, progress=True
        )
    typer.echo(built)


@app.command()
def forecast(
    run: Annotated[str, typer.Argument(help="A folder or URL that `gffzarr train` wrote.")],
    out: Annotated[str, typer.Argument(help="A new folder or URL for the results.")],
    bbox: Annotated[str, typer.Option(metavar="W,S,E,N", help="The area, in degrees.")],
    date: Annotated[str, typer.Option(metavar="DAY", help="The day to forecast: 2022-08-30.")],
    issued: Annotated[
        str | None, typer.Option(metavar="DAY", help="Use only radar from before this day.")
    ] = None,
    sources: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A recipe, for its `sources` and its cache settings."),
    ] = None,
    threshold: Annotated[
        float, typer.Option(help="The probability above which a pixel is outlined as flood.")
    ] = 0.5,
    store: Annotated[
        str | None, typer.Option(help="A store to keep the model's inputs in.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="The import path of the run's own model, to trust it.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier forecast in OUT.")
    ] = False,
    dry_run: DryRun = False,
    storage_option: StorageOptions = None,
    scheduler: Scheduler = None,
) -> None:
    """Map the probability of flood for any place and day, with a trained model."""
    from gffzarr import forecast as library

    request: dict[str, Any] = {"bbox": bbox, "date": date, "issued": issued, "sources": sources}
    request |= {"trust": model, "storage_options": parse_storage_options(storage_option)}
    if dry_run:
        typer.echo(library.dry_run(run, **request))
        return
    request |= {"threshold": threshold, "store": store, "device": device, "overwrite": overwrite}
    with cluster(scheduler):
        typer.echo(library.forecast(run, out, progress=True, **request))
