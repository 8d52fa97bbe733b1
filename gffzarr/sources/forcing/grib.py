"""GRIB files, one message at a time, so that a global forecast is never whole in memory."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

import numpy as np

from gffzarr.errors import InputError, needing_extra
from gffzarr.grid import Grid
from gffzarr.sources.forcing.series import Crop, Series, Subset, in_our_unit
from gffzarr.sources.forcing.variables import BY_ALIAS, variables_of

_MISSING = 1e30
_Get = Callable[[str], Any]


@cache
def _library() -> tuple[ModuleType, TextIO]:
    """ecCodes, and where it logs. It raises its errors, and warns of every GloFAS message."""
    with needing_extra("grib"):
        import eccodes
    log = open(os.open(os.devnull, os.O_WRONLY), "w", closefd=False)  # noqa: SIM115
    eccodes.codes_context_set_logging(log)
    return eccodes, log


def read_grib(path: Path, name: str, selection: Subset) -> Iterator[Series]:
    eccodes, _ = _library()
    wanted = variables_of(selection.layer, selection.bands)
    fields: dict[tuple[str, Grid], list[tuple[Any, ...]]] = defaultdict(list)
    crops: dict[str, Crop | None] = {}

    def take(message: int) -> None:
        get = partial(eccodes.codes_get, message)
        short = get("shortName")
        variable = f"swvl{get('level')}" if short == "vsw" else BY_ALIAS.get(short)
        if variable is None or variable not in wanted:
            return
        valid = _stamp(get("validityDate"), get("validityTime"))
        if not selection.wants(np.array(valid)):
            return
        if (key := get("md5GridSection")) not in crops:
            crops[key] = selection.crop(*_coordinates(get))
        if (crop := crops[key]) is None:
            return
        selection.reserve(len(crop.rows) * len(crop.cols))
        eccodes.codes_set(message, "missingValue", _MISSING)
        order = "F" if get("jPointsAreConsecutive") else "C"
        values = eccodes.codes_get_values(message).reshape(get("Nj"), get("Ni"), order=order)
        values = values[np.ix_(crop.rows, crop.cols)]
        values = in_our_unit(np.where(values == _MISSING, np.nan, values), variable, get("units"))
        fields[variable, crop.grid].append(
            (valid, _stamp(get("dataDate"), get("dataTime")), values)
        )

    try:
        with path.open("rb") as file:
            while (message := eccodes.codes_grib_new_from_file(file)) is not None:
                try:
                    take(message)
                finally:
                    eccodes.codes_release(message)
    except eccodes.CodesInternalError as error:
        raise InputError(f"its GRIB is damaged ({error}). Download it again") from error
    while fields:
        (variable, grid), found = fields.popitem()
        valid, issued, values = map(np.array, zip(*found, strict=True))
        yield Series(name, variable, valid, issued, values, grid)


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
