"""`gffzarr train`."""

from typing import Annotated, Any

import typer

from gffzarr.cli.options import StorageOptions, StoreArgument, parse_storage_options
from gffzarr.errors import InputError

app = typer.Typer()

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="The run's folder or URL.")]
SkipIncomplete = Annotated[
    bool, typer.Option("--skip-incomplete", help="Leave out, by name, ROIs that lack a layer.")
]


def _parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    """Values are YAML, as in a settings file; `sizes.width=8` sets one entry of a mapping."""
    import yaml

    settings: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        name, _, entry = key.partition(".")
        refusal = InputError(f"--set takes NAME=VALUE, such as batch_size=8, not {pair!r}.")
        if not (name and equals):
            raise refusal
        try:
            value = yaml.safe_load(text)
            settings[name] = {**settings.get(name, {}), entry: value} if entry else value
        except (TypeError, yaml.YAMLError) as error:
            raise refusal from error
    return settings


@app.command()
def train(
    store: StoreArgument,
    run: RunArgument,
    config: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Settings in YAML, or a recipe such as recommended. Options override them.",
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="utae (the default), lstm, conv3d, maxvit, logistic, or package.module:factory."
        ),
    ] = None,
    fold: Annotated[int | None, typer.Option(help="0 (the default) to 4.")] = None,
    epochs: Annotated[int | None, typer.Option(help="10 by default.")] = None,
    device: Annotated[
        str | None, typer.Option(help="auto (the default), cpu, cuda or cuda:N.")
    ] = None,
    init_from: Annotated[
        str | None, typer.Option(metavar="RUN", help="Fine-tune the weights of this run.")
    ] = None,
    log: Annotated[
        str | None,
        typer.Option(metavar="MODULE:FUNCTION", help="Call this with the scalars and their step."),
    ] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Any setting, such as batch_size=8 or sizes.width=16. Repeatable.",
        ),
    ] = None,
    skip_incomplete: SkipIncomplete = False,
    storage_option: StorageOptions = None,
) -> None:
    """Train a model on one fold. The same command again resumes it."""
    from gffzarr import training
    from gffzarr.training import Ranks

    options = {
        "model": model,
        "fold": fold,
        "epochs": epochs,
        "device": device,
        "init_from": init_from,
    }
    overrides = _parse_settings(setting) | {k: v for k, v in options.items() if v is not None}
    if skip_incomplete:
        overrides["skip_incomplete"] = True
    finished = training.train(
        store,
        run,
        training.Settings.load(config, **overrides),
        storage_options=parse_storage_options(storage_option),
        progress=True,
        log=log,
    )
    if not Ranks.current().leads:
        return
    kept = finished.history.query("kept").iloc[-1]
    typer.echo(
        f"Kept epoch {kept.name} (validation loss {kept['val_loss']:.4f}) in {finished.storage}."
    )
    if finished.settings.model == "logistic":
        typer.echo("Change in the log-odds of water for one unit of each normalised band:")
        logistic: Any = finished.model()
        for band, weight in logistic.channel_weights().items():
            typer.echo(f"  {band:6}{weight:+8.3f}")
