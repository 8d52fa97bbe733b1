"""What a forecast may know of the weather, and where each day's weather came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Literal, NamedTuple

import numpy as np

from gffzarr.errors import InputError
from gffzarr.store import Context

# The size of ECMWF's ensemble, with its control as member 0.
MEMBERS = 51
# ERA5 appears five days late, and a day is whole only with the midnight that ends it. So as a day
# begins, the six days before it are not published.
LAG_DAYS = 6


@dataclass(frozen=True)
class Outlook:
    """What a forecast asks of the weather.

    Nothing that was observed or published from the day `issued` on is used. `member` chooses one
    member of a weather ensemble. With `offline`, only files and the cache are read.
    """

    issued: date | None = None
    member: int | None = None
    offline: bool = False

    def __post_init__(self) -> None:
        if self.member is not None and self.member < 0:
            raise InputError(f"The members of an ensemble are numbered from 0, not {self.member}.")

    def last_reanalysis_day(self, lag_days: int | None = None) -> np.datetime64:
        """The last day of reanalysis that may be used."""
        if self.issued is None:
            return np.datetime64(date.max, "D")
        return np.datetime64(self.issued, "D") - 1 - (LAG_DAYS if lag_days is None else lag_days)


class Origin(NamedTuple):
    """Where a day's weather came from. `run` is when the forecast began, in UTC."""

    kind: Literal["reanalysis", "forecast"]
    source: str
    run: str | None = None
    member: int | None = None

    def __str__(self) -> str:
        run = f", run of {self.run} UTC" if self.run else ""
        member = f", member {self.member}" if self.member else ""
        return f"{self.kind} ({self.source}{run}{member})"


@dataclass(frozen=True)
class DailyContext(Context):
    """A daily layer, with the origins of each day under its date, such as "2026-07-09"."""

    origins: Mapping[str, tuple[Origin, ...]] = field(default_factory=dict)
