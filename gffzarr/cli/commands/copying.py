"""`gffzarr copy`."""

from typing import Annotated

import typer

from gffzarr.cli.options import (
    Scheduler,
    StorageOptions,
    StoreArgument,
    cluster,
    parse_storage_options,
    split_commas,
)

app = typer.Typer()


@app.command()
def copy(
    store: StoreArgument,
    dest: Annotated[str, typer.Argument(help="An empty folder or prefix, or an earlier copy.")],
    roi: Annotated[
        list[str] | None, typer.Option(help="An ROI id or pattern, such as '45*'. Repeatable.")
    ] = None,
    bbox: Annotated[
        str | None, typer.Option(metavar="W,S,E,N", help="Only ROIs with a tile in this box.")
    ] = None,
    layer: Annotated[
        list[str] | None, typer.Option(help="A layer to take besides the labels. Repeatable.")
    ] = None,
    dest_option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An fsspec option for DEST alone. Repeatable."),
    ] = None,
    storage_option: StorageOptions = None,
    scheduler: Scheduler = None,
) -> None:
    """Copy some ROIs and layers into a store of their own. A rerun adds only what is missing."""
    import gffzarr

    with cluster(scheduler):
        copied = gffzarr.copy(
            store,
            dest,
            rois=split_commas(roi),
            bbox=bbox.split(",") if bbox else None,
            layers=split_commas(layer),
            storage_options=parse_storage_options(storage_option),
            dest_options=parse_storage_options(dest_option),
            progress=True,
        )
    typer.echo(f"The copy holds all {len(copied)} of the chosen ROIs.")
