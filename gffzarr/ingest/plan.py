"""From an ROI's files in the release to the plan of its cube."""

from collections.abc import Mapping
from functools import partial

from gffzarr.errors import GffError, InputError, one_line
from gffzarr.geo import Coastline, GeoTiff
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
    entry: Entry, layers: list[str], staged: Staged, coastline: Coastline, compact: bool
) -> RoiPlan | None:
    """The plan for these layers of an ROI, or None if it lists no tiles."""
    labels = GeoTiff(*place_of(staged, entry.files["floodmap"])).grid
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
    for name in layers:
        place = place_of(staged, entry.files[name])
        if LAYERS[name].scale == "fine":
            fine[name] = FineFile(GeoTiff(*place), name, compact and name == "s1")
        else:
            context[name] = partial(read_context, name, *place)
    attributes = {"s1": _COMPACT} if compact else {}
    return RoiPlan(roi, tiles, coastline.distance_km, fine, context, attributes)
