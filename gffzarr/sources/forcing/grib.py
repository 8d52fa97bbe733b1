"""GRIB files, one message at a time, so that a global forecast is never whole in memory."""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, TextIO

import numpy as np

from gffzarr.errors import InputError, needing_extra
from gffzarr.sources.forcing.series import DAY, HOUR, Crop, Field, Method, Subset, midnight
from gffzarr.sources.forcing.variables import (
    ACCUMULATED,
    BY_ALIAS,
    EXTREMES,
    STAND_INS,
    Conversion,
    conversion,
    variables_of,
)

METHODS: dict[str, Method] = {
    "instant": "point",
    "accum": "sum",
    "avg": "mean",
    "min": "min",
    "max": "max",
}
# ECMWF's monthly means, some of which are encoded as instants.
_MONTHLY_STREAMS = ("moda", "mnth", "edmo", "edmm", "msmm")
_MISSING = 1e30
# Whether a message may hold several fields is a setting of the whole library.
_LOCK = threading.Lock()
_Get = Callable[[str], Any]


@cache
def _library() -> tuple[ModuleType, TextIO]:
    """ecCodes, and where it logs. It raises its errors too, so the log is not needed."""
    with needing_extra("grib"):
        import eccodes
    log = open(os.open(os.devnull, os.O_WRONLY), "w", closefd=False)  # noqa: SIM115
    eccodes.codes_context_set_logging(log)
    return eccodes, log


def read_grib(path: Path, name: str, selection: Subset) -> list[Field]:
    """The wanted fields of a file."""
    eccodes, _ = _library()
    reader = MessageReader(name, selection)
    wanted = variables_of(selection.layer, selection.bands)
    usual: list[Field] = []
    stand_ins: list[Field] = []
    next_message = _next_quietly if _is_glofas(path) else eccodes.codes_grib_new_from_file
    with _LOCK, path.open("rb") as file:
        # NOAA packs both components of the wind into one message in some products.
        eccodes.codes_grib_multi_support_on()
        try:
            while (message := next_message(file)) is not None:
                try:
                    get = partial(eccodes.codes_get, message)
                    variable = _variable(get)
                    if variable in wanted and (field := reader.read(message, variable)):
                        (stand_ins if get("shortName") in STAND_INS else usual).append(field)
                finally:
                    eccodes.codes_release(message)
        except eccodes.CodesInternalError as error:
            raise InputError(f"its GRIB is damaged ({error}). Download it again") from error
        finally:
            eccodes.codes_grib_multi_support_reset_file(file)
            eccodes.codes_grib_multi_support_off()
    have = {field.variable for field in usual}
    return usual + [field for field in stand_ins if field.variable not in have]


def _is_glofas(path: Path) -> bool:
    """Whether a file starts with the local section of ECMWF's hydrology, which is number 41."""
    with path.open("rb") as file:
        return file.read(44)[41:] == b"\x02\x00\x29"


def _next_quietly(file: BinaryIO) -> int | None:
    """GloFAS leaves a date at zero, and ecCodes warns of that on stderr, past its own log."""
    eccodes, log = _library()
    stderr = os.dup(2)
    try:
        os.dup2(log.fileno(), 2)
        return eccodes.codes_grib_new_from_file(file)
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def _variable(get: _Get) -> str | None:
    short = get("shortName")
    if short == "vsw":
        return f"swvl{get('bottomLevel' if get('typeOfLevel') == 'soilLayer' else 'level')}"
    if short in EXTREMES:
        at_2_m = short not in ("tmin", "tmax") or get("level") == 2
        return "t2m" if at_2_m else None
    return BY_ALIAS.get(short) or STAND_INS.get(short)


class MessageReader:
    """Turns the messages of one file into fields."""

    def __init__(self, name: str, selection: Subset) -> None:
        self._name, self._selection = name, selection
        self._crops: dict[str, Crop | None] = {}
        self._eccodes, _ = _library()

    def decode(self, data: bytes, variable: str) -> Field | None:
        """Read the bytes of one message."""
        if not (data.startswith(b"GRIB") and data.endswith(b"7777")):
            raise InputError("it is not a whole GRIB message")
        with _LOCK:
            message = self._eccodes.codes_new_from_message(data)
            try:
                return self.read(message, variable)
            except self._eccodes.CodesInternalError as error:
                raise InputError(f"its GRIB is damaged ({error})") from error
            finally:
                self._eccodes.codes_release(message)

    def read(self, message: int, variable: str) -> Field | None:
        """A message's field, or None if it is for another time, place or member."""
        eccodes, selection = self._eccodes, self._selection

        def get(key: str) -> Any:
            defined = eccodes.codes_is_defined(message, key)
            return eccodes.codes_get(message, key) if defined else None

        if get("stepType") not in METHODS or get("marsStream") in _MONTHLY_STREAMS:
            raise InputError(
                f"its {get('shortName')} is a monthly mean or another statistic of many times "
                f"(step type {get('stepType')}). Give daily or finer values"
            )
        # An ensemble's spread and its probabilities have the names of the weather itself.
        if get("derivedForecast") not in (None, 0, 1) or get("probabilityType") is not None:
            return None
        end, member = _stamp(get("validityDate"), get("validityTime")), get("number")
        if not (selection.wants(np.array(end)) and selection.wants_member(member)):
            return None
        if (key := get("md5GridSection")) not in self._crops:
            self._crops[key] = selection.crop(*_coordinates(get))
        if (crop := self._crops[key]) is None:
            return None
        convert = Conversion(1, 0) if variable == "lsm" else conversion(variable, get("units"))
        selection.reserve(len(crop.rows) * len(crop.cols))
        values = convert(self._values(message, get, crop))
        run, error = _stamp(get("dataDate"), get("dataTime")), get("packingError") or 0.0
        method = METHODS[get("stepType")]
        field = Field(self._name, variable, method, None, end, values, crop.grid, run, member)
        return self._with_period(message, get, field._replace(error=error * convert.scale), convert)

    def _with_period(
        self, message: int, get: _Get, field: Field, convert: Conversion
    ) -> Field | None:
        if field.method == "point":
            # The rate at an instant does not say how much fell.
            if convert.is_rate or get("shortName") in EXTREMES:
                return None
            # In edition 1, ECMWF marks a total since the run's start as an instant.
            if field.variable in ACCUMULATED:
                is_forecast = get("marsClass") != "ea" and get("centre") == "ecmf"
                return field._replace(method="sum", usual="since_start" if is_forecast else None)
            return field
        self._eccodes.codes_set(message, "stepUnits", "m")
        first, last = (self._eccodes.codes_get(message, k, int) for k in ("startStep", "endStep"))
        start: np.datetime64 = field.end - np.timedelta64(last - first, "m")
        if field.method == "sum" and _is_era5_land(get, field, start):
            start = midnight(start)
        # A rate that has been accumulated is an amount, whichever unit ecCodes gives it.
        if convert.is_rate and field.method == "sum":
            return field._replace(start=start, values=field.values / 86400)
        is_rate = convert.is_rate and field.method == "mean"
        return field._replace(start=start, method="rate" if is_rate else field.method)

    def _values(self, message: int, get: _Get, crop: Crop) -> np.ndarray:
        self._eccodes.codes_set(message, "missingValue", _MISSING)
        by_column = get("jPointsAreConsecutive")
        values = self._eccodes.codes_get_values(message)
        lines = values.reshape(get("Ni" if by_column else "Nj"), -1)
        if get("alternativeRowScanning"):
            lines[1::2] = lines[1::2, ::-1]
        values = (lines.T if by_column else lines)[np.ix_(crop.rows, crop.cols)]
        return np.where(values == _MISSING, np.nan, values)


def _is_era5_land(get: _Get, field: Field, start: np.datetime64) -> bool:
    """ERA5-Land's totals run from midnight, whichever hour a message names as their start."""
    if get("edition") != 1 or field.run != midnight(start) or field.end - start != HOUR:
        return False
    on_its_grid = get("marsClass") == "ea" and abs(field.grid.x_step - 0.1) < 0.001
    return (get("marsClass") == "l5" or on_its_grid) and bool(field.end - field.run <= DAY)


def _stamp(date: int, time: int) -> np.datetime64:
    day = f"{date // 10000:04}-{date // 100 % 100:02}-{date % 100:02}"
    return np.datetime64(f"{day}T{time // 100:02}:{time % 100:02}")


def _coordinates(get: _Get) -> tuple[np.ndarray, np.ndarray]:
    if get("gridType") != "regular_ll":
        raise InputError(
            f"its grid is {get('gridType')}. Ask for a regular latitude-longitude grid instead"
        )
    (south, north), (first, last) = (
        [get(f"{axis}Of{end}GridPointInDegrees") for end in ("First", "Last")]
        for axis in ("latitude", "longitude")
    )
    sign = -1 if get("iScansNegatively") else 1
    span = sign * (last - first)
    last = first + sign * (span + 360 * (span < 0))
    return np.linspace(south, north, get("Nj")), np.linspace(first, last, get("Ni"))
