"""VRTs that mosaic or stack GeoTIFFs, as `gdalbuildvrt` and `gdal_translate` write them.

GDAL never sees a VRT, since it would fetch any address that one names, and read the gaps of a
mosaic as zeros. Each source becomes a `Raster` of its own, with what the VRT says of it.
"""

import math
import os
import posixpath
from dataclasses import replace
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from rasterio import Affine
from rasterio.crs import CRS

from gffzarr.errors import InputError, MissingObject, one_line, redact
from gffzarr.geo.crs import crs_name
from gffzarr.geo.raster import MASK_NAMES, Overrides, Placement, Raster
from gffzarr.grid import Grid, Window
from gffzarr.io import Storage

MAX_BYTES = 2**26
MAX_SOURCES = 100_000
_SOURCES = ("SimpleSource", "ComplexSource", "AveragedSource")
_UNDERSTOOD = {
    *("SourceFilename", "SourceBand", "SourceProperties", "SrcRect", "DstRect"),
    *("NODATA", "UseMaskBand", "ScaleOffset", "ScaleRatio"),
}
_CONVERT = "Save it as a GeoTIFF with gdal_translate."


class Vrt(NamedTuple):
    """Each of `bands` is a mosaic of one-band rasters, the topmost first."""

    grid: Grid
    bands: list[list[Raster]]


def is_vrt(location: object) -> bool:
    return str(location).lower().endswith(".vrt")


def read_vrt(storage: Storage, nested: bool = False) -> Vrt:
    """Read a VRT without opening any GeoTIFF. It may hold other VRTs, which may not."""
    try:
        if (storage.stat("").size or 0) > MAX_BYTES:
            raise InputError(f"it is larger than {MAX_BYTES // 2**20} MiB.")
        return _Reader(storage, ElementTree.fromstring(storage.read("")), nested).read()
    except MissingObject as error:
        raise InputError(f"{error} Check the path.") from None
    except InputError as error:
        raise InputError(f"{storage}: {error}") from None
    except (ElementTree.ParseError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{storage} is not a readable VRT: {one_line(error)}") from None


class _Reader:
    def __init__(self, storage: Storage, root: Element, nested: bool) -> None:
        self.storage, self.root, self.nested = storage, root, nested
        if any("subClass" in element.attrib for element in root.iter()):
            raise InputError(f"it warps or computes its pixels. {_CONVERT}")
        if not (root.findtext("SRS") and root.findtext("GeoTransform")):
            raise InputError("it has no CRS. Give a georeferenced raster.")
        self.crs = CRS.from_wkt(_wkt(root.findtext("SRS", "").strip())).to_wkt()
        transform = Affine.from_gdal(*map(float, root.findtext("GeoTransform", "").split(",")))
        shape = int(root.attrib["rasterYSize"]), int(root.attrib["rasterXSize"])
        self.grid = Grid.from_transform(crs_name(CRS.from_wkt(self.crs)), transform, shape)
        self.inner = cache(lambda url: read_vrt(storage.beside(url), nested=True))
        self.count = 0

    def read(self) -> Vrt:
        bands = self.root.findall("VRTRasterBand")
        masks = [band for band in bands if _is_mask(band)] + self.root.findall(".//MaskBand")
        bands = [band for band in bands if band not in masks]
        if _file_names(masks) - _file_names(bands):
            raise InputError(f"its mask comes from another file than its values. {_CONVERT}")
        mosaics = [
            [
                raster
                for source in reversed(band)
                if source.tag.endswith("Source")
                for raster in self._rasters(band, source)
            ]
            for band in bands
        ]
        if not mosaics or not all(mosaics):
            raise InputError("it has a band with no source.")
        return Vrt(self.grid, mosaics)

    def _rasters(self, band: Element, source: Element) -> list[Raster]:
        if source.tag not in _SOURCES or {child.tag for child in source} - _UNDERSTOOD:
            raise InputError(f"it filters or recodes its sources. {_CONVERT}")
        url, number = self._address(source), int(source.findtext("SourceBand", "1"))
        said = _overrides(band, source)
        if not is_vrt(url):
            said = said._replace(placement=self._placement(source))
            rasters = [Raster(self.storage.beside(url), bands=(number,), overrides=said)]
        elif self.nested or source.find("ScaleRatio") is not None:
            raise InputError(f"its VRTs are nested too deeply, or rescaled. {_CONVERT}")
        else:
            grid, bands = self.inner(url)
            claimed = Grid.from_transform(
                self.grid.crs, self._placement(source).transform, grid.shape
            )
            if claimed.locate(grid, snap=True) != grid.extent:
                raise InputError(f"it moves another VRT. {_CONVERT}")
            rasters = [
                replace(one, overrides=said.over(one.overrides)) for one in bands[number - 1]
            ]
        self.count += len(rasters)
        if self.count > MAX_SOURCES:
            raise InputError(f"it has over {MAX_SOURCES:,} sources. Make one for a smaller area.")
        return rasters

    def _address(self, source: Element) -> str:
        """The address of one of a VRT's sources, if it may be read.

        On disk, any file on disk. Elsewhere, only what lies in or below the VRT's folder.
        """
        name = source.findtext("SourceFilename", "").strip()
        relative = source.find("SourceFilename[@relativeToVRT='1']") is not None
        folder = self.storage.url.rpartition("/")[0]
        if self.storage.local:
            url = os.path.abspath(os.path.join(folder, name) if relative else name)
            allowed = not url.startswith("/vsi") and ":/" not in name and "::" not in name
        else:
            url, parts = f"{folder}/{posixpath.normpath(name)}", PurePosixPath(name).parts
            allowed = relative and not ({"/", ".."} & set(parts) or set(":?#%\\") & set(name))
            allowed &= "?" not in self.storage.url
        if not allowed:
            raise InputError(
                f"it names {redact(name)}, which is not a file beside it. gffzarr follows no "
                "address in a VRT: name the GeoTIFFs themselves."
            )
        return url

    def _placement(self, source: Element) -> Placement:
        whole = [0.0, 0.0, *map(float, self.grid.shape[::-1])]
        (col, row, width, height), (left, top, across, down) = (
            [float(rect.attrib[key]) for key in ("xOff", "yOff", "xSize", "ySize")]
            if (rect := source.find(tag)) is not None
            else whole
            for tag in ("SrcRect", "DstRect")
        )
        x_step, y_step = self.grid.x_step * across / width, self.grid.y_step * down / height
        west, north = self.grid.xy(top, left)
        transform = Affine(x_step, 0, west - col * x_step, 0, -y_step, north + row * y_step)
        first = math.floor(row + 1e-3), math.floor(col + 1e-3)
        last = math.ceil(row + height - 1e-3), math.ceil(col + width - 1e-3)
        window = Window(*first, last[0] - first[0], last[1] - first[1])
        return Placement(self.crs, transform, window)


def _wkt(srs: str) -> str:
    """GDAL would also take the address of a CRS, and fetch it."""
    code = srs.upper().removeprefix("EPSG:")
    return CRS.from_epsg(int(code)).to_wkt() if code.isdecimal() else srs


def _is_mask(band: Element) -> bool:
    """Such a band repeats what its sources declare, or marks the gaps between them."""
    alpha = band.findtext("ColorInterp", "").lower() == "alpha"
    return alpha or band.findtext("Description", "").lower() in MASK_NAMES


def _file_names(bands: list[Element]) -> set[str | None]:
    return {name.text for band in bands for name in band.iter("SourceFilename")}


def _overrides(band: Element, source: Element) -> Overrides:
    def pair(element: Element, scale: str, offset: str) -> tuple[float, float]:
        return float(element.findtext(scale, "1")), float(element.findtext(offset, "0"))

    ratio, shift = pair(source, "ScaleRatio", "ScaleOffset")
    scale, offset = pair(band, "Scale", "Offset")
    scaling = ratio * scale, shift * scale + offset
    nodata = [source.findtext("NODATA")]
    if (ratio, shift) == (1, 0):
        nodata.append(band.findtext("NoDataValue"))
    return Overrides(
        description=band.findtext("Description"),
        unit=band.findtext("UnitType"),
        nodata=tuple(float(text) for text in nodata if text),
        scaling=None if scaling == (1, 0) else scaling,
    )
