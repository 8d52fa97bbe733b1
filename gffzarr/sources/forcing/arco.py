"""ERA5 from Google's ARCO copy. It needs no account, but each chunk is an hour of the globe."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from gffzarr.errors import InputError
from gffzarr.grid import Grid
from gffzarr.io import Storage, zarr_store
from gffzarr.sources.forcing.cube import DailyCube, centre_bounds
from gffzarr.sources.forcing.daily import spans
from gffzarr.sources.forcing.series import HOUR, Subset
from gffzarr.sources.forcing.variables import ACCUMULATED, VARIABLES, variables_of

URL = (
    "https://storage.googleapis.com/gcp-public-data-arco-era5/ar/full_37-1h-0p25deg-chunk-1.zarr-v3"
)


class Arco:
    """The area's hours are cached a variable and a day at a time, so a rerun goes on from there."""

    credit = "Copernicus Climate Change Service, ERA5, from Google's ARCO-ERA5"

    def __init__(
        self, url: str | None, grid: Grid, days: np.ndarray, bands: Sequence[str], cache: Path
    ) -> None:
        self.url, self.bounds, self.days = url or URL, centre_bounds(grid), days
        tag = hashlib.sha256(f"{self.url} {self.bounds}".encode()).hexdigest()[:20]
        self.folder = cache / "arco" / tag
        self._paths = {
            (variable, day): self.folder / f"{variable}-{day}.nc"
            for day in days
            for variable in variables_of("era5", bands)
        }

    def describe(self) -> list[str]:
        chunks = 24 * sum(not path.exists() for path in self._paths.values())
        return [f"read {chunks} global hourly chunks from {self.url}; {spans(self.days)}"]

    def has_cache(self) -> bool:
        return any(path.exists() for path in self._paths.values())

    def fill(self, cube: DailyCube, offline: bool = False) -> None:
        todo = {key: path for key, path in self._paths.items() if not path.exists()}
        if todo and not offline:
            self._fetch(todo)
        cube.add([path for path in self._paths.values() if path.exists()], self.credit, "hourly")

    def _fetch(self, todo: dict[tuple[str, np.datetime64], Path]) -> None:
        store = zarr_store(Storage(self.url))
        try:
            archive = xr.open_zarr(store, chunks=None, consolidated=True, zarr_format=2)
            # The time axis runs far past the data, in both directions.
            first = np.datetime64(archive.attrs["valid_time_start"], "D")
            stop = archive.attrs.get("valid_time_stop_era5t") or archive.attrs["valid_time_stop"]
            arrays = {variable: archive[VARIABLES[variable].name] for variable, _ in todo}
        except (FileNotFoundError, KeyError, ValueError):
            raise InputError(f"{self.url} is not an ARCO-ERA5 store. Check the address.") from None
        axes = archive["latitude"].values, archive["longitude"].values
        crop = Subset("era5", (), self.bounds).crop(*axes)
        for (variable, day), path in todo.items():
            hours = day + (np.arange(24) + (variable in ACCUMULATED)) * HOUR
            if crop is None or day < first or hours[-1].astype("M8[D]") > np.datetime64(stop, "D"):
                continue
            array = arrays[variable].sel(time=slice(hours[0], hours[-1]))
            values = array.isel(latitude=crop.rows, longitude=crop.cols).values
            # The archive has had holes inside its stated period, which were filled later.
            if len(values) == 24 and not np.isnan(values).any():
                coords = {"time": hours.astype("M8[ns]"), "latitude": crop.grid.y}
                part = xr.DataArray(values, coords | {"longitude": crop.grid.x}, name=variable)
                part.attrs["units"] = array.attrs.get("units", "")
                Storage(self.folder).write(path.name, bytes(part.to_netcdf(engine="scipy")))
