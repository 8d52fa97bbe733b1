"""Commands that make, describe or check a store."""

import json
from typing import Annotated

import typer

from gffzarr.cli.options import (
    Scheduler,
    StorageOptions,
    StoreArgument,
    cluster,
    parse_storage_options,
    split_commas,
    with_flags,
)

app = typer.Typer()
Scratch = Annotated[
    str | None, typer.Option(help="A folder or bucket for downloads and unpacked files.")
]
ReleaseOptions = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="An fsspec option for RELEASE alone. Repeatable."),
]


@app.command()
def ingest(
    release: Annotated[
        str, typer.Argument(help="A folder or URL of the files or zips, or zenodo:14184289.")
    ],
    store: StoreArgument,
    roi: Annotated[
        list[str] | None, typer.Option(help="An ROI id or pattern, such as '45*'. Repeatable.")
    ] = None,
    layer: Annotated[
        list[str] | None, typer.Option(help="A layer to take besides the labels. Repeatable.")
    ] = None,
    extras: Annotated[
        bool, typer.Option("--extras", help="Also take the ROIs of extras.zip, into no fold.")
    ] = False,
    compact: Annotated[
        bool, typer.Option("--compact", help="Round radar to 10 mantissa bits.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Write ROIs that the store holds anew.")
    ] = False,
    coastline: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Coastlines or land polygons to measure from."),
    ] = None,
    scratch: Scratch = None,
    release_option: ReleaseOptions = None,
    storage_option: StorageOptions = None,
    scheduler: Scheduler = None,
) -> None:
    """Turn the published release into cubes. A rerun adds only what is missing."""
    from gffzarr import ingest as library

    try:
        with cluster(scheduler):
            report = library.ingest(
                release,
                store,
                rois=split_commas(roi),
                layers=split_commas(layer),
                extras=extras,
                compact=compact,
                replace=replace,
                coastline=coastline,
                scratch=scratch,
                storage_options=parse_storage_options(storage_option),
                release_options=parse_storage_options(release_option) or None,
            )
    except library.IngestFailed as error:
        typer.echo(with_flags(str(error.report)), err=True)
        raise typer.Exit(1) from error
    typer.echo(with_flags(str(report)))


@app.command()
def info(
    store: StoreArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every name.")] = False,
    storage_option: StorageOptions = None,
) -> None:
    """Say what a store holds, and what it lacks."""
    import gffzarr

    opened = gffzarr.open(store, parse_storage_options(storage_option))
    typer.echo(json.dumps(opened.info(), indent=2) if as_json else opened)


@app.command()
def verify(
    store: StoreArgument,
    against: Annotated[
        str | None, typer.Option(metavar="RELEASE", help="Also compare every value with this.")
    ] = None,
    scratch: Scratch = None,
    release_option: ReleaseOptions = None,
    storage_option: StorageOptions = None,
    scheduler: Scheduler = None,
) -> None:
    """Name anything missing, truncated or altered. The next ingest repairs it."""
    import gffzarr

    with cluster(scheduler):
        verdict = gffzarr.verify(
            store,
            against,
            scratch=scratch,
            storage_options=parse_storage_options(storage_option),
            release_options=parse_storage_options(release_option),
            progress=True,
        )
    typer.echo(verdict)
    raise typer.Exit(0 if verdict.ok else 1)


@app.command()
def prune(
    store: StoreArgument,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    storage_option: StorageOptions = None,
) -> None:
    """Delete replaced cubes and old index tables. Readers that still use them will fail."""
    import gffzarr
    from gffzarr.store import revisions

    keys = revisions.prune(gffzarr.open(store, parse_storage_options(storage_option)), dry_run)
    typer.echo("\n".join([*keys, f"{'Would delete' if dry_run else 'Deleted'} {len(keys)}."]))
