"""The weather, river and basin layers of a new ROI: one source for all four."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gffzarr.errors import InputError, check_known
from gffzarr.grid import LONLAT, Bounds, Grid
from gffzarr.io import Location, cache_folder
from gffzarr.schema import LAYERS
from gffzarr.sources.forcing.daily_source import LOCAL, OFFLINE, DailySource
from gffzarr.sources.forcing.files import expand
from gffzarr.sources.forcing.outlook import MEMBERS as MEMBERS
from gffzarr.sources.forcing.outlook import DailyContext as DailyContext
from gffzarr.sources.forcing.outlook import Origin as Origin
from gffzarr.sources.forcing.outlook import Outlook as Outlook
from gffzarr.sources.settings import ContextSettings as ContextSettings
from gffzarr.sources.settings import DailySettings as DailySettings
from gffzarr.sources.settings import Era5LandSettings as Era5LandSettings
from gffzarr.sources.settings import Era5Settings as Era5Settings
from gffzarr.sources.settings import Files as Files
from gffzarr.sources.settings import GlofasSettings as GlofasSettings
from gffzarr.sources.settings import HydroAtlasSettings as HydroAtlasSettings
from gffzarr.sources.settings import Url as Url
from gffzarr.sources.terrain import hydroatlas
from gffzarr.store import Context

MAX_DAYS = 366
MAX_SQUARE_DEGREES = 200
# These say nothing while they are None, so a recipe's digest leaves them out then.
OPTIONAL_SETTINGS = (
    "accumulation",
    "lag_days",
    "forecast_provider",
    "forecast_accumulation",
    "forecast_run",
)
# The release's grids: the step, and one cell's centre.
_LATTICES = {
    "era5": (0.1, 0.0),
    "era5_land": (0.1, 0.0),
    "glofas": (0.05, 0.025),
    "hydroatlas": (0.05, 0.025),
}


SETTINGS: Mapping[str, type[ContextSettings]] = {
    "era5": Era5Settings,
    "era5_land": Era5LandSettings,
    "glofas": GlofasSettings,
    "hydroatlas": HydroAtlasSettings,
}


def context_grid(name: str, bounds: Bounds) -> Grid:
    """The smallest part of a layer's grid whose cell centres enclose `bounds`."""
    step, centre = _LATTICES[name]
    west, south, east, north = (round((edge - centre) / step, 6) for edge in bounds)
    left, right = math.floor(west), math.ceil(east)
    bottom = max(math.floor(south), math.ceil(round((-90 - centre) / step, 6)))
    top = min(math.ceil(north), math.floor(round((90 - centre) / step, 6)))
    edges = round(centre + (left - 0.5) * step, 9), round(centre + (top + 0.5) * step, 9)
    return Grid(LONLAT, *edges, step, step, top - bottom + 1, right - left + 1).wrapped()


class ContextSource:
    """One layer for one ROI. Making it checks the arguments; only calling it uses the network.

    `bounds` is west, south, east, north in degrees and must include the reach of the context
    windows; east may pass 180. `bands` defaults to every band. HydroATLAS ignores `days`, and
    keeps every attribute that it finds. An `outlook` asks for the weather of a forecast.
    """

    def __init__(
        self,
        name: str,
        settings: ContextSettings,
        bounds: Bounds,
        days: Sequence[Any] | np.ndarray,
        bands: Sequence[str] | None = None,
        cache: Location | None = None,
        outlook: Outlook | None = None,
    ) -> None:
        check_known("context layer", [name], SETTINGS)
        check_known(f"{name} band", bands or (), LAYERS[name].bands)
        west, south, east, north = bounds
        if not (west < east and south < north and south < 90 and north > -90):
            raise InputError(f"The bounds of {name} are not west, south, east, north: {bounds}.")
        if (area := (east - west) * (north - south)) > MAX_SQUARE_DEGREES:
            raise InputError(
                f"{name} would cover {area:.0f} square degrees, and the limit is "
                f"{MAX_SQUARE_DEGREES}. Split the area into several ROIs."
            )
        self.name, self.settings, self.grid = name, settings, context_grid(name, bounds)
        self.days = np.unique(np.asarray(days, "datetime64[D]"))
        if isinstance(settings, DailySettings) and not 0 < len(self.days) <= MAX_DAYS:
            raise InputError(f"{name} takes 1 to {MAX_DAYS} days, not {len(self.days)}.")
        wanted = bands or LAYERS[name].model_bands
        self.bands = tuple(band for band in LAYERS[name].bands if band in wanted)
        self.cache = Path(cache or cache_folder()).absolute()
        self._offline = outlook is not None and outlook.offline
        self._daily = None
        if isinstance(settings, DailySettings):
            job = self.grid, self.days, self.bands, self.cache
            self._daily = DailySource(name, settings, *job, outlook)
            self.files, self.forecast_files = self._daily.files, self._daily.forecast_files
        else:
            self.files, self.forecast_files = expand(map(_basins_in, settings.files)), []

    @property
    def _figshare(self) -> hydroatlas.Figshare:
        return hydroatlas.Figshare(self.settings.url, self.cache)

    def describe(self) -> list[str]:
        """What would be read and fetched, a line each."""
        if self._daily:
            lines = self._daily.describe()
        else:
            lines = [f"read {path}" for path in self.files] or self._figshare.describe()
        return [f"{self.name}: {line}" for line in lines]

    def lacking_credentials(self) -> list[str]:
        """What the user must set up first. Nothing, if all that is needed is in the cache."""
        if self._daily:
            return self._daily.lacking()
        if self._offline and not self.files and not self._figshare.cached:
            return [f"{self.name} is not in the cache. {OFFLINE}"]
        return []

    @property
    def attributes(self) -> dict[str, str]:
        """Provenance for the store: files by name alone, and no address."""
        names = {"source_files": self.files, "forecast_files": self.forecast_files}
        listed = {key: ", ".join(p.name for p in paths) for key, paths in names.items() if paths}
        credit = (self._daily or self._figshare).credit
        return {"source": LOCAL if self.files else credit, **listed}

    def __call__(self) -> Context:
        """The layer. A daily one is a `DailyContext`."""
        if self._daily:
            return self._daily()
        if needs := self.lacking_credentials():
            raise InputError(needs[0])
        files = self.files or [self._figshare.fetch()]
        return hydroatlas.rasterise(files, self.grid, self.bands, whole_world=not self.files)


def _basins_in(path: Path) -> Path:
    """The file of basins at `path`, which may be a folder that `export` wrote."""
    exported = path / "hydroatlas.tif"
    return exported if exported.is_file() else path
