"""Which ROIs a release holds, and which of its files belong to each."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from posixpath import basename, dirname
from typing import Any

from gffzarr.errors import InputError, check_known, one_line
from gffzarr.schema import PARTITIONS
from gffzarr.store import parse_utc

META = "-meta.json"
_SUFFIXES = {
    "dem": "-dem-local.tif",
    "hand": "-hand.tif",
    "worldcover": "-worldcover.tif",
    "era5": "-era5.nc",
    "era5_land": "-era5-land.nc",
    "hydroatlas": "-hydroatlas.tif",
    "dem_context": "-dem-context.tif",
}
_LIST = re.compile(r"floodmap_partition_(\d+)\.txt")
_KEPT = re.compile(r"partition_\d+\.gpkg|caravan_partition_\d+\.txt")
_REQUIRED = ("type", "key", "pre1_date", "post_date", "floodmap", "visit_tiles")


@dataclass(frozen=True)
class Entry:
    """An ROI's meta file, and the names of its tile list and of each layer's file."""

    id: str
    meta: dict[str, Any]
    tile_list: str
    files: dict[str, str]


def parse_meta(roi: str, data: bytes) -> tuple[dict[str, Any], str, dict[str, str]]:
    """A meta file's fields, the base name of its tile list, and that of each layer's file."""
    try:
        meta = json.loads(data)
        if lacking := [field for field in _REQUIRED if not meta.get(field)]:
            raise ValueError(f"it has no {', '.join(lacking)}")
        meta["type"] = meta["type"].strip().lower()
        check_known("type", [meta["type"]], ("generated", "kurosiwo"))
        pre, post = (parse_utc(meta[field]) for field in ("pre1_date", "post_date"))
        labels, tiles = (basename(meta[field]) for field in ("floodmap", "visit_tiles"))
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"{roi}{META}: {one_line(error)}") from error
    bases = {
        "floodmap": labels,
        "s1": f"{meta['key']}-{pre:%Y-%m-%d}-s1.tif",
        "glofas": f"{meta['key']}_{post:%Y-%m-%d}.nc",
        **{layer: roi + suffix for layer, suffix in _SUFFIXES.items()},
    }
    return meta, tiles, bases


class Inventory:
    """Files are matched by base name, since the zips unpack to more than one folder."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(names, key=_preference)
        self._by_base = defaultdict(list)
        for name in self.names:
            self._by_base[basename(name)].append(name)
        first = {base: names[0] for base, names in sorted(self._by_base.items())}
        self.metas = {base[: -len(META)]: n for base, n in first.items() if base.endswith(META)}
        self.lists = [name for base, name in first.items() if _LIST.fullmatch(base)]
        self.kept = [name for base, name in first.items() if _KEPT.fullmatch(base)]

    def _find(self, base: str, beside: str) -> str | None:
        names = self._by_base.get(base, [])
        return min(names, key=lambda name: dirname(name) != dirname(beside), default=None)

    def entry(self, roi: str, data: bytes) -> Entry:
        """Parse an ROI's meta file, and find its other files."""
        name = self.metas[roi]
        meta, tiles, bases = parse_meta(roi, data)
        files = {layer: found for layer, base in bases.items() if (found := self._find(base, name))}
        tile_list = self._find(tiles, name)
        if tile_list is None or "floodmap" not in files:
            raise InputError(f"{bases['floodmap'] if tile_list else tiles} is not in the release")
        return Entry(roi, meta, tile_list, files)

    def unrecognised(self, entries: Iterable[Entry], unread: Iterable[str]) -> list[str]:
        """Files that belong to no ROI, leaving out those of the ROIs whose meta is `unread`."""
        known = {*self.metas.values(), *self.lists, *self.kept}
        for entry in entries:
            known.update([entry.tile_list, *entry.files.values()])
        stems = tuple(unread)
        return sorted(
            name
            for name in self.names
            if name not in known
            and basename(dirname(name)) != "normalisation"
            and not basename(name).startswith(stems)
        )


def _preference(name: str) -> tuple[bool, int, str]:
    usual = basename(dirname(name)) in ("rois", "partitions", "worldcover")
    return not usual, name.count("/"), name


def read_partitions(lists: Mapping[str, bytes]) -> dict[str, int]:
    """Each listed ROI's partition, from the contents of the lists by file name."""
    partitions: dict[str, int] = {}
    for name, data in lists.items():
        number = int(re.findall(_LIST, name)[-1])
        if number >= PARTITIONS:
            raise InputError(f"{name}: partitions are numbered from 0 to {PARTITIONS - 1}.")
        try:
            lines = [line.strip() for line in data.decode("utf-8-sig").splitlines()]
        except UnicodeDecodeError as error:
            raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from error
        for line in filter(None, lines):
            if not line.endswith(META):
                raise InputError(f"{name}: {line!r} is not the name of a *{META} file.")
            roi = basename(line).removesuffix(META)
            if partitions.setdefault(roi, number) != number:
                raise InputError(
                    f"ROI {roi} is listed in partitions {partitions[roi]} and {number}."
                )
    return partitions
