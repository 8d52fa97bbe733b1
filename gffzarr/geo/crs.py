"""The names and horizontal parts of CRSs, and boxes in degrees."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import rasterio
from pyproj import CRS, Transformer

from gffzarr.grid import LONLAT


@lru_cache(64)
def horizontal(wkt: str) -> str:
    """A CRS without its vertical part."""
    crs = CRS.from_wkt(wkt)
    return crs.to_2d().to_wkt() if len(crs.axis_info) > 2 else wkt


def crs_name(crs: Any) -> str:
    """Name a rasterio CRS's horizontal part as "EPSG:n" if it has a code, and else in WKT."""
    if (flat := horizontal(crs.to_wkt())) != crs.to_wkt():
        crs = rasterio.CRS.from_wkt(flat)
    code = crs.to_epsg()
    return f"EPSG:{code}" if code else crs.to_wkt()


@lru_cache(64)
def _to_lonlat(crs: str) -> Transformer:
    return Transformer.from_crs(crs, LONLAT, always_xy=True)


def lonlat_box(crs: str, bounds: Sequence[float]) -> tuple[float, float, float, float]:
    """West, south, east and north in degrees; east may pass 180."""
    (left, right), (bottom, top) = sorted(bounds[::2]), sorted(bounds[1::2])
    west, south, east, north = _to_lonlat(crs).transform_bounds(left, bottom, right, top)
    return west, south, east + 360 * (east < west), north
