"""The commands that score: `evaluate`, `compare`, `skill` and `assess`."""

import json
from pathlib import Path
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
from gffzarr.errors import InputError, check_known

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


def check_figure_path(path: Path | None) -> None:
    """Refuse a place where a figure cannot be saved, before the work of drawing it."""
    if path and path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"{path} is not a .png, .pdf or .svg file.")
    if path and not path.expanduser().parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to hold {path.name}.")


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
    probability: Annotated[
        bool | None,
        typer.Option(help="Require or ignore probabilities. By default, any are scored."),
    ] = None,
    figure: Annotated[
        Path | None,
        typer.Option(help="Draw the precision-recall and reliability curves to this file."),
    ] = None,
    as_json: AsJson = False,
    skip_incomplete: SkipIncomplete = False,
    include_built: IncludeBuilt = False,
    scheduler: Scheduler = None,
    storage_option: StorageOptions = None,
) -> None:
    """Score predictions against a store's labels."""
    from gffzarr import plot, scoring
    from gffzarr.scoring import BREAKDOWNS

    check_figure_path(figure)
    if figure and probability is False:
        raise InputError("--figure draws probabilities, so it cannot go with --no-probability.")
    breakdowns = split_commas(by) or []
    check_known("breakdown", breakdowns, BREAKDOWNS)
    with cluster(scheduler):
        report = scoring.evaluate(
            store,
            predictions,
            fold,
            split,
            mask=mask,
            probability=True if figure else probability,
            skip_incomplete=skip_incomplete,
            include_built=include_built,
            storage_options=parse_storage_options(storage_option),
            progress=not as_json,
        )
    typer.echo(json.dumps(report, indent=2) if as_json else report.table(breakdowns))
    if figure:
        plot.curves(report).savefig(figure.expanduser())


@app.command()
def compare(
    store: StoreArgument,
    a: Annotated[str, typer.Argument(metavar="PREDICTIONS_A", help=_PREDICTIONS)],
    b: Annotated[str, typer.Argument(metavar="PREDICTIONS_B", help="Another model's.")],
    fold: Fold = None,
    split: Split = None,
    metric: Annotated[
        str,
        typer.Option(
            help="f1, f1_water, f1_background, precision, recall, iou, brier or average_precision."
        ),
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


@app.command()
def skill(
    store: StoreArgument,
    predictions: Annotated[
        list[str],
        typer.Argument(help="One model's predictions, each with its own --issue-days-before."),
    ],
    fold: Fold = None,
    split: Split = None,
    mask: Mask = "worldcover",
    figure: Annotated[Path | None, typer.Option(help="Draw the scores to this file.")] = None,
    as_json: AsJson = False,
    skip_incomplete: SkipIncomplete = False,
    include_built: IncludeBuilt = False,
    scheduler: Scheduler = None,
    storage_option: StorageOptions = None,
) -> None:
    """Show how a model's scores fall as more days before the flood are hidden."""
    from gffzarr import plot, scoring

    check_figure_path(figure)
    with cluster(scheduler):
        scores = scoring.skill(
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
    typer.echo(json.dumps(scores, indent=2) if as_json else str(scores))
    if figure:
        plot.skill(scores).savefig(figure.expanduser())


def _parse_classes(pairs: list[str] | None) -> dict[int, str] | None:
    try:
        split = [pair.split("=") for pair in split_commas(pairs) or ()]
        return {int(value): name.strip() for value, name in split} or None
    except ValueError:
        raise InputError("--classes takes VALUE=NAME, such as 0=background,3=flood.") from None


@app.command()
def assess(
    forecast: Annotated[str, typer.Argument(help="The folder that forecast wrote.")],
    observed: Annotated[
        str, typer.Argument(help="The folder that label wrote, a raster, or flood polygons.")
    ],
    day: Annotated[
        str | None,
        typer.Option(metavar="YYYY-MM-DD", help="One of several days. By default, their peak."),
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option(
            metavar="VALUE=NAME",
            help="What a raster's values mean: background, permanent_water, flood or unlabelled.",
        ),
    ] = None,
    layer: Annotated[str | None, typer.Option(help="The layer of the flood polygons.")] = None,
    mapped: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Polygons of the ground that was observed."),
    ] = None,
    mapped_layer: Annotated[
        str | None, typer.Option(help="Their layer, in --mapped or else in OBSERVED.")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(help="A folder for the map. By default FORECAST/assessment/DAY."),
    ] = None,
    as_json: AsJson = False,
    storage_option: StorageOptions = None,
) -> None:
    """Score a forecast against the flood that was observed, and map its errors."""
    from gffzarr.forecast import assess

    result = assess(
        forecast,
        observed,
        day=day,
        classes=_parse_classes(classes),
        layer=layer,
        mapped=mapped,
        mapped_layer=mapped_layer,
        out=out,
        storage_options=parse_storage_options(storage_option),
    )
    typer.echo(json.dumps(result, indent=2) if as_json else str(result))
