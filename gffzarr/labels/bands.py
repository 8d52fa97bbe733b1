"""Which bands of a scene's files hold VV and which VH."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from gffzarr.errors import InputError, some
from gffzarr.geo import OpenRaster, Raster, extent_of, is_vrt, read_vrt
from gffzarr.io import Storage

_POLARISATION = re.compile(r"(?<![A-Z])I?(VV|VH|HH|HV)(?![A-Z])")
# As Sentinel-1's products, and most that are made from them, are named.
_TIME = re.compile(r"(?<!\d)(20\d{6}T\d{6})")
_LONGEST_PASS = pd.Timedelta(minutes=30)
_UNIT_TAGS = ("long_name", "scale", "tifftag_imagedescription", "expression_convention")
_SAMPLE_SIDE = 256
_MASK_NAMES = ("", "mask", "valid")
_MASK_VALUES = ({0, 1}, {0, 255})


class Band(NamedTuple):
    """A one-band raster of a scene, with a thinned `sample` of its values, none of them nodata.

    `place` stands for its polarisation if that is not named. `unit`, `description`, `tags` and the
    file's name may each state its units.
    """

    raster: Raster
    polarisation: str | None
    place: Hashable
    unit: str
    description: str
    tags: str
    sample: np.ndarray

    @property
    def file_name(self) -> str:
        return str(self.raster).rpartition("/")[2]


def find_bands(files: Sequence[Storage], name: str) -> tuple[list[list[Band]], bool]:
    """A scene's two mosaics, and whether they are known to be in the order VV, VH."""
    bands = []
    for file in files:
        if not is_vrt(file):
            bands += _bands(Raster(file))
            continue
        for number, mosaic in enumerate(stack := read_vrt(file).bands):
            place = number if len(stack) > 1 else str(file)
            bands += [band._replace(place=place) for raster in mosaic for band in _bands(raster)]
    mosaics = defaultdict(list)
    for band in bands:
        mosaics[band.polarisation or band.place].append(band)
    if named := "VV" in mosaics and "VH" in mosaics:
        chosen = [mosaics["VV"], mosaics["VH"]]
        used = {str(band.raster) for mosaic in chosen for band in mosaic}
        if unsure := {str(b.raster) for b in bands if b.place == 1 and not b.description} - used:
            raise InputError(f"{some(unsure, 3)}: its bands are not named, unlike the others'.")
    elif "HH" in mosaics or "HV" in mosaics:
        raise InputError(f"{name} is polarised HH or HV. The mappers need VV and VH.")
    elif len(chosen := list(mosaics.values())) != 2:
        raise InputError(
            f"{name} has {len(chosen)} band(s), and not one VV and one VH among them. Give a file "
            "with both, naming its bands if it has more, or two files as VV.tif,VH.tif."
        )
    for pieces in chosen:
        _check_one_pass(pieces, name)
    vv, vh = (shapely.union_all([extent_of(band.raster) for band in pieces]) for pieces in chosen)
    if (vv & vh).area < 0.1 * min(vv.area, vh.area):
        raise InputError(f"{name}: its two bands cover different ground. Give VV and VH of one.")
    return chosen, named


def _bands(raster: Raster) -> list[Band]:
    """The bands of one file, or the one that a VRT takes from it, leaving out a mask."""
    with replace(raster, bands=None).open() as file:
        if "complex" in file.dataset.dtypes[0]:
            raise raster.fault("it holds complex numbers. Give calibrated backscatter.")
        if len(file.bands) > 16 and not any(map(_named, file.dataset.descriptions)):
            return []
        samples = dict(zip(file.bands, file.sample(_SAMPLE_SIDE), strict=True))
        masks = tuple(number for number in file.bands[2:] if _is_mask(file, number, samples))
        valid = np.all([samples.pop(number) > 0 for number in masks], axis=0)
        said, tags = raster.overrides._replace(mask_bands=masks), file.dataset.tags()
        file_name, bands = str(raster).rpartition("/")[2], []
        for place, (number, sample) in enumerate(samples.items()):
            if raster.bands and number not in raster.bands:
                continue
            polarisation = _named(description := file.description(number))
            if len(samples) == 1:
                polarisation = polarisation or _named(tags.get("POLARIZATION")) or _named(file_name)
            bands.append(
                Band(
                    replace(raster, bands=(number,), overrides=said),
                    polarisation,
                    place if len(samples) > 1 else str(raster),
                    file.unit(number),
                    description,
                    " ".join(
                        text for key, text in tags.items() if key.lower().endswith(_UNIT_TAGS)
                    ),
                    sample[np.isfinite(sample) & (sample != 0) & valid],
                )
            )
    return bands


def _named(text: str | None) -> str | None:
    found = set(_POLARISATION.findall((text or "").upper()))
    return found.pop() if len(found) == 1 else None


def _is_mask(file: OpenRaster, number: int, samples: dict[int, np.ndarray]) -> bool:
    """Sentinel Hub writes its mask as a last band of 0 and 1, with no name."""
    if (file.dataset.descriptions[number - 1] or "").lower() not in _MASK_NAMES:
        return False
    values = set(np.unique(np.nan_to_num(samples[number])).tolist())
    return values != {0} and any(values <= allowed for allowed in _MASK_VALUES)


def _check_one_pass(mosaic: Sequence[Band], name: str) -> None:
    """Tiles and frames lie side by side. Files that cover the same ground are other scenes."""
    rasters = [band.raster for band in mosaic if not band.raster.overrides.placement]
    if len(rasters) < 2:
        return
    times = {time[1] for band in mosaic if (time := _TIME.search(band.file_name))}
    moments = pd.to_datetime(sorted(times), errors="coerce").dropna()
    if len(moments) and moments[-1] - moments[0] > _LONGEST_PASS:
        raise InputError(f"{name} is of several passes: {some(sorted(times))}. A scene is one.")
    for one, other in combinations(rasters, 2):
        a, b = shapely.box(*one.box), shapely.box(*other.box)
        if (a & b).area > 0.8 * min(a.area, b.area):
            raise InputError(
                f"{one} and {other} give one polarisation for the same ground, so they are not one "
                "scene. Give one VV and one VH, or join them with gdalbuildvrt."
            )
