"""Arguments and options that several commands share."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from gffzarr.errors import InputError, one_line

StoreArgument = Annotated[
    str, typer.Argument(metavar="STORE", help="A folder, or a URL such as s3://bucket/gff.")
]
StorageOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--storage-option",
        metavar="KEY=VALUE",
        help="An fsspec option, such as anon=true or endpoint_url=URL. Repeatable.",
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on, instead of this machine."),
]

_CREDENTIALS = {"key", "secret", "username", "password"}
# The arguments whose flags have other names.
_FLAGS = {"trust": "model", "folds": "fold", "models": "model", "rois": "roi", "layers": "layer"}


def with_flags(message: str) -> str:
    """A library's message, with a flag in place of each argument that it names."""

    def flag(match: re.Match[str]) -> str:
        name, value = _FLAGS.get(match[1], match[1]).replace("_", "-"), match[2].strip("'")
        switches = {"": f"--{name}", "True": f"--{name}", "False": f"--no-{name}"}
        return switches.get(value, f"--{name} {value}")

    return re.sub(r"`([a-z_]+)=([^`]*)`", flag, message)


def parse_storage_options(pairs: list[str] | None) -> dict[str, Any]:
    """Values are read as JSON where they can be; credentials always stay text."""
    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise InputError("--storage-option takes KEY=VALUE, such as anon=true.")
        literal = text.lower() if text in ("True", "False") else text
        try:
            options[key] = text if key in _CREDENTIALS else json.loads(literal)
        except ValueError:
            options[key] = text
    return options


def split_commas(values: list[str] | None) -> list[str] | None:
    """Let `--layer s1,dem` mean `--layer s1 --layer dem`."""
    return [part.strip() for value in values for part in value.split(",")] if values else None


@contextmanager
def cluster(address: str | None) -> Iterator[None]:
    """Make the scheduler at `address`, if any, the one that the library's Dask work runs on."""
    if address is None:
        yield
        return
    from distributed import Client

    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {one_line(error)}") from error
    with client:
        yield
