"""What a recipe may say of a layer's source."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from gffzarr.sources.forcing.series import Accumulation


def _plain_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("it must be an http or https address")
    if parts.query or "@" in parts.netloc:
        raise ValueError("it must hold no password or query; keys belong in the environment")
    return url.rstrip("/")


def _listed(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, str | Path) else value


def _in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


Url = Annotated[str, AfterValidator(_plain_url)]
Files = Annotated[tuple[Path, ...], BeforeValidator(_listed)]


class ContextSettings(BaseModel):
    """Where one of a recipe's context layers comes from.

    `files` (paths, folders or patterns) replace the provider; `url` replaces its address.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    provider: str
    url: Url | None = None
    files: Files = ()

    def relative_to(self, folder: Path) -> Self:
        """These settings, with relative paths taken from `folder`, such as a recipe's."""
        paths = {key: value for key, value in self if key.endswith("files")}
        moved = {key: tuple(folder / p.expanduser() for p in ps) for key, ps in paths.items()}
        return self.model_copy(update=moved)


class DailySettings(ContextSettings):
    """The reanalysis, and the forecast that continues it. docs/forcing.md has each key."""

    accumulation: Accumulation | None = None
    lag_days: int | None = Field(default=None, ge=0, le=366)
    forecast_provider: Literal["ifs", "none"] | None = None
    forecast_url: Url | None = None
    forecast_files: Files = ()
    forecast_accumulation: Accumulation | None = None
    forecast_run: Annotated[datetime, AfterValidator(_in_utc)] | None = None


class Era5Settings(DailySettings):
    provider: Literal["cds", "arco", "ifs"] = "cds"


class Era5LandSettings(DailySettings):
    provider: Literal["cds", "ifs"] = "cds"


class GlofasSettings(DailySettings):
    provider: Literal["ewds"] = "ewds"
    forecast_provider: Literal["none"] | None = None
    system_version: str = "version_4_0"


class HydroAtlasSettings(ContextSettings):
    provider: Literal["figshare"] = "figshare"
