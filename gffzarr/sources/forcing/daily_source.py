"""Where a daily layer's days come from: the reanalysis as far as it may go, and then a forecast."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from gffzarr.errors import InputError, some
from gffzarr.grid import Grid
from gffzarr.sources.forcing import arco, cds, glofas, ifs
from gffzarr.sources.forcing.cube import DailyCube
from gffzarr.sources.forcing.daily import spans
from gffzarr.sources.forcing.files import expand, read_fields
from gffzarr.sources.forcing.outlook import DailyContext, Outlook
from gffzarr.sources.forcing.series import Field, Subset
from gffzarr.sources.settings import DailySettings, GlofasSettings

LOCAL = "local files"
OFFLINE = "`offline=True` contacts no provider: give it files, or run this once online."
# No reanalysis is ever published sooner than this.
_LEAST_LAG_DAYS = 2


class DailySource:
    """ERA5, ERA5-Land or GloFAS on a grid. An `outlook` makes it the weather of a forecast."""

    def __init__(
        self,
        layer: str,
        settings: DailySettings,
        grid: Grid,
        days: np.ndarray,
        bands: tuple[str, ...],
        cache: Path,
        outlook: Outlook | None,
    ) -> None:
        self.layer, self.settings, self.grid = layer, settings, grid
        self.days, self.bands, self.cache = days, bands, cache
        self.files, self.forecast_files = expand(settings.files), expand(settings.forecast_files)
        self.outlook = outlook or Outlook()
        self.last_day = self.outlook.last_reanalysis_day(settings.lag_days)
        by_default = outlook is not None and not self.forecast_files and layer != "glofas"
        chosen = settings.forecast_provider or ("ifs" if by_default else "none")
        self.may_use_ifs = "ifs" in (chosen, settings.provider)

    @property
    def _provider(self) -> cds.DataStore | arco.Arco | None:
        """The provider of the reanalysis, if it has days to give."""
        settings, days = self.settings, self.days[self.days <= self.last_day]
        job = self.grid, days, self.bands, self.cache
        if self.files or settings.provider == "ifs" or not len(days):
            return None
        if isinstance(settings, GlofasSettings):
            return glofas.Ewds(settings.url, settings.system_version, *job)
        if settings.provider == "arco":
            return arco.Arco(settings.url, *job)
        return cds.Cds(settings.url, self.layer, *job)

    @property
    def _ifs(self) -> ifs.Ifs:
        settings = self.settings
        url = settings.forecast_url or (settings.url if settings.provider == "ifs" else None)
        return ifs.Ifs(url, self.layer, self.grid, self.cache, self.outlook)

    @property
    def _has_no_login(self) -> bool:
        """Whether IFS stands in for the reanalysis, because the user has no token."""
        in_archive = self.may_use_ifs and self.days[0] >= ifs.FIRST_DAY
        return bool(in_archive) and isinstance(self._provider, cds.Cds) and not cds.has_token()

    def _forecast_days(self) -> np.ndarray:
        """The days that are sure to need a forecast."""
        provider = self._provider
        if self.files:
            return self.days[self.days > self.last_day]
        if provider is None or (self._has_no_login and not provider.has_cache()):
            return self.days
        published = np.datetime64("now", "D") - _LEAST_LAG_DAYS
        return self.days[self.days > min(self.last_day, published)]

    @property
    def credit(self) -> str:
        provider = None if self._has_no_login else self._provider
        if self.files or (provider is None and not self.may_use_ifs):
            return LOCAL
        return provider.credit if provider else ifs.CREDIT

    def describe(self) -> list[str]:
        provider = None if self._has_no_login else self._provider
        lines = provider.describe() if provider else [f"read {path}" for path in self.files]
        lines += [f"continue with {path}" for path in self.forecast_files]
        if self.may_use_ifs and len(days := self._forecast_days()):
            lines.append(self._ifs.describe(days))
        return lines

    def lacking(self) -> list[str]:
        """What is sure to stop this layer, as far as that is known without a request."""
        provider, ahead = self._provider, self._forecast_days()
        needs = []
        if self.outlook.offline:
            from_ifs = self.may_use_ifs and self._ifs.has_cache()
            lacks_past = provider is not None and not provider.has_cache()
            if not from_ifs and (lacks_past or (self.may_use_ifs and len(ahead))):
                days = self.days if lacks_past else ahead
                return [f"{self.layer} is not in the cache for {spans(days)}. {OFFLINE}"]
        elif isinstance(provider, cds.DataStore) and not self._has_no_login:
            needs += provider.lacking_credentials()
        if len(ahead) and not self.forecast_files:
            if not self.may_use_ifs or ahead[0] < ifs.FIRST_DAY:
                needs.append(f"{self.layer} needs a forecast for {spans(ahead)}. {self._remedy()}")
            elif bands := ifs.lacking_bands(self.layer, self.bands, ahead[0]):
                needs.append(f"{self.layer} needs a forecast for {spans(ahead)}. {_retrain(bands)}")
            elif find_spec("eccodes") is None:
                needs.append("IFS comes as GRIB. In gffzarr's clone, run: pip install '.[grib]'")
        return needs

    def __call__(self) -> DailyContext:
        settings, outlook = self.settings, self.outlook
        cube = DailyCube(self.layer, self.grid, self.days, self.bands)
        cube.last_day = self.last_day
        if self.files:
            cube.add(self.files, LOCAL, settings.accumulation)
        elif provider := self._provider:
            provider.fill(cube, outlook.offline or self._has_no_login)
        cube.last_day = self.days[-1]
        ahead = self._after_reanalysis(cube)
        if self.forecast_files:
            accumulation = settings.forecast_accumulation
            accumulation = accumulation or (None if self.files else settings.accumulation)
            how = {"accumulation": accumulation, "member": outlook.member, "forecast": True}
            cube.add_fields(self._read_forecasts, LOCAL, **how)
        if self.may_use_ifs and len(ahead := np.intersect1d(ahead, cube.missing_days())):
            lacking = {b for day in ahead for b in self._lacking_in_ifs(cube, day)}
            if lacking and ahead[0] >= ifs.FIRST_DAY:
                raise InputError(
                    f"{self.layer} needs a forecast for {spans(ahead)}. {_retrain(sorted(lacking))}"
                )
            self._ifs.fill(cube, ahead)
        context = cube.finished(self._remedy())
        members = {origin.member for origins in context.origins.values() for origin in origins}
        if outlook.member and outlook.member not in members and self.layer != "glofas":
            raise InputError(
                f"No day of {self.layer} comes from member {outlook.member} of an ensemble. "
                "Members differ only from the issue day on, in IFS or in forecast_files that "
                "hold them."
            )
        return context

    def _lacking_in_ifs(self, cube: DailyCube, day: np.datetime64) -> list[str]:
        return ifs.lacking_bands(self.layer, cube.missing_bands(day), day)

    def _after_reanalysis(self, cube: DailyCube) -> np.ndarray:
        """The days after the last whole one. A hole, or files that give nothing, is a fault."""
        missing = cube.missing_days()
        whole = np.setdiff1d(self.days, missing)
        if self._has_no_login or not (len(whole) or self.files):
            return missing
        return missing[missing > (whole[-1] if len(whole) else self.last_day)]

    def _read_forecasts(self, selection: Subset) -> list[Field]:
        """The fields of the user's forecasts, from runs that began before the issue day."""
        fields = read_fields(self.forecast_files, selection)
        if (stated := self.settings.forecast_run) is not None:
            run = np.datetime64(stated, "m")
            fields = [field._replace(run=run) if field.run is None else field for field in fields]
        if (issued := self.outlook.issued) is None:
            return fields
        if undated := {field.file: None for field in fields if field.run is None}:
            raise InputError(
                f"{some(undated, 3)} does not say when its forecast began, so it may be from "
                f"after {issued}. Give it a forecast_reference_time, or set `forecast_run`."
            )
        return [f for f in fields if f.run is not None and f.run < np.datetime64(issued)]

    def _remedy(self) -> str:
        """What to do about days that are missing."""
        issued = self.outlook.issued
        remedy = "Reanalysis lags by about a week: give forecast_files with these days."
        if issued is not None:
            remedy = (
                f"On {issued} the reanalysis was known up to {self.last_day} (see `lag_days`): "
                f"give forecast_files with the later days, from runs that began before {issued}."
            )
        if self.outlook.offline and (self.may_use_ifs or self._provider):
            return f"{remedy} {OFFLINE}"
        if self.may_use_ifs:
            return (
                f"{remedy} The open IFS forecasts begin on {ifs.FIRST_DAY}, and reach 15 days "
                "from the start of a run."
            )
        if self.layer == "glofas":
            return f"{remedy} Or use a run that needs no GloFAS, such as that of {ifs.RECIPE}."
        return remedy


def _retrain(bands: list[str]) -> str:
    return (
        f"The open IFS forecasts lack {some(bands)}. Train a run with {ifs.RECIPE}, which uses "
        "only bands that they have, or give forecast_files."
    )
