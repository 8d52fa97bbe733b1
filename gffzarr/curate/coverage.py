"""Whether Sentinel-1 saw a flood, with each answer kept so that a rerun asks nothing twice."""

from datetime import date, timedelta
from hashlib import sha256
from typing import Any

import shapely

from gffzarr.geo import bounds_of, cut_at_180, near, polygonal
from gffzarr.io import Storage
from gffzarr.sources import sentinel1

# Catalogs are still filling for about this long.
_SETTLED = timedelta(days=14)


def seen_part(
    area: Any, began: date, ended: date, settings: sentinel1.Sentinel1Settings, answers: Storage
) -> Any:
    """The part of an area that two passes before an event and one during it all cover."""
    question = f"{settings.address} {began} {ended} {area.wkb_hex}"
    key = f"searches/{sha256(question.encode()).hexdigest()[:32]}.wkb"
    if answers.exists(key):
        return shapely.from_wkb(answers.read(key))
    west, _, east, _ = bounds_of(area)
    passes = sentinel1.event_passes(near(area, (west + east) / 2), began, ended, settings)
    seen = cut_at_180(polygonal(passes.footprint))[0] if passes else shapely.Polygon()
    if ended + _SETTLED < date.today():
        answers.write(key, seen.wkb)
    return seen
