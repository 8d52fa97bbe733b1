"""`gffzarr evaluate` and `gffzarr compare`."""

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
)
from gffzarr.errors import check_known

app = typer.Typer()

_PREDICTIONS = "What predict wrote, or a folder with <id>.tif for each ROI."
Fold = Annotated[
    int | None, typer.Option(help="0 to 4. By default the predictions' fold, or else 0.")
]
Split = Annotated[
    str | None,
    typer.Option(help="train, val, test or all. By default the predictions', or else test."),
]
Mask = Annotated[
    str, typer.Option(help="Permanent water to leave out: worldcover, or jrc (layer jrc_water).")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")]
SkipIncomplete = Annotated[
    bool,
    typer.Option(
        "--skip-incomplete",
        help="Leave out ROIs that lack a layer or a prediction, and mark the score partial.",
    ),
]
IncludeBuilt = Annotated[
    bool, typer.Option("--include-built", help="Count ROIs from outside the release too.")
]


@app.command()
def evaluate(
    store: StoreArgument,
    predictions: Annotated[str, typer.Argument(metavar="PREDICTIONS", help=_PREDICTIONS)],
    fold: Fold = None,
    split: Split = None,
    by: Annotated[
        list[str] | None,
        typer.Option(help="Add rows by continent, climate_zone, lead_time or roi. Repeatable."),
    ] = None,
    mask: Mask = "worldcover",
    as_json: AsJson = False,
    skip_incomplete: SkipIncomplete = False,
    include_built: IncludeBuilt = False,
    scheduler: Scheduler = None,
    storage_option: StorageOptions = None,
) -> None:
    """Score predictions against a store's labels."""
    from gffzarr import scoring
    from gffzarr.scoring import BREAKDOWNS

    breakdowns = split_commas(by) or []
    check_known("breakdown", breakdowns, BREAKDOWNS)
    with cluster(scheduler):
        report = scoring.evaluate(
            store,
            predictions,
            fold,
            split,
            mask=mask,
            skip_incomplete=skip_incomplete,
            include_built=include_built,
            storage_options=parse_storage_options(storage_option),
            progress=not as_json,
        )
    typer.echo(json.dumps(report, indent=2) if as_json else report.table(breakdowns))


@app.command()
def compare(
    store: StoreArgument,
    a: Annotated[str, typer.Argument(metavar="PREDICTIONS_A", help=_PREDICTIONS)],
    b: Annotated[str, typer.Argument(metavar="PREDICTIONS_B", help="Another model's.")],
    fold: Fold = None,
    split: Split = None,
    metric: Annotated[
        str, typer.Option(help="f1, f1_water, f1_background, precision, recall or iou.")
    ] = "f1",
    mask: Mask = "worldcover",
    as_json: AsJson = False,
    skip_incomplete: SkipIncomplete = False,
    include_built: IncludeBuilt = False,
    scheduler: Scheduler = None,
    storage_option: StorageOptions = None,
) -> None:
    """Give A's score less B's on the same tiles, with a 95% interval over sites."""
    from gffzarr import scoring

    with cluster(scheduler):
        comparison = scoring.compare(
            store,
            a,
            b,
            fold,
            split,
            metric=metric,
            mask=mask,
            skip_incomplete=skip_incomplete,
            include_built=include_built,
            storage_options=parse_storage_options(storage_option),
            progress=not as_json,
        )
    typer.echo(json.dumps(comparison, indent=2) if as_json else str(comparison))
