"""Sentinel-1 for an area: finding passes, and reading one as the release's radar.

Areas are shapely geometries in degrees, whose longitudes may pass 180. Days are UTC.
"""

from datetime import date, datetime, time, timedelta
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from shapely.geometry.base import BaseGeometry

from gffzarr.errors import DownloadError, InputError
from gffzarr.geo import Polarised, Raster, Warped
from gffzarr.io import Storage
from gffzarr.schema import mask_impossible
from gffzarr.sources.context_layers import ContextSettings
from gffzarr.sources.options import Cache, Day
from gffzarr.sources.radar import asf, planetary
from gffzarr.sources.radar.harmonise import MID_SWATH_DEGREES, Harmonised, Swath
from gffzarr.sources.radar.scenes import (
    LOOK_BACK,
    EventPasses,
    Pass,
    choose_for_event,
    into_passes,
    latest_before,
)
from gffzarr.sources.remote import CachedFile
from gffzarr.store import RELEASE_BACKSCATTER, FineSource

# A footprint's straight edges miss a frame's by a few kilometres, so its neighbour may be needed.
_FOOTPRINT_ERROR_DEGREES = 0.05
_PROVIDERS = {
    "planetary_computer": (planetary, "gamma0_rtc", "Sentinel-1 RTC, Microsoft Planetary Computer"),
    "asf": (asf, RELEASE_BACKSCATTER, "Sentinel-1 GRD from ASF, processed with SNAP"),
}


class Sentinel1Settings(ContextSettings):
    """Where a recipe's radar comes from.

    `date`, `convention`, `units` and `incidence_degrees` describe `files`.
    """

    provider: Literal["planetary_computer", "asf"] = "planetary_computer"
    harmonise: bool = True
    gpt: str = "gpt"
    date: Day | None = None
    convention: Literal["sigma0_lee_sigma", "sigma0", "gamma0_rtc"] | None = None
    units: Literal["auto", "db", "linear", "amplitude"] = "auto"
    incidence_degrees: float = Field(default=MID_SWATH_DEGREES, ge=15, le=50)

    @model_validator(mode="after")
    def _files_are_described(self) -> Self:
        if self.files and not (self.date and self.convention):
            raise ValueError(
                "files need their `date` and `convention` (sigma0_lee_sigma, sigma0 or gamma0_rtc)"
            )
        if not self.files and (self.date or self.convention):
            raise ValueError("`date` and `convention` describe `files`, and there are none")
        if self.provider == "asf" and not self.address.startswith("https:"):
            raise ValueError("ASF's client takes only https addresses")
        return self

    @property
    def address(self) -> str:
        return self.url or _PROVIDERS[self.provider][0].URL

    @property
    def delivered(self) -> str:
        """The convention of the source itself."""
        return self.convention or _PROVIDERS[self.provider][1]

    @property
    def backscatter(self) -> str:
        """The convention that a cube is filed under."""
        return RELEASE_BACKSCATTER if self.harmonise else self.delivered

    @property
    def harmonised_from(self) -> str | None:
        return None if self.backscatter == self.delivered else self.delivered

    @property
    def credit(self) -> str:
        return "local files" if self.files else _PROVIDERS[self.provider][2]

    def lacking(self) -> list[str]:
        return asf.lacking(self.gpt) if self.provider == "asf" and not self.files else []


def midnight(day: date) -> datetime:
    return datetime.combine(day, time())


def search(
    area: BaseGeometry, first: date, last: date, settings: Sentinel1Settings | None = None
) -> list[Pass]:
    """The VV+VH passes over an area on these days and those between, oldest first."""
    settings = settings or Sentinel1Settings()
    start, end = midnight(first), midnight(last) + timedelta(days=1, seconds=-1)
    around = area.envelope.buffer(_FOOTPRINT_ERROR_DEGREES, join_style="mitre")
    scenes = _PROVIDERS[settings.provider][0].search(settings.address, around, start, end)
    kept = (s for s in scenes if start <= s.time <= end and s.footprint.intersects(around))
    return [one for one in into_passes(kept) if one.footprint.intersects(area)]


def input_pass(area: BaseGeometry, before: date, settings: Sentinel1Settings | None = None) -> Pass:
    """The latest pass before a day that sees about as much of the area as any does."""
    passes = search(area, before - LOOK_BACK, before - timedelta(days=1), settings)
    if (found := latest_before(passes, area, midnight(before))) is None:
        raise InputError(
            f"No Sentinel-1 pass with VV and VH covers the area in the {LOOK_BACK.days} days "
            f"before {before}. Check the area and the date, or give radar under sources.s1.files."
        )
    return found[0][0]


def event_passes(
    area: BaseGeometry,
    onset: date,
    end: date,
    settings: Sentinel1Settings | None = None,
    *,
    since: date | None = None,
) -> EventPasses | None:
    """Two passes from the 60 days before `onset`, and those from then (or `since`) to `end`.

    All have VV and VH, one orbit direction and a common footprint. None if there are no such.
    """
    passes = search(area, onset - LOOK_BACK, end, settings)
    return choose_for_event(passes, area, midnight(onset), midnight(since or onset))


def _positive(values: np.ndarray) -> np.ndarray:
    """SNAP writes 0 beyond the swath. VV and VH have one range of possible values."""
    values, _ = mask_impossible(values, ["VV"] * len(values))
    values[values <= 0] = np.nan
    return values


def read_pass(
    overflight: Pass, area: BaseGeometry, settings: Sentinel1Settings, cache: Cache
) -> FineSource:
    """Linear VV and VH. For ASF, this downloads and processes the frames first."""
    if settings.provider == "asf":
        folder = cache.path / "sentinel1"
        paths = [p for s in overflight.scenes for p in asf.processed(s, area, folder, settings.gpt)]
        rasters = [Raster(Storage(path), bands=(1, 2)) for path in paths]
        return Polarised(Warped(rasters, prepare=_positive))

    def asset(scene: Any, role: str) -> Raster:
        file = CachedFile.find(scene.files[role], cache, planetary.Signer(settings.address))
        if file is None:
            raise DownloadError(f"The catalog lists {scene.id}, but its {role} file is missing.")
        return Raster(file)

    vv, vh = (
        Warped([asset(scene, role) for scene in overflight.scenes], prepare=_positive)
        for role in ("vv", "vh")
    )
    if not settings.harmonise:
        return Polarised(vv, vh)
    main = max(overflight.scenes, key=lambda scene: (scene.footprint & area).area)
    swath = Swath.of(main.footprint, main.direction)
    return Harmonised(Polarised(vv, vh), swath or MID_SWATH_DEGREES)
