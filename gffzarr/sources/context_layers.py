"""The weather, river and basin layers of a new ROI: their settings, and one source for all four."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from gffzarr.errors import InputError, check_known
from gffzarr.grid import LONLAT, Bounds, Grid
from gffzarr.io import Location, cache_folder
from gffzarr.schema import LAYERS
from gffzarr.sources.forcing import arco, cds, glofas
from gffzarr.sources.forcing.cube import DailyCube
from gffzarr.sources.forcing.files import expand
from gffzarr.sources.forcing.outlook import MEMBERS as MEMBERS
from gffzarr.sources.forcing.outlook import DailyContext as DailyContext
from gffzarr.sources.forcing.outlook import Origin as Origin
from gffzarr.sources.forcing.outlook import Outlook as Outlook
from gffzarr.sources.terrain import hydroatlas
from gffzarr.store import Context

MAX_DAYS = 366
MAX_SQUARE_DEGREES = 200
# These say nothing while they are None, so a recipe's digest leaves them out then.
OPTIONAL_SETTINGS = ("accumulation", "lag_days", "forecast_provider", "forecast_run")
# The release's grids: the step, and one cell's centre.
_LATTICES = {
    "era5": (0.1, 0.0),
    "era5_land": (0.1, 0.0),
    "glofas": (0.05, 0.025),
    "hydroatlas": (0.05, 0.025),
}


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it must be an http or https address")
    if parts.query or "@" in parts.netloc:
        raise ValueError("it must hold no password or query; keys belong in the environment")
    return url.rstrip("/")


def _listed(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, str | Path) else value


Url = Annotated[str, AfterValidator(_plain_url)]
Files = Annotated[tuple[Path, ...], BeforeValidator(_listed)]


class ContextSettings(BaseModel):
    """`files` (paths, folders or patterns) replace the provider; `url` replaces its address."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    provider: str
    url: Url | None = None
    files: Files = ()

    def relative_to(self, folder: Path) -> Self:
        """With relative paths taken from `folder`, such as a recipe's."""
        paths = {key: value for key, value in self if key.endswith("files")}
        moved = {key: tuple(folder / p.expanduser() for p in ps) for key, ps in paths.items()}
        return self.model_copy(update=moved)


class DailySettings(ContextSettings):
    """`forecast_files` supply each day of each band that the reanalysis lacks."""

    forecast_files: Files = ()
    forecast_provider: Literal["ifs", "none"] | None = None
    lag_days: int | None = None


class Era5Settings(DailySettings):
    provider: Literal["cds", "arco"] = "cds"


class Era5LandSettings(DailySettings):
    provider: Literal["cds"] = "cds"


class GlofasSettings(DailySettings):
    provider: Literal["ewds"] = "ewds"
    system_version: str = "version_4_0"


class HydroAtlasSettings(ContextSettings):
    provider: Literal["figshare"] = "figshare"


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
    keeps every attribute that it finds.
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
        self.files, self.outlook = expand(settings.files), outlook or Outlook()
        self.forecast_files = expand(getattr(settings, "forecast_files", ()))
        self.cache = Path(cache or cache_folder()).absolute()

    @property
    def _provider(self) -> cds.DataStore | arco.Arco | hydroatlas.Figshare:
        settings, job = self.settings, (self.grid, self.days, self.bands, self.cache)
        if isinstance(settings, HydroAtlasSettings):
            return hydroatlas.Figshare(settings.url, self.cache)
        if isinstance(settings, GlofasSettings):
            return glofas.Ewds(settings.url, settings.system_version, *job)
        if settings.provider == "arco":
            return arco.Arco(settings.url, *job)
        return cds.Cds(settings.url, self.name, *job)

    def describe(self) -> list[str]:
        """What would be read and fetched, a line each."""
        lines = [f"read {path}" for path in self.files] or self._provider.describe()
        lines += [f"continue with {path}" for path in self.forecast_files]
        return [f"{self.name}: {line}" for line in lines]

    def lacking_credentials(self) -> list[str]:
        """What the user must set up first. Nothing, if all that is needed is in the cache."""
        provider = None if self.files else self._provider
        return provider.lacking_credentials() if isinstance(provider, cds.DataStore) else []

    @property
    def attributes(self) -> dict[str, str]:
        """Provenance for the store: files by name alone, and no address."""
        names = {"source_files": self.files, "forecast_files": self.forecast_files}
        listed = {key: ", ".join(p.name for p in paths) for key, paths in names.items() if paths}
        return {"source": "local files" if self.files else self._provider.credit, **listed}

    def __call__(self) -> Context:
        provider = self._provider
        if isinstance(provider, hydroatlas.Figshare):
            files = self.files or [provider.fetch()]
            return hydroatlas.rasterise(files, self.grid, self.bands, whole_world=not self.files)
        cube = DailyCube(self.name, self.grid, self.days, self.bands)
        if self.files:
            cube.add(self.files)
        else:
            provider.fill(cube)
        last = self.outlook.last_reanalysis_day(getattr(self.settings, "lag_days", None))
        cube.forget_after(last)
        ahead = cube.missing_days()
        cube.add(self.forecast_files, forecast=True)
        done = cube.finished()
        known = Origin("reanalysis", self.attributes["source"])
        forecast = Origin("forecast", self.attributes.get("forecast_files", ""))
        origins = {str(day): (forecast if day in ahead else known,) for day in self.days}
        return DailyContext(done.values, done.grid, done.bands, done.days, origins)
