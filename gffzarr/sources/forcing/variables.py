"""The providers' variables, and how each daily band is made from one of them."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

# "day" is a value that the provider gives once a day, stamped at the day's end.
Statistic = Literal["mean", "min", "max", "sum", "day"]


class Variable(NamedTuple):
    """`name` is the one used in requests, and `aliases` are those met in files."""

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
    "sd": Variable("snow_depth_water_equivalent", "m"),
    "ssr": Variable("surface_net_solar_radiation", "J m-2"),
    "str": Variable("surface_net_thermal_radiation", "J m-2"),
    "pev": Variable("potential_evaporation", "m"),
    "dis24": Variable("average_river_discharge_in_the_last_24_hours", "m3 s-1", ("avg_dis",)),
    "rowe": Variable("runoff_water_equivalent", "kg m-2"),
    "swir": Variable("soil_wetness_index", "1"),
}
ACCUMULATED = ("tp", "ssr", "str", "pev")
BY_ALIAS = {alias: key for key, v in VARIABLES.items() for alias in (key, v.name, *v.aliases)}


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

_SAME = (1.0, 0.0)
# For each of our units, the scale and offset from other spellings and units.
_CONVERSIONS: Mapping[str, Mapping[str, tuple[float, float]]] = {
    "K": {"kelvin": _SAME, **dict.fromkeys(("c", "°c", "degc", "celsius"), (1.0, 273.15))},
    "m": {"mofwaterequivalent": _SAME, "mm": (1e-3, 0.0), "kgm-2": (1e-3, 0.0)},
    "Pa": {"hpa": (100.0, 0.0)},
    "m s-1": {"m/s": _SAME},
    "m3 m-3": {"m3/m3": _SAME, "1": _SAME},
    "J m-2": {"j/m2": _SAME},
    "m3 s-1": {"m3/s": _SAME},
    "kg m-2": {"kg/m2": _SAME, "mm": _SAME},
    "1": {"numeric": _SAME, "-": _SAME, "dimensionless": _SAME},
}


def conversion(variable: str, unit: str) -> tuple[float, float] | None:
    """The scale and offset into the variable's own unit; None if `unit` is something else."""
    ours = VARIABLES[variable].unit
    plain = "".join(char for char in unit.lower() if char not in " *^_")
    return _SAME if plain in ("", ours.lower().replace(" ", "")) else _CONVERSIONS[ours].get(plain)


def variables_of(layer: str, bands: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(RULES[layer][band].variable for band in bands))
