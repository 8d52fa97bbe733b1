"""Commands that take a store's contents out: as a figure, or as files."""

from pathlib import Path
from typing import Annotated

import typer

from gffzarr.cli.commands.scoring import Mask, check_figure_path
from gffzarr.cli.options import (
    StorageOptions,
    StoreArgument,
    parse_storage_options,
    split_commas,
)
from gffzarr.errors import InputError

app = typer.Typer()
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files of the same name.")]


@app.command()
def plot(
    store: StoreArgument,
    roi: Annotated[
        str | None, typer.Argument(help="An ROI's id; without one, a map of all.")
    ] = None,
    tile: Annotated[int | None, typer.Option(help="Draw this tile with its context.")] = None,
    layer: Annotated[str | None, typer.Option(help="floodmap, s1, dem or hand.")] = None,
    predictions: Annotated[
        str | None,
        typer.Option(metavar="PLACE", help="Draw their hits, misses and false alarms."),
    ] = None,
    worst: Annotated[
        int | None,
        typer.Option(metavar="N", help="Draw the N tiles where the predictions are most wrong."),
    ] = None,
    mask: Mask = "worldcover",
    out: Annotated[Path | None, typer.Option(help="A .png, .pdf or .svg file.")] = None,
    overwrite: Overwrite = False,
    storage_option: StorageOptions = None,
) -> None:
    """Draw a map of all ROIs, a whole ROI, one tile, or a prediction's errors."""
    import gffzarr

    if roi is None and (tile is not None or layer):
        raise InputError("--tile and --layer need an ROI.")
    if predictions is None and worst is not None:
        raise InputError("--worst needs --predictions.")
    if predictions is not None and (tile is not None or layer):
        raise InputError("--predictions goes with an ROI or --worst, not with --tile or --layer.")
    check_figure_path(out)
    opened = gffzarr.open(store, parse_storage_options(storage_option))
    if predictions is not None and roi is not None and worst is None:
        figure = gffzarr.plot.outcomes(opened, predictions, roi, mask=mask)
        name = f"{roi}-outcomes"
    elif predictions is not None:
        count = 12 if worst is None else worst
        figure = gffzarr.plot.worst_tiles(opened, predictions, roi, count, mask=mask)
        name = f"{roi}-worst-tiles" if roi else "worst-tiles"
    elif roi is None:
        figure, name = gffzarr.plot.rois(opened), "rois"
    elif tile is None:
        figure, name = gffzarr.plot.roi(opened, roi, layer), f"{roi}-{layer}" if layer else roi
    else:
        figure, name = gffzarr.plot.tile(opened, roi, tile), f"{roi}-tile-{tile}"
    path = out.expanduser() if out else Path(f"{name}.png")
    if out is None and path.exists() and not overwrite:
        raise InputError(f"{path} exists. Name a file with --out, or use --overwrite.")
    figure.savefig(path)
    typer.echo(path)


@app.command()
def export(
    store: StoreArgument,
    roi: Annotated[str, typer.Argument(help="An ROI's id.")],
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A folder or URL for the files.")],
    layer: Annotated[list[str] | None, typer.Option(help="Only this layer. Repeatable.")] = None,
    overwrite: Overwrite = False,
    storage_option: StorageOptions = None,
) -> None:
    """Write an ROI as COGs and NetCDF, for QGIS."""
    import gffzarr

    opened = gffzarr.open(store, parse_storage_options(storage_option))
    files = gffzarr.export(opened, roi, folder, layers=split_commas(layer), overwrite=overwrite)
    typer.echo(f"Wrote {', '.join(files)}")
