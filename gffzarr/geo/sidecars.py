"""The files beside a GeoTIFF that hold its mask, nodata, units or place.

They are found here, by name and alike in every kind of place. GDAL is shown no others: it would
open a mask or an overview in any format, and some formats name addresses to fetch.
"""

from collections.abc import Iterator
from pathlib import PurePosixPath
from xml.etree import ElementTree

from affine import Affine, loadsw

from gffzarr.errors import InputError, MissingObject, Refused
from gffzarr.geo.opener import StoredFile
from gffzarr.io import Range, Storage, fetch

MASK, METADATA, WORLD_FILE = ".tif.msk", ".tif.aux.xml", ".tfw"
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# What a GIS adds to an `.aux.xml` merely on opening the file.
_INCIDENTAL = ("Histograms", "STATISTICS_", "IMAGE_STRUCTURE", "PyramidResamplingType")


def find_sidecars(storage: Storage, key: str) -> dict[str, StoredFile]:
    """The sidecars of a GeoTIFF, by the ending under which GDAL looks for each."""
    if not key and not storage.local and any(mark in storage.url for mark in ("?", "::")):
        # A signed address is good for one object alone.
        return {}
    name = key or storage.url

    def look(ending: str, *names: str) -> dict[str, StoredFile]:
        files = (
            StoredFile(storage, n) if key else StoredFile(storage.beside(n), "") for n in names
        )
        return next(({ending: file} for file in files if _is_there(file, ending)), {})

    found = look(MASK, f"{name}.msk") | look(METADATA, f"{name}.aux.xml")
    if METADATA in found or storage.local:
        stem = name.removesuffix(PurePosixPath(name).suffix)
        found |= look(WORLD_FILE, f"{stem}.tfw", f"{name}w", f"{stem}.wld")
    return found


def _is_there(file: StoredFile, ending: str) -> bool:
    storage, key = file.storage, file.key
    try:
        size = storage.stat(key).size
    except (MissingObject, Refused):
        # A bucket that may not be listed refuses every name that it lacks.
        return False
    start = bytes(fetch(storage, [Range(key, 0, min(size or 16, 16))])[0]) if size != 0 else b""
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")) and storage.web:
        return False
    if ending == MASK and not start.startswith(_TIFF_STARTS):
        raise InputError("the .msk file beside it is not a TIFF. Make it again, or delete it.")
    if ending == METADATA and size != 0:
        declarations(storage.read(key))
    return size != 0


def world_transform(file: StoredFile) -> Affine:
    """A world file's transform. GDAL cannot read lines of text through rasterio's opener."""
    try:
        return loadsw(file.storage.read(file.key).decode("utf-8-sig").replace(",", "."))
    except ValueError:
        raise InputError("the world file beside it does not hold six numbers.") from None


def declarations(aux_xml: bytes) -> bytes:
    """What an `.aux.xml` says of its raster, leaving out statistics; empty if that is nothing."""
    try:
        return "\n".join(_statements(ElementTree.fromstring(aux_xml), "")).encode()
    except ElementTree.ParseError as error:
        raise InputError(f"the .aux.xml file beside it is damaged ({error}).") from None


def _statements(element: ElementTree.Element, parents: str) -> Iterator[str]:
    path = f"{parents}/{element.tag}{sorted(element.attrib.items())}"
    if not any(word in path for word in _INCIDENTAL):
        if text := (element.text or "").strip():
            yield f"{path}={text}"
        for child in element:
            yield from _statements(child, path)
