"""Which versions of its source files each layer of a cube was read from.

A stamp, such as a file's size and time, tells that a file is unchanged without reading it. Stamps
differ between copies of one file, so they are kept apart from the manifest, in a hidden file that
is no part of the store's identity. Losing it only means that values must be compared again.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gffzarr.io import Range, Storage, fetch
from gffzarr.store.manifest import to_json

# Stamps are by layer. These two stand for the tile list's file, and for what it was measured from.
TILES, COASTLINE = "tiles", "coastline"


def stamps_key(cube_path: str) -> str:
    folder, _, name = cube_path.removesuffix(".zarr").rpartition("/")
    return f"{folder}/.{name}.sources.json"


def parse_stamps(data: Any) -> dict[str, str]:
    """The stamps in a file's bytes. A file that is absent or damaged has none."""
    with suppress(TypeError, ValueError):
        return dict(json.loads(bytes(data)))
    return {}


def read_stamps(storage: Storage, cube_paths: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """The stamps of each cube, given and returned by ROI."""
    ranges = [Range(stamps_key(path), optional=True) for path in cube_paths.values()]
    return dict(zip(cube_paths, map(parse_stamps, fetch(storage, ranges)), strict=True))


def add_stamps(storage: Storage, cube_path: str, stamps: Mapping[str, str]) -> None:
    """Record that a cube has the values of files with these stamps."""
    if stamps:
        storage.update(stamps_key(cube_path), lambda old: to_json(parse_stamps(old) | dict(stamps)))
