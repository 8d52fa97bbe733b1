"""Which ROIs a release holds, and which of its files belong to each."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from posixpath import basename, dirname
from typing import Any

from gffzarr.errors import InputError, check_known, one_line
from gffzarr.schema import PARTITIONS
from gffzarr.store import parse_utc

META = "-meta.json"
EXTRAS = "extras"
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
# Among files of one name, best first.
_ENSEMBLE, _NO_MODEL, _ONE_MODEL = range(3)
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


def in_extras(name: str) -> bool:
    """Whether a file is below a folder named extras."""
    return EXTRAS in name.split("/")[:-1]


class Inventory:
    """Files are matched by base name, since the zips unpack to more than one folder.

    `benchmark` holds the ids of the ROIs in rois/, and `extras` those of all others. `metas` names
    the meta file of each ROI on offer, which an extra is only if `extras` is true. `root` is the
    folder that the names are relative to.
    """

    def __init__(self, names: Iterable[str], root: str, extras: bool) -> None:
        self.names = sorted(names, key=_preference)
        self._by_base = defaultdict(list)
        for name in self.names:
            self._by_base[basename(name)].append(name)
        metas = [name for name in self.names if name.endswith(META)]
        main = _in_benchmark(metas, root)
        # extras.zip may have been unpacked to any folder, and its meta files show where.
        self._extra_folders = set(map(dirname, metas)) - set(map(dirname, main))
        self.benchmark = frozenset(map(_roi_of, main))
        self.extras = frozenset(map(_roi_of, metas)) - self.benchmark
        offered = self.benchmark | self.extras if extras else self.benchmark
        self.metas = {roi: self._candidates(roi, roi + META)[0] for roi in sorted(offered)}
        first = {base: names[0] for base, names in sorted(self._by_base.items())}
        self.lists = [name for base, name in first.items() if _LIST.fullmatch(base)]
        self.kept = [name for base, name in first.items() if _KEPT.fullmatch(base)]

    def _is_extra(self, name: str) -> bool:
        return in_extras(name) or dirname(name) in self._extra_folders

    def _candidates(self, roi: str, base: str, beside: str = "") -> list[str]:
        """The files of this name that an ROI may use, best first.

        The benchmark takes nothing from the extras, so it is the same with or without them.
        """
        names = self._by_base.get(base, [])
        names = sorted(names, key=lambda name: bool(beside) and dirname(name) != dirname(beside))
        if roi in self.benchmark:
            return [name for name in names if not self._is_extra(name)]
        return sorted(names, key=_model_rank)

    def entry(self, roi: str, data: bytes) -> Entry:
        """Parse an ROI's meta file, and find its other files."""
        name = self.metas[roi]
        meta, tiles, bases = parse_meta(roi, data)
        found = {layer: self._candidates(roi, base, name) for layer, base in bases.items()}
        files = {layer: names[0] for layer, names in found.items() if names}
        tile_lists = self._candidates(roi, tiles, name)
        if not tile_lists or "floodmap" not in files:
            raise InputError(f"{bases['floodmap'] if tile_lists else tiles} is not in the release")
        return Entry(roi, meta, tile_lists[0], files)

    def unrecognised(self, entries: Iterable[Entry], unread: Iterable[str]) -> list[str]:
        """Files that belong to no ROI, apart from extras and those of the `unread` ROIs."""
        known = {*self.metas.values(), *self.lists, *self.kept}
        for entry in entries:
            known.update([entry.tile_list, *entry.files.values()])
        stems = tuple(unread)
        return sorted(
            name
            for name in self.names
            if name not in known
            and not self._is_extra(name)
            and basename(dirname(name)) != "normalisation"
            and not basename(name).startswith(stems)
        )


def _in_benchmark(metas: Iterable[str], root: str) -> list[str]:
    """The meta files in rois/. Without that folder, the user has renamed it or made it `root`."""
    metas = [name for name in metas if not in_extras(name)]
    if in_rois := [name for name in metas if basename(dirname(name)) == "rois"]:
        return in_rois
    last_two = PurePath(root).parts[-2:]
    if EXTRAS in last_two and "rois" not in last_two:
        return []
    return [name for name in metas if _model_rank(name) == _NO_MODEL] or metas


def _roi_of(meta_name: str) -> str:
    return basename(meta_name).removesuffix(META)


def _preference(name: str) -> tuple[bool, bool, int, str]:
    usual = basename(dirname(name)) in ("rois", "partitions", "worldcover")
    return in_extras(name), not usual, name.count("/"), name


def _model_rank(name: str) -> int:
    """Whose labels a file is among, by the names of its folders.

    The three models' files have the same names, so the innermost folder that names one decides.
    """
    for folder in reversed(name.lower().split("/")[:-1]):
        models = set(re.split(r"[^a-z]+", folder)) & {"vit", "snunet", "ensemble"}
        if models:
            return _ONE_MODEL if models in ({"vit"}, {"snunet"}) else _ENSEMBLE
    return _NO_MODEL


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
            roi = _roi_of(line)
            if partitions.setdefault(roi, number) != number:
                raise InputError(
                    f"ROI {roi} is listed in partitions {partitions[roi]} and {number}."
                )
    return partitions
