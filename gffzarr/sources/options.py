"""What the raster sources share: days in recipes, the cache, and the clients that are an extra."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from gffzarr.geo import find_rasters
from gffzarr.io import DiskCache, cache_folder
from gffzarr.store import parse_utc


def _day(value: Any) -> Any:
    """The year must come first: 01/02/2024 is two different days."""
    if isinstance(value, date) and not isinstance(value, datetime):
        return value
    text = str(value).strip()
    try:
        if parts := re.fullmatch(r"(\d{4})[-/.](\d{1,2})[-/.](\d{1,2})", text):
            day = date(*map(int, parts.groups()))
        else:
            day = parse_utc(text).date()
    except ValueError:
        raise ValueError("write a day as year-month-day, such as 2022-08-30") from None
    if day.year < 1900 or day.year > 2200:
        raise ValueError("the year must be from 1900 to 2200")
    return day


Day = Annotated[date, BeforeValidator(_day)]


@dataclass(frozen=True)
class Cache:
    """Where downloads are kept.

    Without a `folder`, each machine uses its user's cache. `block_gb` bounds parts of COGs.
    """

    folder: Path | None = None
    block_gb: float = 10.0

    @property
    def path(self) -> Path:
        return self.folder or cache_folder()

    def blocks(self) -> DiskCache:
        return DiskCache(self.path / "rasters", int(self.block_gb * 1e9))


def geotiffs(paths: Iterable[Path]) -> list[Path]:
    """Each path, a folder's GeoTIFFs, or the GeoTIFFs and VRTs that match a pattern."""
    return list(dict.fromkeys(Path(file.root) for path in paths for file in find_rasters(path)))
