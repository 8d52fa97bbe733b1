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


def _day(text: str) -> Any:
    return typer.Option(metavar="DAY", help=text)


def _file(text: str) -> Any:
    return typer.Option(metavar="FILE", help=text)


@app.command()
def forecast(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="Folders or URLs that `gffzarr train` wrote."),
    ],
    out: Annotated[str, typer.Argument(help="A new folder or URL for the results.")],
    date: Annotated[str, _day("The first day to forecast: 2022-08-30.")],
    bbox: Annotated[
        str | None, typer.Option(metavar="W,S,E,N", help="The area, in degrees.")
    ] = None,
    area: Annotated[str | None, _file("The area as polygons, instead of --bbox.")] = None,
    area_layer: Annotated[str | None, typer.Option(help="The layer of --area to read.")] = None,
    until: Annotated[str | None, _day("The last day to forecast.")] = None,
    issued: Annotated[
        str | None, _day("Use no radar or weather that was observed or published from this day on.")
    ] = None,
    radar_before: Annotated[str | None, _day("Use only radar from before this day.")] = None,
    sources: Annotated[
        str | None, _file("A recipe, for its `sources` and its cache settings.")
    ] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Contact no provider.")] = False,
    members: Annotated[int, typer.Option(help="How many members of the weather ensemble.")] = 1,
    rain_factor: Annotated[
        list[float] | None,
        typer.Option(help="Multiply the rain by this. Repeat it for a member with each factor."),
    ] = None,
    districts: Annotated[str | None, _file("Polygons to tabulate the flood by.")] = None,
    district_field: Annotated[
        str | None, typer.Option(help="The column that names the districts.")
    ] = None,
    exposure: Annotated[str | None, _file("A raster or points of people or buildings.")] = None,
    exposure_field: Annotated[
        str | None, typer.Option(help="The column that says how many each point stands for.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(help="The probability above which a pixel is outlined as flood.")
    ] = 0.5,
    extrapolate: Annotated[
        bool, typer.Option("--extrapolate", help="Accept inputs far outside those of the training.")
    ] = False,
    store: Annotated[
        str | None, typer.Option(help="A store to keep the model's inputs in.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help="The import path of a run's own model, to trust it. Repeatable."),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an earlier forecast in OUT.")
    ] = False,
    dry_run: DryRun = False,
    storage_option: StorageOptions = None,
    scheduler: Scheduler = None,
) -> None:
    """Map the probability of flood for any place and days, with one trained model or several."""
    from gffzarr import forecast as library

    request: dict[str, Any] = {"bbox": bbox, "area": area, "area_layer": area_layer}
    request |= {"date": date, "until": until, "issued": issued, "radar_before": radar_before}
    request |= {"sources": sources, "offline": offline, "trust": model or None}
    request["storage_options"] = parse_storage_options(storage_option)
    if dry_run:
        typer.echo(library.dry_run(runs, **request))
        return
    request |= {"members": members, "rain_factor": rain_factor or 1, "extrapolate": extrapolate}
    request |= {"districts": districts, "district_field": district_field}
    request |= {"exposure": exposure, "exposure_field": exposure_field}
    request |= {"threshold": threshold, "store": store, "device": device, "overwrite": overwrite}
    with cluster(scheduler):
        typer.echo(library.forecast(runs, out, progress=True, **request))
