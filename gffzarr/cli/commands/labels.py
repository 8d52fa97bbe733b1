"""Commands that make and clean flood labels."""

from typing import Annotated

import typer

from gffzarr.cli.options import Scheduler, StorageOptions, cluster, parse_storage_options

app = typer.Typer()

Majority = Annotated[str, typer.Option(help="The 5×5 majority window: square, disk or none.")]
MinPixels = Annotated[int, typer.Option(help="Smaller blobs and holes are removed.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace other labels in OUT.")]
Rasters = Annotated[
    list[str] | None, typer.Option(metavar="FILE", help="A GeoTIFF or VRT on any grid. Repeatable.")
]


@app.command()
def postprocess(
    source: Annotated[
        str, typer.Argument(metavar="IN", help="Classes or logits: a GeoTIFF, Zarr group or store.")
    ],
    out: Annotated[str, typer.Argument(help="A GeoTIFF if it ends in .tif; else a Zarr group.")],
    roi: Annotated[str | None, typer.Option(help="The ROI, if IN is a store.")] = None,
    variable: Annotated[str | None, typer.Option(help="The array, if IN has several.")] = None,
    worldcover: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="A GeoTIFF (repeatable), or 'roi' for the ROI's layer."),
    ] = None,
    window: Majority = "square",
    min_pixels: MinPixels = 50,
    overwrite: Overwrite = False,
    storage_option: StorageOptions = None,
    scheduler: Scheduler = None,
) -> None:
    """Blend logits, smooth classes, remove small blobs, and tell flood from permanent water."""
    from gffzarr.labels import postprocess_to

    with cluster(scheduler):
        cleaned = postprocess_to(
            source,
            out,
            roi=roi,
            variable=variable,
            worldcover="roi" if worldcover == ["roi"] else worldcover,
            window=window,
            min_pixels=min_pixels,
            overwrite=overwrite,
            storage_options=parse_storage_options(storage_option),
            progress=True,
        )
    typer.echo(f"Cleaned {len(cleaned.chunks)} mapped tiles.")


@app.command()
def label(
    out: Annotated[str, typer.Argument(help="A new folder, or a URL such as s3://bucket/labels.")],
    post: Annotated[
        list[str],
        typer.Option(
            metavar="SCENE",
            help="An in-event scene: FILE.tif, VV.tif,VH.tif, a VRT, or a folder or quoted pattern "
            "of its parts. Of several scenes, the most flooded wins.",
        ),
    ],
    pre: Annotated[
        list[str] | None,
        typer.Option(metavar="SCENE", help="A pre-event scene. Repeatable, oldest first."),
    ] = None,
    hand: Rasters = None,
    dem: Rasters = None,
    worldcover: Rasters = None,
    rivers: Annotated[
        str | None, typer.Option(metavar="FILE", help="RiverATLAS lines to start the search from.")
    ] = None,
    mapper: Annotated[str, typer.Option(help="threshold, vit, snunet or ensemble.")] = "threshold",
    weights: Annotated[
        str | None, typer.Option(help="A folder or URL with the networks' published files.")
    ] = None,
    device: Annotated[str, typer.Option(help="For the networks: auto, cpu or cuda.")] = "auto",
    units: Annotated[str, typer.Option(help="auto, db, linear or amplitude.")] = "auto",
    window: Majority = "square",
    min_pixels: MinPixels = 50,
    max_tiles: Annotated[int, typer.Option(help="The most tiles to map from --rivers.")] = 2500,
    overwrite: Overwrite = False,
    storage_option: StorageOptions = None,
    scheduler: Scheduler = None,
) -> None:
    """Map a flood in Sentinel-1 scenes. The result is model-labelled."""
    from gffzarr.labels import label_to

    with cluster(scheduler):
        labels = label_to(
            out,
            post,
            pre,
            hand=hand,
            dem=dem,
            worldcover=worldcover,
            rivers=rivers,
            mapper=mapper,
            weights=weights,
            device=device,
            units=units,
            window=window,
            min_pixels=min_pixels,
            max_tiles=max_tiles,
            overwrite=overwrite,
            storage_options=parse_storage_options(storage_option),
            progress=True,
        )
    facts = labels.attributes
    typer.echo(
        f"Model-labelled by {facts['mapper']} from {facts['post_scene']}: "
        f"{labels.flood_km2:.2f} km² of flood; {len(labels.tiles)} tiles, {labels.flooded_tiles} "
        f"flooded, and {facts['dropped_tiles']} more without radar."
    )
    if not pre and not worldcover:
        typer.echo("Without --pre or --worldcover, permanent water counts as flood.")
