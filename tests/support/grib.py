"""Invented GRIB messages."""

import eccodes
import numpy as np

LAT, LON = np.array([51, 50.75, 50.5, 50.25]), np.array([6, 6.25, 6.5, 6.75, 7])


def message(values, run="2026-07-09T00", lat=LAT, lon=LON, edition=2, like=None, **keys):
    """The bytes of one field. `keys` are set in order; `like` is a message to start from."""
    start = np.datetime64(run, "m").item()
    if like is None:
        handle = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
    else:
        handle = eccodes.codes_new_from_message(like)
    common = {
        "dataDate": int(f"{start:%Y%m%d}"),
        "dataTime": int(f"{start:%H%M}"),
        "Ni": len(lon),
        "Nj": len(lat),
        "iDirectionIncrementInDegrees": abs(lon[1] - lon[0]),
        "jDirectionIncrementInDegrees": abs(lat[1] - lat[0]),
        "latitudeOfFirstGridPointInDegrees": lat[0],
        "latitudeOfLastGridPointInDegrees": lat[-1],
        "longitudeOfFirstGridPointInDegrees": lon[0] % 360,
        "longitudeOfLastGridPointInDegrees": lon[-1] % 360,
    }
    for key, value in (common | keys).items():
        eccodes.codes_set(handle, key, float(value) if "InDegrees" in key else value)
    if np.ndim(values) != 1:
        values = np.broadcast_to(values, (len(lat), len(lon)))
    eccodes.codes_set_values(handle, np.array(values, float).ravel())
    data = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return data
