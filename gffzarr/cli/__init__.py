"""The command line: a thin layer over the library. Commands import what they need when they run."""

import errno
import logging
import sys
from importlib import import_module
from typing import Annotated

import typer

import gffzarr
from gffzarr.cli.options import with_flags
from gffzarr.errors import GffError, one_line

# In the order of `--help`.
_GROUPS = "demo store copying analysis training predicting scoring benchmark labels building curate"

app = typer.Typer(
    context_settings={"max_content_width": 100},
    help="The Global Flood Forecasting dataset as Zarr cubes, and its benchmark.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in _GROUPS.split():
    app.add_typer(import_module(f"gffzarr.cli.commands.{module}").app)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gffzarr {gffzarr.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _show_log() -> None:
    logger = logging.getLogger("gffzarr")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False


def main() -> None:
    _show_log()
    try:
        app()
    except (GffError, OSError) as error:
        sys.exit(f"Error: {with_flags(one_line(error))}{_remedy(error)}")


def _remedy(error: Exception) -> str:
    if isinstance(error, GffError):
        return ""
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
        return ". Free some space, then run the same command again."
    return ". Check the path and your access."
