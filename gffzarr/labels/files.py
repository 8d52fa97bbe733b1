"""`gffzarr label` and `gffzarr postprocess`, as functions."""

import os
from dataclasses import asdict
from typing import Any

from gffzarr.errors import InputError
from gffzarr.io import Location, Storage
from gffzarr.labels.cleaning import Cleaning
from gffzarr.labels.inputs import is_geotiff, open_source
from gffzarr.labels.labelling import Labels, label
from gffzarr.labels.mosaic import Mosaic, clean_mosaic
from gffzarr.labels.outputs import FolderOutput, GeoTiffOutput
from gffzarr.labels.scenes import Files, Options, open_layer, readable

# Options that say how to run, and cannot change what is asked for.
_INCIDENTAL = ("progress", "device")


def label_to(
    out: Location,
    post: Any,
    pre: Any = None,
    *,
    overwrite: bool = False,
    storage_options: Options = None,
    **options: Any,
) -> Labels:
    """Run `label`, and write a Zarr group, a GeoTIFF for each map and `tiles.csv` to `out`."""
    storage = _writable(out, storage_options)
    if is_geotiff(storage):
        raise InputError(f"OUT is a folder, in which floodmap.tif is written; not {storage}.")
    given = {"post": post, "pre": pre, **options}
    request = {key: _plain(value) for key, value in given.items() if key not in _INCIDENTAL}
    output = FolderOutput(storage, overwrite, request)
    labels = label(post, pre, storage_options=storage_options, **options)
    maps = {"floodmap": labels.floodmap} | {f"floodmap_{n}": m for n, m in labels.members.items()}
    output.write(maps, labels.attributes, labels.tiles.to_csv(index=False).encode())
    return labels


def postprocess_to(
    source: Location,
    out: Location,
    *,
    roi: str | None = None,
    variable: str | None = None,
    worldcover: Files | None = None,
    window: str = "square",
    min_pixels: int = 50,
    overwrite: bool = False,
    storage_options: Options = None,
    progress: bool = False,
) -> Mosaic:
    """Clean classes or logits, and write a GeoTIFF if `out` ends in .tif, or else a Zarr group.

    `worldcover="roi"` takes the layer of the store's `roi`. The source is never changed.
    """
    cleaning = Cleaning(window, min_pixels)
    origin, target = readable(source, storage_options), _writable(out, storage_options)
    if _holds(origin, target) or _holds(target, origin):
        raise InputError(
            f"{target} is, holds or is inside the input, which is never changed. Choose another."
        )
    request = [str(origin), roi, variable, _plain(worldcover), asdict(cleaning)]
    output = (
        GeoTiffOutput(target, overwrite)
        if is_geotiff(target)
        else FolderOutput(target, overwrite, {"postprocess": request})
    )
    opened, cover = open_source(origin, roi, variable), None
    if not opened.grid.crs and (worldcover or is_geotiff(target)):
        raise InputError(f"{origin} has no CRS, which WorldCover and GeoTIFF output both need.")
    if worldcover and opened.name == "water":
        raise InputError("A forecast's water has no flood class for WorldCover to split.")
    if worldcover == "roi":
        if (cover := opened.worldcover) is None:
            raise InputError("`worldcover='roi'` needs a store's `roi=` that has that layer.")
    elif worldcover:
        cover = open_layer("worldcover", worldcover, opened.grid, storage_options)
    cleaned = clean_mosaic(opened.classes, opened.grid, opened.tiles, cleaning, cover, progress)
    attributes = {**opened.attributes, **asdict(cleaning), "worldcover_step": int(bool(cover))}
    output.write({opened.name: cleaned}, attributes)
    return cleaned


def _writable(out: Location, options: Options) -> Storage:
    storage = Storage(out, options)
    storage.check_writable()
    return storage


def _holds(outer: Storage, inner: Storage) -> bool:
    a, b = (os.path.realpath(s.root) if s.local else str(s) for s in (outer, inner))
    return f"{b}/".startswith(f"{a}/")


def _plain(value: Any) -> Any:
    """An argument as JSON. A URL loses its signature, and an object leaves only its type."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str | os.PathLike):
        return str(value).partition("?")[0]
    return value if isinstance(value, int | None) else type(value).__name__
