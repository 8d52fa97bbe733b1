"""What the dataset holds: the table of layers, and what a sample takes from them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from gffzarr import hydroatlas_bands
from gffzarr.errors import InputError, check_known

if TYPE_CHECKING:
    import numpy as np

TILE = 224
SHARD = 8 * TILE
HISTORY_DAYS = 20
PARTITIONS = 5
COASTAL_KM = 10.0
# A tile counts as flooded when more than 5% of it is.
FLOODED_TILE_PIXELS = 0.05 * TILE**2

BACKGROUND, PERMANENT_WATER, FLOOD, UNLABELLED = 0, 1, 2, 255
LABEL_COLOURS = ("#e4e4e4", "#000000", "#56b4e9")
WORLDCOVER_NODATA, WORLDCOVER_WATER = 0, 80
CLIMATE_ZONE_BAND = "clz_cl_smj"

# The Global Environmental Stratification (Metzger and others, 2013), as that band numbers it.
CLIMATE_ZONES = {
    1: "Arctic 1",
    2: "Arctic 2",
    3: "Extremely cold and wet 1",
    4: "Extremely cold and wet 2",
    5: "Cold and wet",
    6: "Extremely cold and mesic",
    7: "Cold and mesic",
    8: "Cool temperate and dry",
    9: "Cool temperate and xeric",
    10: "Cool temperate and moist",
    11: "Warm temperate and mesic",
    12: "Warm temperate and xeric",
    13: "Hot and mesic",
    14: "Hot and dry",
    15: "Hot and arid",
    16: "Extremely hot and arid",
    17: "Extremely hot and xeric",
    18: "Extremely hot and moist",
}

# By the first digit of a HydroBASINS id.
CONTINENTS = {
    1: "Africa",
    2: "Europe",
    3: "Siberia",
    4: "Asia",
    5: "Australia",
    6: "South America",
    7: "North America",
    8: "Arctic",
    9: "Greenland",
}


@dataclass(frozen=True, eq=False)
class Layer:
    """One kind of raster. `units` maps each band, in stored order, to its unit.

    A layer of classes has `flags`, the name of each class, and `colours`, each as "#rrggbb".
    """

    name: str
    scale: Literal["fine", "daily", "static"]
    long_name: str
    units: Mapping[str, str]
    dtype: str = "float32"
    fill: float = math.nan
    resampling: Literal["bilinear", "nearest"] = "bilinear"
    band_dim: str = "band"
    flags: Mapping[int, str] = field(default_factory=dict)
    colours: Mapping[int, str] = field(default_factory=dict)
    model_band_count: int | None = None

    @property
    def bands(self) -> tuple[str, ...]:
        return tuple(self.units)

    @property
    def model_bands(self) -> tuple[str, ...]:
        """The bands that a sample holds unless others are asked for."""
        return self.bands[: self.model_band_count]

    @property
    def group(self) -> str:
        return "fine" if self.scale == "fine" else self.name


def _classes(name: str, long_name: str, fill: int, classes: Mapping[int, tuple[str, str]]) -> Layer:
    flags = {value: meaning for value, (meaning, _) in classes.items()}
    colours = {value: colour for value, (_, colour) in classes.items()}
    return Layer(
        name, "fine", long_name, {name: "1"}, "uint8", fill, "nearest", flags=flags, colours=colours
    )


_WIND = {"u_component_of_wind_10m": "m s-1", "v_component_of_wind_10m": "m s-1"}
_ERA5 = {
    "mean_2m_air_temperature": "K",
    "minimum_2m_air_temperature": "K",
    "maximum_2m_air_temperature": "K",
    "dewpoint_2m_temperature": "K",
    "total_precipitation": "m",
    "surface_pressure": "Pa",
    "mean_sea_level_pressure": "Pa",
    **_WIND,
}
_ERA5_LAND = {
    "dewpoint_temperature_2m": "K",
    "temperature_2m": "K",
    **{f"volumetric_soil_water_layer_{depth}": "m3 m-3" for depth in (1, 2, 3, 4)},
    "surface_net_solar_radiation_sum": "J m-2",
    "surface_net_thermal_radiation_sum": "J m-2",
    **_WIND,
    "surface_pressure": "Pa",
    "total_precipitation_sum": "m",
    "snow_depth_water_equivalent": "m",
    "potential_evaporation_sum": "m",
}
_GLOFAS = {"dis24": "m3 s-1", "rowe": "kg m-2", "swir": "1"}
_DRY, _PERMANENT, _FLOODED = LABEL_COLOURS
_LABELS = {
    BACKGROUND: ("background", _DRY),
    PERMANENT_WATER: ("permanent_water", _PERMANENT),
    FLOOD: ("flood", _FLOODED),
}
# The colours are those of ESA's own legend.
_COVER = {
    10: ("tree_cover", "#006400"),
    20: ("shrubland", "#ffbb22"),
    30: ("grassland", "#ffff4c"),
    40: ("cropland", "#f096ff"),
    50: ("built_up", "#fa0000"),
    60: ("bare_or_sparse_vegetation", "#b4b4b4"),
    70: ("snow_and_ice", "#f0f0f0"),
    WORLDCOVER_WATER: ("permanent_water", "#0064c8"),
    90: ("herbaceous_wetland", "#0096a0"),
    95: ("mangroves", "#00cf75"),
    100: ("moss_and_lichen", "#fae6a0"),
}

LAYERS: Mapping[str, Layer] = {
    layer.name: layer
    for layer in (
        Layer(
            "s1",
            "fine",
            "Sentinel-1 backscatter before the event, linear",
            {"VV": "1", "VH": "1"},
            band_dim="polarisation",
        ),
        Layer("dem", "fine", "Copernicus surface elevation", {"dem": "m"}),
        Layer("hand", "fine", "Height above nearest drainage", {"hand": "m"}),
        _classes("floodmap", "Flood labels", UNLABELLED, _LABELS),
        _classes("worldcover", "ESA WorldCover land cover", WORLDCOVER_NODATA, _COVER),
        Layer("era5", "daily", "ERA5 daily weather", _ERA5),
        Layer("era5_land", "daily", "ERA5-Land daily weather", _ERA5_LAND),
        Layer("glofas", "daily", "GloFAS daily hydrology", _GLOFAS, resampling="nearest"),
        Layer(
            "hydroatlas",
            "static",
            "HydroATLAS basin attributes, in the units that their names give",
            dict.fromkeys(hydroatlas_bands.ALL_BANDS, "1"),
            model_band_count=len(hydroatlas_bands.MODEL_BANDS),
        ),
        Layer("dem_context", "static", "Copernicus surface elevation", {"dem_context": "m"}),
    )
}

# Fine layers that the release lacks: an optional scoring mask, and what `predict` writes.
JRC_WATER = _classes(
    "jrc_water",
    "JRC yearly water",
    0,
    {1: ("land", _DRY), 2: ("seasonal_water", _FLOODED), 3: ("permanent_water", _PERMANENT)},
)
WATER = _classes(
    "water", "Forecast water", UNLABELLED, {0: ("background", _DRY), 1: ("water", _FLOODED)}
)
PROBABILITY = Layer("probability", "fine", "Forecast probability of water", {"probability": "1"})
SPREAD = Layer(
    "spread", "fine", "Standard deviation of the members' probabilities", {"spread": "1"}
)
CUBE_LAYERS: Mapping[str, Layer] = {
    **LAYERS,
    **{layer.name: layer for layer in (JRC_WATER, WATER, PROBABILITY, SPREAD)},
}

# The least and greatest value that each band can physically have, in its stored unit. The limits
# lie well beyond world records, and under zero where packing and differencing leave negative noise:
# they catch fill values that a file does not declare, and are no test of quality.
# HydroATLAS has none: it stays as released, with its own codes for "no data".
_KELVIN, _ELEVATION, _RAIN, _FRACTION = (150, 350), (-600, 9000), (-0.05, 3), (-0.1, 1.5)
RANGES: Mapping[str, tuple[float, float]] = {
    # Ships and buildings reach +50 dB.
    **dict.fromkeys(("VV", "VH"), (-0.1, 1e6)),
    "dem": _ELEVATION,
    "dem_context": _ELEVATION,
    "hand": (-50, 9000),
    **{band: _KELVIN for band, unit in (_ERA5 | _ERA5_LAND).items() if unit == "K"},
    **{band: _FRACTION for band, unit in _ERA5_LAND.items() if unit == "m3 m-3"},
    **dict.fromkeys(_WIND, (-150, 150)),
    "total_precipitation": _RAIN,
    "total_precipitation_sum": _RAIN,
    "surface_pressure": (25_000, 115_000),
    "mean_sea_level_pressure": (80_000, 115_000),
    "surface_net_solar_radiation_sum": (-1e7, 1e8),
    "surface_net_thermal_radiation_sum": (-1e8, 1e8),
    "snow_depth_water_equivalent": (-0.01, 100),
    "potential_evaporation_sum": (-1, 1),
    "dis24": (-0.1, 1e6),
    "rowe": (-0.1, 5000),
    "swir": (-0.1, 900),
}


@dataclass
class Tally:
    count: int = 0


_tally: ContextVar[Tally | None] = ContextVar("tally", default=None)


@contextmanager
def tally_impossible() -> Iterator[Tally]:
    """Count what `mask_impossible` masks in this thread, however deep in a source it is called."""
    token = _tally.set(tally := Tally())
    try:
        yield tally
    finally:
        _tally.reset(token)


def mask_impossible(values: "np.ndarray", bands: Sequence[str]) -> tuple["np.ndarray", int]:
    """Floats of shape [band, ...] with NaN for each value outside `RANGES`, and how many those are.

    `values` is never changed, and is itself returned if all is well. Bands with no range pass.
    """
    import numpy as np  # Not at the top, where it would slow `gffzarr --help`.

    masked, count = values, 0
    for position, name in enumerate(bands if values.size else ()):
        if name not in RANGES:
            continue
        band, (low, high) = values[position], RANGES[name]
        if np.fmin.reduce(band, axis=None) < low or np.fmax.reduce(band, axis=None) > high:
            outside = (band < low) | (band > high)
            masked = masked if count else values.copy()
            masked[position][outside] = np.nan
            count += int(np.count_nonzero(outside))
    if count and (tally := _tally.get()):
        tally.count += count
    return masked, count


DEFAULT_INPUTS = ("s1", "dem", "hand", "era5", "era5_land", "hydroatlas", "dem_context")
# These reveal the answer, so no model is ever given them.
WITHHELD = ("floodmap", "worldcover")
MAX_WINDOW_CELLS = 512
MAX_SIZE = 4096


@dataclass(frozen=True)
class SampleSpec:
    """What a sample holds. The loader reads by it, and a model is sized by it.

    Parameters
    ----------
    inputs : list of str
        The layers to read. By default, those of the paper's models.
    bands : dict
        Narrows or reorders the bands of some inputs, such as ``{"s1": ["VV"]}``.
    window_degrees : float
        The side of the context window, in degrees.
    window_cells : int
        The side of the context window, in cells.
    days : int
        The days of weather, ending on the event's day.
    issue_days_before : int
        With N, the last N days of weather are NaN, and so is radar taken fewer than N days before
        the event.
    size : int or pair of int
        The side of the fine layers in pixels, or their height and width.

    Examples
    --------
    >>> spec = gffzarr.SampleSpec(inputs=["hand", "era5"], days=5)
    >>> spec.shape_of("era5")
    (5, 9, 32, 32)
    """

    inputs: tuple[str, ...] = DEFAULT_INPUTS
    bands: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    window_degrees: float = 1.6
    window_cells: int = 32
    days: int = HISTORY_DAYS
    issue_days_before: int = 0
    size: int | tuple[int, int] = TILE

    def __post_init__(self) -> None:
        if isinstance(self.inputs, str) or any(isinstance(b, str) for b in self.bands.values()):
            raise InputError("inputs and each entry of bands are lists of names, not one string.")
        object.__setattr__(self, "inputs", tuple(dict.fromkeys(self.inputs)))
        object.__setattr__(self, "bands", {name: tuple(b) for name, b in self.bands.items()})
        check_known("input", self.inputs, LAYERS)
        check_known("input in bands", self.bands, self.inputs)
        for name, bands in self.bands.items():
            check_known(f"{name} band", bands, LAYERS[name].bands)
            if not bands:
                raise InputError(f"No band of {name} is chosen; leave it out of inputs instead.")
        for setting, low, high in (
            ("window_cells", 1, MAX_WINDOW_CELLS),
            ("days", 1, 366),
            ("issue_days_before", 0, 366),
        ):
            value = getattr(self, setting)
            if not hasattr(value, "__index__") or not low <= value <= high:
                raise InputError(f"{setting} is a whole number from {low} to {high}, not {value}.")
        if not 0 < self.window_degrees <= 90:
            raise InputError(f"window_degrees is above 0 and at most 90: {self.window_degrees}.")
        sides = tuple(self.size) if isinstance(self.size, list | tuple) else (self.size,) * 2
        if len(sides) != 2 or not all(
            hasattr(side, "__index__") and 1 <= side <= MAX_SIZE for side in sides
        ):
            raise InputError(f"size is one or two whole numbers from 1 to {MAX_SIZE}: {self.size}.")
        height, width = map(int, sides)
        object.__setattr__(self, "size", height if height == width else (height, width))

    @property
    def shape_yx(self) -> tuple[int, int]:
        """The height and width of the fine layers."""
        return self.size if isinstance(self.size, tuple) else (self.size, self.size)

    def bands_of(self, name: str) -> tuple[str, ...]:
        return self.bands.get(name, LAYERS[name].model_bands)

    def shape_of(self, name: str) -> tuple[int, ...]:
        """The shape of one sample of a layer, without the batch dimension."""
        layer, bands = LAYERS[name], len(self.bands_of(name))
        if layer.scale == "fine":
            return self.shape_yx if layer.flags else (bands, *self.shape_yx)
        window = (bands, self.window_cells, self.window_cells)
        return (self.days, *window) if layer.scale == "daily" else window
