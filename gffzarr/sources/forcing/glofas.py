"""GloFAS's historical run, from the Early Warning Data Store."""

from typing import Any

import numpy as np

from gffzarr.sources.forcing.cds import EWDS_URL, DataStore, areas, by_month
from gffzarr.sources.forcing.cds_jobs import Request
from gffzarr.sources.forcing.cube import DailyCube
from gffzarr.sources.forcing.series import DAY
from gffzarr.sources.forcing.variables import VARIABLES

DATASET = "cems-glofas-historical"
_TIMESPANS = {"dis24": "time_mean", "rowe": "time_mean", "swir": "instantaneous"}
# The consolidated product is two or three months behind; until then there is the intermediate.
_INTERMEDIATE_DAYS = 200
# Version 4's consolidated product lacks this day, though it has those around it.
_GAP = np.datetime64("2024-12-31")


class Ewds(DataStore):
    def __init__(self, url: str | None, version: str, *job: Any) -> None:
        super().__init__(url or EWDS_URL, *job)
        self.version = version
        self.credit = f"Copernicus Emergency Management Service, {DATASET} {version}"

    def requests(self, days: np.ndarray, product: str = "consolidated") -> list[Request]:
        """The day after is asked for too, in case a request names stamps and not days."""
        fixed = {
            "system_version": [self.version],
            "hydrological_model": ["lisflood"],
            "product_type": [product],
            "data_format": "netcdf",
            "download_format": "zip",
        }
        return [
            Request(
                DATASET,
                {"variable": [VARIABLES[band].name], "timespan": [_TIMESPANS[band]], "area": area}
                | dates
                | fixed,
                listed,
            )
            for band in self.bands
            for dates, listed in by_month(np.union1d(days, days + DAY))
            for area in areas(self.grid, 0.05)
        ]

    def describe(self) -> list[str]:
        lines = super().describe()
        if _may_be_unconsolidated(np.union1d(self.days, self.days + DAY)).any():
            lines.append("request intermediate for days that the consolidated product lacks")
        return lines

    def fill(self, cube: DailyCube, offline: bool = False) -> None:
        super().fill(cube, offline)
        self._fill(cube, self.requests(cube.missing_days(), "intermediate"), offline)

    def _means_no_data(self, request: Request, reply: str) -> bool:
        """This store's form lists the dates that exist, so any other is an invalid choice."""
        intermediate = request.inputs["product_type"] == ["intermediate"]
        if "valid combination" in reply:
            return intermediate or bool(_may_be_unconsolidated(request.days).all())
        return super()._means_no_data(request, reply)


def _may_be_unconsolidated(days: np.ndarray) -> np.ndarray:
    return (days > np.datetime64("now", "D") - _INTERMEDIATE_DAYS * DAY) | (days == _GAP)
