"""From an ROI's files in the release to the plan of its cube."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from gffzarr.errors import GffError, InputError, one_line
from gffzarr.geo import Coastline, Raster
from gffzarr.grid import align_to_chunks
from gffzarr.ingest.coarse import read_context
from gffzarr.ingest.fine import COMPACT_BITS, FineFile, read_tile_list
from gffzarr.ingest.inventory import META, Entry
from gffzarr.io import Storage
from gffzarr.schema import LAYERS
from gffzarr.store import LayerRecord, Roi, RoiPlan, parse_utc

Staged = Mapping[str, tuple[Storage, str] | GffError]

_COMPACT = {
    "mantissa_bits": COMPACT_BITS,
    "comment": f"Rounded to {COMPACT_BITS} mantissa bits: the relative error is under 0.05%.",
}
# Meta fields that are kept as attributes, under these names.
_NOTES = {
    "pre2_date": "pre2_date",
    "HYBAS_ID": "basin_level_8",
    "actid": "kurosiwo_activation",
    "aoiid": "kurosiwo_area",
}


def is_compact(radar: LayerRecord) -> bool:
    return "mantissa_bits" in radar.attributes


def place_of(staged: Staged, name: str) -> tuple[Storage, str]:
    place = staged[name]
    if isinstance(place, GffError):
        raise place
    return place


def plan_roi(
    entry: Entry,
    layers: list[str],
    staged: Staged,
    coastline: Coastline,
    compact: bool,
    stamps: Mapping[str, str],
) -> RoiPlan | None:
    """The plan for these layers of an ROI, or None if it lists no tiles."""
    labels = Raster(*place_of(staged, entry.files["floodmap"])).grid
    tiles = read_tile_list(*place_of(staged, entry.tile_list), labels)
    if not len(tiles):
        return None
    grid, tiles = align_to_chunks(labels, tiles)
    meta = entry.meta
    try:
        basin = meta.get("HYBAS_ID_4")
        roi = Roi(
            entry.id,
            site=str(meta["key"]),
            pre_date=parse_utc(meta["pre1_date"]),
            post_date=parse_utc(meta["post_date"]),
            grid=grid,
            label_source=str(meta["type"]),
            dfo_id=str(meta["FLOOD"]) if meta.get("FLOOD") is not None else None,
            basin=None if basin is None else int(basin),
            invented=bool(meta.get("invented")),
            notes={new: str(meta[old]) for old, new in _NOTES.items() if meta.get(old) is not None},
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"{entry.id}{META}: {one_line(error)}") from error
    fine, context = {}, {}
    radar: dict[str, Any] = dict(_COMPACT) if compact else {}
    for name in layers:
        place = place_of(staged, entry.files[name])
        if name == "s1":
            # A file that several dates of a site share lies on the grid of only one of them.
            fine[name] = FineFile(file := Raster(*place), name, compact, snap=True)
            if shift := grid.snap_shift(file.grid):
                radar["snapped_pixels"] = [round(pixels, 3) + 0.0 for pixels in shift]
        elif LAYERS[name].scale == "fine":
            fine[name] = FineFile(Raster(*place), name)
        else:
            context[name] = partial(read_context, name, *place)
    return RoiPlan(roi, tiles, coastline.distance_km, fine, context, {"s1": radar}, stamps)
