"""Whether a scene is in dB, power or amplitude, and its conversion to power."""

import re
from collections.abc import Sequence

import numpy as np

from gffzarr.errors import InputError
from gffzarr.labels.bands import Band
from gffzarr.schema import mask_impossible

UNITS = ("auto", "db", "linear", "amplitude")

# Words in a band's unit or name, or in a file's name, with spaces for signs. HyP3 codes the units
# as the second letter of a word such as "gpuned".
_WORDS = {
    "db": r"db|decibels?|rtc\d\d g [gs]d[uw][nf][ec][dm]",
    "amplitude": r"amp|amplitude|rtc\d\d g [gs]a[uw][nf][ec][dm]",
    "linear": r"pwr|power|intensity|m2 m ?2|rtc\d\d g [gs]p[uw][nf][ec][dm]|opera l2 rtc"
    r"|backscatter .* linear",
}
# The median of a whole scene, in dB.
_USUAL_DB = -60, -1
_FILL_VALUES = (-999, -9999, -32767, -32768, -99999)


def units_of(mosaic: Sequence[Band], given: str, name: str) -> tuple[str | None, np.ndarray]:
    """One polarisation's units, and a sample of its values in dB.

    The units are those `given`, or else those that the files state. Only dB show in the values
    themselves: None stands for power or amplitude, and the sample then supposes power.
    """
    samples = [band.sample[~np.isin(band.sample, _FILL_VALUES)] for band in mosaic]
    samples = [sample[np.abs(sample) < 1e30] for sample in samples]
    values = np.concatenate(samples)
    if not values.size:
        raise InputError(f"{name} holds no backscatter: a band is all nodata.")
    median = float(np.median(values))
    units: str | None = given
    if given == "auto":
        stated = {_stated(band) for band in mosaic} - {None}
        if len(stated) > 1:
            raise InputError(f"{name} has files in different units. Convert them to one.")
        units = "db" if median < 0 else next(iter(stated), None)
    if units != "db" and median < 0:
        raise InputError(f"{name} is mostly negative, so it is not {units}. Use `units='db'`.")
    if units != "db":
        values = (20 if units == "amplitude" else 10) * np.log10(np.maximum(values, 1e-9))
    if not _USUAL_DB[0] < np.median(values) < (_USUAL_DB[1] if units == "db" else 0):
        raise InputError(f"{name}: {_unusual(median, units)}")
    for sample in samples:
        if sample.size > 1000 and np.mean((sample < 0) == (units == "db")) < 0.01:
            raise InputError(f"{name} has some files in dB and some not. Convert them to one unit.")
    return units, values


def _stated(band: Band) -> str | None:
    """What the most trusted note that names one kind of units says."""
    if band.unit.lower() in UNITS[1:]:
        return band.unit.lower()
    for note in (band.unit, band.description, band.tags, band.file_name):
        text = re.sub(r"[\W_]+", " ", note.lower())
        found = [kind for kind, words in _WORDS.items() if re.search(rf"\b({words})\b", text)]
        if len(found) == 1:
            return found[0]
    return None


def _unusual(median: float, units: str | None) -> str:
    if median <= _USUAL_DB[0]:
        return (
            f"a median of {median:.0f} is far too low for dB, so its values are scaled, and the "
            "file has lost its scale. Declare it; for dB × 100 that is: gdal_edit -scale 0.01 FILE"
        )
    if units == "db" and -1 <= median < 1:
        return f"a median of {median:.3g} is too high for dB. Say what it is with `units=`."
    return (
        f"its units are ambiguous. A median of {median:.3g} is too high for backscatter, so its "
        "values are scaled or are digital numbers. Calibrate it, or declare its scale with "
        "gdal_edit -scale."
    )


def may_be_amplitude(vv_db: np.ndarray, vh_db: np.ndarray) -> bool:
    """Whether samples that were taken for power could be amplitude, which halves all their dB."""
    median, bright = np.percentile(vh_db, [50, 95])
    gap = np.percentile(vv_db, 95) - bright
    if median < -17:
        # As amplitude, half of the scene would lie far under the noise floor.
        return False
    too_bright = median > -10 or (bright > -9 and gap < 6)
    # On land, VH is 5 to 9 dB under VV.
    too_alike = gap < 4.6
    # The amplitude of rough water has the levels of a forest's power, with less variety.
    too_even = median > -15.5 and bright - median < 2.2
    return bool(too_bright or too_alike or too_even)


def to_power(units: str, bands: Sequence[str], values: np.ndarray) -> np.ndarray:
    """A `prepare` for `Warped`. An exact 0 marks the swath's edge, in any unit.

    Only linear VH may really be 0, as taking out thermal noise leaves it so over water.
    """
    for plane, band in zip(values, bands, strict=True):
        if units == "db" or band == "VV":
            plane[plane == 0] = np.nan
    with np.errstate(over="ignore"):
        if units == "db":
            # Fill values must not become a power of 0, which is possible.
            fill = values < -100
            np.exp(values * np.float32(np.log(10) / 10), out=values)
            values[fill] = -1
        elif units == "amplitude":
            values *= np.abs(values)
    values, _ = mask_impossible(values, bands)
    return np.maximum(values, 0, out=values)
