"""The one reader of vector files: any that GDAL reads, zipped or not, on disk or at a URL."""

import json
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import geopandas
import numpy as np
import pandas as pd
import pyogrio
import shapely
from pyproj import CRS, Transformer

from gffzarr.errors import InputError, MissingObject, Refused, one_line, some
from gffzarr.geo.antimeridian import split_bounds
from gffzarr.grid import LONLAT, Bounds
from gffzarr.io import Location, Storage

SHAPEFILE_SIDECARS = (".shx", ".dbf", ".prj", ".cpg")
# What is looked for in a zip. Of files that differ only in suffix, the first format is read.
_ZIPPED_FORMATS = (".gpkg", ".gdb", ".shp", ".fgb", ".geojson", ".json", ".gml", ".kml", ".zip")
_MOST_LAYERS_NAMED = 30
_READ_ERRORS = (
    *(OSError, RuntimeError, ValueError),
    *(zipfile.BadZipFile, zlib.error, shapely.errors.GEOSException),
)


class _Layer(NamedTuple):
    """One layer of a vector file.

    `name` is the layer's in its file, and `title` adds the file's place in a zip.
    """

    title: str
    name: str
    has_shapes: bool
    gdal_path: str
    file_bytes: Callable[[], bytes]


def file_name(location: Location) -> str:
    """The last part of a path or URL, which holds no secret."""
    text = str(location)
    return PurePosixPath(urlsplit(text).path).name if "://" in text else Path(text).name


def read_vectors(
    location: Location,
    *,
    layer: str | None = None,
    setting: str | None = None,
    prefer: str | None = None,
    columns: Collection[str] | None = None,
    bounds: Bounds | None = None,
    needs_crs: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """One layer of a vector file, in the file's own CRS and not yet repaired.

    A file with several layers of shapes, such as a zip of shapefiles, needs `layer`: a layer's
    name, or a part of it that no other has, in any case. `setting` is the key by which the user
    gives it, for messages. `prefer` chooses in the same way but need not match, for products whose
    layers have known names. `attrs["layer"]` names the one read.

    `columns` are the attributes to read, in lower case, and match in any case. With `bounds`, in
    degrees, only the features around them are read. Unless `needs_crs` is false, the result is a
    GeoDataFrame with a CRS.
    """
    name, storage = file_name(location), Storage(location, storage_options)
    with ExitStack() as stack:
        if storage.local:
            path = Path(storage.root)
        else:
            path = _download(storage, Path(stack.enter_context(TemporaryDirectory())))
        if not path.exists():
            raise InputError(f"{storage} does not exist.")
        try:
            chosen = _choose(name, _layers_of(path, stack), layer, setting, prefer)
            frame = _read(name, chosen, columns, bounds)
        except InputError:
            raise
        except _READ_ERRORS as error:
            cause = one_line(error).partition("; It might help")[0].replace(str(path), name)
            raise InputError(f"{name} cannot be read as a vector file: {cause}") from error
    if needs_crs and not isinstance(frame, geopandas.GeoDataFrame):
        raise InputError(f"{name} has no shapes.")
    if needs_crs and frame.crs is None:
        raise InputError(f"{name} has no CRS. Save it with one, such as a shapefile's .prj.")
    frame.attrs["layer"] = chosen.name
    return frame


def to_lonlat(shapes: geopandas.GeoSeries, name: str) -> np.ndarray:
    """A file's shapes in degrees, not yet repaired. Without a CRS they must be so already."""
    values = (shapes.to_crs(LONLAT) if shapes.crs else shapes).to_numpy()
    bounds = np.abs(shapely.bounds(values)).reshape(-1, 4)
    if (bounds > [360.1, 90.1, 360.1, 90.1]).any():
        raise InputError(
            f"{name} has shapes off the globe. Check its CRS, and that longitude comes before "
            "latitude."
        )
    return values


def _download(storage: Storage, folder: Path) -> Path:
    """Copy a remote file with the files that belong to it. An absent file leaves no copy."""
    path, copies = folder / file_name(storage.url), Storage(folder)
    if path.suffix.lower() == ".gdb" and not storage.web:
        for name, file in storage.list().items():
            if file:
                copies.write_stream(f"{path.name}/{name}", storage.stream(name))
        return path
    with suppress(MissingObject):
        copies.write_stream(path.name, storage.stream(""))
    if path.suffix.lower() == ".shp" and path.exists():
        address, mark, query = storage.url.partition("?")
        for suffix in SHAPEFILE_SIDECARS:
            # Many shapefiles have no .cpg, and a bucket that may not be listed refuses to say so.
            absent = (MissingObject, Refused) if suffix == ".cpg" else (MissingObject,)
            suffix = suffix.upper() if path.suffix.isupper() else suffix
            sidecar = storage.beside(address.removesuffix(path.suffix) + suffix + mark + query)
            with suppress(*absent):
                copies.write_stream(path.stem + suffix, sidecar.stream(""))
    return path


def _layers_of(path: Path, stack: ExitStack) -> list[_Layer]:
    if path.suffix.lower() == ".zip":
        archive = stack.enter_context(zipfile.ZipFile(path))
        if zipped := list(_zipped_layers(archive, str(path), "", stack)):
            return zipped
    listed = pyogrio.list_layers(path)
    return [_Layer(name, name, bool(kind), str(path), path.read_bytes) for name, kind in listed]


def _zipped_layers(
    archive: zipfile.ZipFile, gdal_path: str, title: str, stack: ExitStack
) -> Iterator[_Layer]:
    """The layers of the vector files in any folder of a zip, and in the zips that it holds."""
    for member, entry in _vector_members(archive).items():
        inner, stem = f"/vsizip/{{{gdal_path}}}/{member}", f"{title}{member.with_suffix('')}"
        suffix = member.suffix.lower()
        if suffix == ".zip":
            if not title:
                nested = stack.enter_context(zipfile.ZipFile(archive.open(entry)))
                yield from _zipped_layers(nested, inner, f"{stem}/", stack)
            continue
        try:
            listed = pyogrio.list_layers(inner)
        except pyogrio.errors.DataSourceError:
            # JSON is also used for metadata. Broken GeoJSON still says what it was meant to be.
            if suffix == ".json" and b'"Feature' not in archive.read(entry):
                continue
            raise
        for name, kind in listed:
            full = stem if name == member.stem else f"{stem}/{name}"
            yield _Layer(full, name, bool(kind), inner, partial(archive.read, entry))


def _vector_members(archive: zipfile.ZipFile) -> dict[PurePosixPath, str]:
    """The path of each vector file in a zip, and its entry. A geodatabase counts as one file."""
    found = {}
    for entry in archive.namelist():
        path = PurePosixPath(entry.replace("\\", "/"))
        path = path.parent if path.parent.suffix.lower() == ".gdb" else path
        # macOS adds a hidden file, with the same suffix, for each file that it zips.
        if path.suffix.lower() in _ZIPPED_FORMATS and not Path(entry).name.startswith("."):
            found[path] = entry
    best: dict[PurePosixPath, PurePosixPath] = {}
    for path in sorted(found, key=lambda path: _ZIPPED_FORMATS.index(path.suffix.lower())):
        best.setdefault(path.with_suffix(""), path)
    return {path: found[path] for path in sorted(best.values())}


def _choose(
    name: str, layers: list[_Layer], wanted: str | None, setting: str | None, prefer: str | None
) -> _Layer:
    layers = [layer for layer in layers if layer.has_shapes] or layers
    titles = some((layer.title for layer in layers), _MOST_LAYERS_NAMED) or "none"
    matches = _matching(layers, wanted or prefer or "")
    if wanted and not matches:
        raise InputError(f"{name} has no layer named {wanted!r}. Its layers are: {titles}.")
    matches = matches or layers
    if not matches:
        raise InputError(f"{name} has no layers.")
    if len(matches) > 1:
        remedy = "Save the one to use as a file of its own"
        if wanted or setting:
            remedy = "Give more of the name" if wanted else f"Choose one with `{setting}`"
        titles = some((match.title for match in matches), _MOST_LAYERS_NAMED)
        raise InputError(f"{name} has the layers {titles}. {remedy}.")
    return matches[0]


def _matching(layers: list[_Layer], text: str) -> list[_Layer]:
    """The layers that are called `text`, or else those with it in their name or in their title."""
    text = text.lower()
    return (
        [layer for layer in layers if text == layer.title.lower()]
        or [layer for layer in layers if text == layer.name.lower()]
        or [layer for layer in layers if text in layer.name.lower()]
        or [layer for layer in layers if text in layer.title.lower()]
    )


def _read(
    name: str, layer: _Layer, columns: Collection[str] | None, bounds: Bounds | None
) -> pd.DataFrame:
    about = pyogrio.read_info(layer.gdal_path, layer=layer.name)
    if about["driver"] == "GeoJSON":
        _check_features(name, layer)
    fields = (
        None if columns is None else [f for f in about["fields"] if f.strip().lower() in columns]
    )
    read = partial(
        pyogrio.read_dataframe, layer.gdal_path, layer=layer.name, columns=fields, on_invalid="fix"
    )
    if about["driver"] == "ESRI Shapefile":
        # GDAL takes a shapefile without a .cpg for Latin-1, even if it is valid UTF-8.
        with suppress(UnicodeDecodeError):
            return _read_within(partial(read, encoding="UTF-8"), about["crs"], bounds)
    return _read_within(read, about["crs"], bounds)


def _read_within(
    read: Callable[..., pd.DataFrame], crs: str | None, bounds: Bounds | None
) -> pd.DataFrame:
    if bounds is None or crs is None:
        return read()
    parts = pd.concat(read(bbox=box, fid_as_index=True) for box in _boxes_in(crs, bounds))
    return parts[~parts.index.duplicated()].reset_index(drop=True)


def _boxes_in(crs: str, bounds: Bounds) -> list[Any]:
    """Boxes in a file's CRS that cover bounds in degrees. None stands for the whole file."""
    project = Transformer.from_crs(LONLAT, crs, always_xy=True)
    boxes = [project.transform_bounds(*box) for box in split_bounds(bounds)]
    if not np.isfinite(boxes).all() or any(west > east for west, _, east, _ in boxes):
        return [None]
    if CRS(crs).is_geographic:
        # Some files count longitudes from 0 to 360.
        boxes += [(w + 360, south, e + 360, north) for w, south, e, north in boxes if w < 0]
    return boxes


def _check_features(name: str, layer: _Layer) -> None:
    """Refuse GeoJSON with a malformed feature or shape, which GDAL passes over without a word."""
    try:
        listed = json.loads(layer.file_bytes()).get("features", [])
        blank = [_says_no_shape(feature) for feature in listed]
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{name} is not valid GeoJSON: {one_line(error)}") from error
    wkb = pyogrio.raw.read(layer.gdal_path, layer=layer.name, columns=[])[2]
    if len(listed) > len(wkb):
        raise InputError(
            f'{name} lists {len(listed)} features, but only {len(wkb)} have "type": "Feature".'
        )
    shapes = shapely.from_wkb(wkb[: len(listed)], on_invalid="fix")
    lost = (shapely.is_missing(shapes) | shapely.is_empty(shapes)) & ~np.array(blank, bool)
    if lost.any():
        raise InputError(
            f'{name}, feature {some(np.flatnonzero(lost) + 1)}: check the spelling of "geometry" '
            'and its "type", and the brackets of its "coordinates".'
        )


def _says_no_shape(feature: Mapping[str, Any]) -> bool:
    shape = feature.get("geometry", {})
    return shape is None or shape.get("coordinates", shape.get("geometries")) in ([], [[]])
