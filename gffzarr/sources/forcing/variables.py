"""The providers' variables, and how each daily band is made from one of them."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

import numpy as np

from gffzarr.errors import InputError

# "day" is a value that the provider gives once a day, stamped at the day's end.
Statistic = Literal["mean", "min", "max", "sum", "day"]


class Variable(NamedTuple):
    """A weather or river variable, as its providers name it.

    `name` is the one used in requests, and `aliases` are those met in files.
    """

    name: str
    unit: str
    aliases: tuple[str, ...] = ()


VARIABLES: Mapping[str, Variable] = {
    "t2m": Variable("2m_temperature", "K", ("2t",)),
    "d2m": Variable("2m_dewpoint_temperature", "K", ("2d",)),
    "tp": Variable("total_precipitation", "m"),
    "sp": Variable("surface_pressure", "Pa"),
    "msl": Variable("mean_sea_level_pressure", "Pa", ("prmsl",)),
    "u10": Variable("10m_u_component_of_wind", "m s-1", ("10u",)),
    "v10": Variable("10m_v_component_of_wind", "m s-1", ("10v",)),
    **{f"swvl{n}": Variable(f"volumetric_soil_water_layer_{n}", "m3 m-3") for n in (1, 2, 3, 4)},
    "sd": Variable("snow_depth_water_equivalent", "m", ("sdwe",)),
    "ssr": Variable("surface_net_solar_radiation", "J m-2"),
    "str": Variable("surface_net_thermal_radiation", "J m-2"),
    "pev": Variable("potential_evaporation", "m"),
    "dis24": Variable("average_river_discharge_in_the_last_24_hours", "m3 s-1", ("avg_dis",)),
    "rowe": Variable("runoff_water_equivalent", "kg m-2"),
    "swir": Variable("soil_wetness_index", "1"),
}
ACCUMULATED = ("tp", "ssr", "str", "pev")
BY_ALIAS = {alias: key for key, v in VARIABLES.items() for alias in (key, v.name, *v.aliases)}
# Rates, and the names of CF and of other producers. These count only with a stated unit, and only
# in a file that lacks the variable under its usual name.
STAND_INS = {
    name: key
    for key, names in {
        "tp": "prate tprate avg_tprate mtpr pr precip precipitation precipitation_amount "
        "precipitation_flux lwe_precipitation_rate lwe_thickness_of_precipitation_amount",
        "ssr": "avg_snswrf msnswrf surface_net_downward_shortwave_flux",
        "str": "avg_snlwrf msnlwrf surface_net_downward_longwave_flux",
        "t2m": "tas avg_2t",
        "sp": "ps surface_air_pressure",
        "msl": "psl air_pressure_at_mean_sea_level",
        "u10": "uas",
        "v10": "vas",
    }.items()
    for name in names.split()
}
# The extremes of 2 m temperature over a period.
EXTREMES: Mapping[str, Literal["min", "max"]] = {
    **dict.fromkeys(("tmin", "tasmin", "min_2t", "mn2t", "mn2t3", "mn2t6", "mn2t24"), "min"),
    **dict.fromkeys(("tmax", "tasmax", "max_2t", "mx2t", "mx2t3", "mx2t6", "mx2t24"), "max"),
}


class Rule(NamedTuple):
    variable: str
    statistic: Statistic


_SHARED = {
    "surface_pressure": Rule("sp", "mean"),
    "u_component_of_wind_10m": Rule("u10", "mean"),
    "v_component_of_wind_10m": Rule("v10", "mean"),
}
RULES: Mapping[str, Mapping[str, Rule]] = {
    "era5": {
        "mean_2m_air_temperature": Rule("t2m", "mean"),
        "minimum_2m_air_temperature": Rule("t2m", "min"),
        "maximum_2m_air_temperature": Rule("t2m", "max"),
        "dewpoint_2m_temperature": Rule("d2m", "mean"),
        "total_precipitation": Rule("tp", "sum"),
        "mean_sea_level_pressure": Rule("msl", "mean"),
        **_SHARED,
    },
    "era5_land": {
        "dewpoint_temperature_2m": Rule("d2m", "mean"),
        "temperature_2m": Rule("t2m", "mean"),
        **{VARIABLES[f"swvl{n}"].name: Rule(f"swvl{n}", "mean") for n in (1, 2, 3, 4)},
        **{f"{VARIABLES[key].name}_sum": Rule(key, "sum") for key in ACCUMULATED},
        "snow_depth_water_equivalent": Rule("sd", "mean"),
        **_SHARED,
    },
    "glofas": {key: Rule(key, "day") for key in ("dis24", "rowe", "swir")},
}

_SAME, _CELSIUS, _MILLI = (1.0, 0.0), (1.0, 273.15), (1e-3, 0.0)
# For each of our units, the scale and offset from other spellings and units.
_CONVERSIONS: Mapping[str, Mapping[str, tuple[float, float]]] = {
    "K": dict.fromkeys(("kelvin", "degk", "degreesk"), _SAME)
    | dict.fromkeys(("c", "°c", "degc", "degreec", "degreesc"), _CELSIUS)
    | dict.fromkeys(("celsius", "degreecelsius", "degreescelsius"), _CELSIUS),
    "m": dict.fromkeys(("mofwaterequivalent", "metres", "meters"), _SAME)
    | dict.fromkeys(("mm", "millimetres", "millimeters", "kgm-2"), _MILLI)
    | {"cm": (0.01, 0.0), "in": (0.0254, 0.0), "inches": (0.0254, 0.0)},
    "Pa": dict.fromkeys(("hpa", "mb", "mbar", "millibars"), (100.0, 0.0)) | {"kpa": (1e3, 0.0)},
    "m s-1": {"kmh-1": (1 / 3.6, 0.0), "knots": (1852 / 3600, 0.0)},
    "m3 m-3": {"1": _SAME},
    "J m-2": {"wm-2s": _SAME, "kjm-2": (1e3, 0.0), "mjm-2": (1e6, 0.0)},
    "m3 s-1": {},
    "kg m-2": {"mm": _SAME, "m": (1e3, 0.0)},
    "1": {"numeric": _SAME, "-": _SAME, "dimensionless": _SAME},
}
_IN_A_DAY = {"s": 86400, "sec": 86400, "h": 24, "hr": 24, "hour": 24, "d": 1, "day": 1}


class Conversion(NamedTuple):
    """Into a variable's own unit or, for a rate, into that unit per day."""

    scale: float
    offset: float
    is_rate: bool = False

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if (self.scale, self.offset) != _SAME:
            values = values * self.scale + self.offset
        return values.astype(np.float32, copy=False)


def conversion(variable: str, unit: str) -> Conversion:
    """How to convert values that are in `unit`. No unit at all means the variable's own."""
    ours = VARIABLES[variable].unit
    known = {ours.lower().replace(" ", ""): _SAME, **_CONVERSIONS[ours]}
    first, *divisors = re.sub(r"[ *^_.]", "", unit.lower().replace("²", "2")).split("/")
    plain = first + "".join(f"{d[:-1]}-{d[-1]}" if d[-1:].isdigit() else f"{d}-1" for d in divisors)
    if not plain or plain in known:
        return Conversion(*known.get(plain, _SAME))
    if variable in (*ACCUMULATED, "rowe"):
        for period, count in _IN_A_DAY.items():
            amount = ("jm-2s-1" if plain == "wm-2" else plain).removesuffix(f"{period}-1")
            if amount in known:
                return Conversion(known[amount][0] * count, 0.0, is_rate=True)
    raise InputError(f"{variable} is in {unit!r}. Convert it to {ours}")


def variables_of(layer: str, bands: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(RULES[layer][band].variable for band in bands))
