"""`gffzarr predict`."""

from typing import Annotated

import typer

from gffzarr.cli.options import StorageOptions, StoreArgument, parse_storage_options
from gffzarr.errors import counted

app = typer.Typer()


@app.command()
def predict(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="A run's folder or URL. Several make an ensemble."),
    ],
    store: StoreArgument,
    out: Annotated[str, typer.Argument(metavar="OUT", help="A folder or URL for the predictions.")],
    fold: Annotated[int | None, typer.Option(help="0 to 4. By default the run's.")] = None,
    split: Annotated[str, typer.Option(help="train, val, test or all.")] = "test",
    overlap: Annotated[
        bool, typer.Option("--overlap", help="Blend half-overlapping windows, for seamless maps.")
    ] = False,
    issue_days_before: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Hide the last N days, and calibrate for that. By default as trained."
        ),
    ] = None,
    cog: Annotated[
        bool, typer.Option("--cog", help="Write cloud-optimised GeoTIFFs too, in OUT/cog.")
    ] = False,
    probability: Annotated[
        bool, typer.Option(help="Write the calibrated probability beside the class.")
    ] = True,
    model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MODULE:FACTORY",
            help="Allow importing a run's own model, or 'pickle' for a saved one. Repeatable.",
        ),
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Tiles in a batch.")] = 16,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    precision: Annotated[str, typer.Option(help="auto, float32 or bfloat16.")] = "auto",
    skip_incomplete: Annotated[
        bool, typer.Option("--skip-incomplete", help="Leave out, by name, ROIs that lack a layer.")
    ] = False,
    include_built: Annotated[
        bool, typer.Option("--include-built", help="Predict ROIs from outside the release too.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace other predictions in OUT.")
    ] = False,
    storage_option: StorageOptions = None,
) -> None:
    """Write a run's predictions as a Zarr cube for each ROI. The same command again resumes."""
    from gffzarr import prediction

    covered = prediction.predict(
        runs,
        store,
        out,
        fold,
        split,
        overlap=overlap,
        issue_days_before=issue_days_before,
        cog=cog,
        probability=probability,
        trust=model[0] if model and len(model) == 1 else model,
        batch_size=batch_size,
        device=device,
        precision=precision,
        skip_incomplete=skip_incomplete,
        include_built=include_built,
        overwrite=overwrite,
        storage_options=parse_storage_options(storage_option),
        progress=True,
    )
    typer.echo(f"Predicted {covered['tiles']} tiles of {counted(len(covered['rois']), 'ROI')}.")
