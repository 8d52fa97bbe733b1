"""Elevation and HAND in metres, from whatever unit and vertical CRS a file declares."""

import math
import re
from dataclasses import replace

import numpy as np
from pyproj import CRS

from gffzarr.geo.raster import OpenRaster, Raster
from gffzarr.schema import mask_impossible

_FOOT, _SURVEY_FOOT = 0.3048, 1200 / 3937
# By a unit's name in lower case, without spaces and signs.
_METRES = {
    r"m|met(er|re)s?": 1.0,
    r"dm|decimet(er|re)s?": 0.1,
    r"cm|centimet(er|re)s?": 0.01,
    r"mm|millimet(er|re)s?": 0.001,
    r"km|kilomet(er|re)s?": 1000.0,
    r"(int(l|ernational)?)?(ft|foot|feet)(int(l|ernational)?)?": _FOOT,
    r"(us)?(survey)?(ft|foot|feet)(us)?(survey)?": _SURVEY_FOOT,
}
_DATUM = r"((above|a)?(mean)?(sealevel|m?sl|geoid|(egm|navd|ngvd)\d+(geoid)?))?"
_NO_UNIT = ("", "1", "none", "unknown", "unspecified")
# Fill values that files leave undeclared. In a small unit they would pass for real heights.
_VOIDS = (-9999.0, -32767.0, -32768.0)
_DECLARE = "Declare the right one, as in: rio edit-info FILE --bidx 1 --units m (or ft)."


def in_metres(raster: Raster, above_sea_level: bool) -> Raster:
    """The same one-band raster of heights, read in metres.

    With `above_sea_level`, heights above the ellipsoid are refused; they do not matter to HAND.
    """
    with raster.open() as file:
        factor = _metres_per_unit(file, above_sea_level)
        scale, offset = file.scaling.get(file.bands[0], (1, 0))
    if factor == 1:
        return raster
    said = raster.overrides
    scaling = scale * factor, offset * factor
    return replace(raster, overrides=said._replace(scaling=scaling, nodata=said.nodata + _VOIDS))


def possible_heights(band: str, values: np.ndarray) -> np.ndarray:
    """A `prepare` for `Warped`, so that no undeclared fill value is blended with real heights."""
    return mask_impossible(values, [band])[0]


def _metres_per_unit(file: OpenRaster, above_sea_level: bool) -> float:
    fault = file.raster.fault
    systems = [CRS.from_user_input(crs.to_wkt()) for crs in (file.crs, file.dataset.crs) if crs]
    crs = next((crs for crs in systems if len(crs.axis_info) > 2), systems[0])
    stated = _stated_metres(file)
    if len(crs.axis_info) < 3:
        if stated is None and crs.is_projected and crs.axis_info[0].unit_conversion_factor != 1:
            unit = crs.axis_info[0].unit_name
            raise fault(f"its CRS is in {unit}, and its heights have no unit. {_DECLARE}")
        return stated or 1.0
    axis = crs.axis_info[2]
    if above_sea_level and "ellipsoid" in axis.name.lower():
        raise fault(
            "its heights are above the ellipsoid, which is up to 100 m from sea level. Convert "
            "them with: gdalwarp -t_srs EPSG:4326+3855"
        )
    factor = axis.unit_conversion_factor
    # Every vertical CRS has a unit, and files in centimetres name the one in metres.
    if stated and factor != 1 and not math.isclose(stated, factor, rel_tol=1e-4):
        unit = file.unit(file.bands[0])
        raise fault(f"its band is in {unit}, but its vertical CRS in {axis.unit_name}. {_DECLARE}")
    return (stated or factor) * (-1 if axis.direction == "down" else 1)


def _stated_metres(file: OpenRaster) -> float | None:
    unit = file.unit(file.bands[0])
    if (name := re.sub(r"[\W_]", "", unit.lower())) in _NO_UNIT:
        return None
    for pattern, metres in _METRES.items():
        if re.fullmatch(f"({pattern}){_DATUM}", name):
            return metres
    raise file.raster.fault(f"its unit is {unit!r}, which is no known unit of height. {_DECLARE}")
