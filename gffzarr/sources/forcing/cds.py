"""What to ask of ECMWF's data stores, whose replies are cached, and the requests for ERA5."""

import hashlib
import json
import math
import os
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from gffzarr.errors import InputError, needing_extra
from gffzarr.grid import Grid
from gffzarr.io import Storage
from gffzarr.sources.forcing.cds_jobs import JobQueue, Request
from gffzarr.sources.forcing.cube import DailyCube, centre_bounds
from gffzarr.sources.forcing.daily import spans
from gffzarr.sources.forcing.series import DAY, Accumulation
from gffzarr.sources.forcing.variables import ACCUMULATED, VARIABLES, variables_of

CDS_URL = "https://cds.climate.copernicus.eu/api"
EWDS_URL = "https://ewds.climate.copernicus.eu/api"
# A reply that lacked days is asked for again once it is this old.
SHORT_REPLY_SECONDS = 3 * 3600
# Six variables for a month are 4,464 fields, which keeps a NetCDF request small.
_VARIABLES_PER_REQUEST = 6
_NO_DATA = ("none of the data you have requested is available", "nodataerror", "no data is avail")


def by_month(days: np.ndarray) -> Iterator[tuple[dict[str, list[str]], np.ndarray]]:
    """The date keys of one request for each month, up to today."""
    months = defaultdict(list)
    for day in np.unique(days[days <= np.datetime64("now", "D")]):
        months[str(day)[:7]].append(day)
    for month, listed in months.items():
        dates = {"year": [month[:4]], "month": [month[5:]], "day": [str(d)[8:] for d in listed]}
        yield dates, np.array(listed)


def areas(grid: Grid, step: float) -> list[list[float]]:
    """North, west, south, east on multiples of `step`, so that nothing is interpolated for us.

    An area across 180° is asked for in two parts.
    """
    west, south, east, north = (round(edge / step, 6) for edge in centre_bounds(grid))
    west, south = (round(math.floor(edge) * step, 6) for edge in (west, south))
    east, north = (round(math.ceil(edge) * step, 6) for edge in (east, north))
    if east <= 180:
        return [[north, west, south, east]]
    # Each part is at least two cells wide, which a grid needs.
    near, far = min(west, 180 - 2 * step), max(east - 360, 2 * step - 180)
    return [[north, round(near, 6), south, 180.0], [north, -180.0, south, round(far, 6)]]


def _key_file() -> Path:
    return Path(os.environ.get("CDSAPI_RC", "~/.cdsapirc")).expanduser()


def has_token() -> bool:
    """Whether the user has tried to set up a token. One that is wrong is an error, not none."""
    return bool(os.environ.get("CDSAPI_KEY", "").strip()) or _key_file().is_file()


class DataStore(ABC):
    """The CDS or the EWDS, as the provider of one layer. Replies are cached by request."""

    credit: str
    accumulation: Accumulation = "since_midnight"

    def __init__(
        self, url: str, grid: Grid, days: np.ndarray, bands: Sequence[str], cache: Path
    ) -> None:
        self.url, self.grid, self.days, self.bands = url, grid, days, bands
        self.folder = cache / "cds"

    @abstractmethod
    def requests(self, days: np.ndarray) -> list[Request]: ...

    def describe(self) -> list[str]:
        return [
            f"{'cached' if self._path(request).exists() else 'request'} {request.dataset} from "
            f"{self.url}: {', '.join(request.inputs['variable'])}; {spans(request.days)}; "
            f"north, west, south, east {request.inputs['area']}"
            for request in self.requests(self.days)
        ]

    def lacking_credentials(self) -> list[str]:
        try:
            if not all(self._path(request).exists() for request in self.requests(self.days)):
                self._key()
        except InputError as error:
            return [str(error)]
        return []

    def has_cache(self) -> bool:
        return any(self._path(request).exists() for request in self.requests(self.days))

    def fill(self, cube: DailyCube, offline: bool = False) -> None:
        self._fill(cube, self.requests(self.days), offline)

    def _fill(self, cube: DailyCube, asked: list[Request], offline: bool) -> None:
        paths = [p for p in map(self._path, asked) if p.exists()] if offline else self._fetch(asked)
        cube.add(paths, self.credit, self.accumulation)
        if offline:
            return
        missing, expiry = cube.missing_days(), time.time() - SHORT_REPLY_SECONDS
        short = [self._path(r) for r in asked if np.isin(r.days, [missing, missing + DAY]).any()]
        if stale := [path for path in short if path.exists() and path.stat().st_mtime < expiry]:
            for path in stale:
                path.unlink(missing_ok=True)
            cube.add(self._fetch(asked), self.credit, self.accumulation)

    def _path(self, request: Request) -> Path:
        text = json.dumps([self.url, request.inputs], sort_keys=True)
        return self.folder / f"{request.dataset}-{hashlib.sha256(text.encode()).hexdigest()[:20]}"

    def _key(self) -> str:
        """A recipe may come from anyone, so its address alone never decides who gets the key."""
        with needing_extra():
            from cdsapi.api import read_config
        file = _key_file()
        try:
            saved = read_config(file) if file.is_file() else {}
        except UnicodeError:
            raise InputError(f"Cannot read {file}. Save it as UTF-8, without a BOM.") from None
        key = (os.environ.get("CDSAPI_KEY") or saved.get("key", "")).strip()
        if not key or ":" in key:
            raise InputError(
                "The CDS and EWDS need an ECMWF personal access token (not the old UID:key): set "
                "CDSAPI_KEY or write ~/.cdsapirc, and accept each dataset's licence on its page."
            )
        trusted = (CDS_URL, EWDS_URL, os.environ.get("CDSAPI_URL", ""), saved.get("url", ""))
        loopback = urlsplit(self.url).hostname in ("127.0.0.1", "::1", "localhost")
        if not loopback and urlsplit(self.url)[:2] not in [urlsplit(url)[:2] for url in trusted]:
            raise InputError(
                f"Your CDS key is not sent to {self.url} unless CDSAPI_URL or ~/.cdsapirc names "
                "that server too."
            )
        return key

    def _fetch(self, asked: Iterable[Request]) -> list[Path]:
        """The cached file of each request. A request with no data gives no file."""
        paths = {self._path(request): request for request in asked}
        if todo := {path.name: request for path, request in paths.items() if not path.exists()}:
            JobQueue(self.url, self._key(), Storage(self.folder), self._means_no_data).run(todo)
        return [path for path in paths if path.exists()]

    def _means_no_data(self, request: Request, reply: str) -> bool:
        return any(phrase in reply for phrase in _NO_DATA)


class Cds(DataStore):
    def __init__(self, url: str | None, layer: str, *job: Any) -> None:
        super().__init__(url or CDS_URL, *job)
        self.layer, self.land = layer, layer == "era5_land"
        self.dataset = "reanalysis-era5-land" if self.land else "reanalysis-era5-single-levels"
        self.accumulation = "since_midnight" if self.land else "hourly"
        self.credit = f"Copernicus Climate Change Service, {self.dataset}"

    def requests(self, days: np.ndarray) -> list[Request]:
        variables = variables_of(self.layer, self.bands)
        states = [key for key in variables if key not in ACCUMULATED]
        totals = [key for key in variables if key in ACCUMULATED]
        hours = [f"{hour:02}:00" for hour in range(24)]
        groups = [
            (states[start : start + _VARIABLES_PER_REQUEST], days, hours)
            for start in range(0, len(states), _VARIABLES_PER_REQUEST)
        ]
        if totals and self.land:
            groups.append((totals, days + DAY, hours[:1]))
        elif totals:
            groups.append((totals, np.union1d(days, days + DAY), hours))
        fixed: dict[str, Any] = {"data_format": "netcdf", "download_format": "unarchived"}
        if not self.land:
            fixed["product_type"] = ["reanalysis"]
        return [
            Request(
                self.dataset,
                {"variable": [VARIABLES[key].name for key in keys], "time": times, "area": area}
                | dates
                | fixed,
                listed,
            )
            for keys, stamped, times in groups
            for dates, listed in by_month(stamped)
            for area in areas(self.grid, 0.1 if self.land else 0.25)
        ]
