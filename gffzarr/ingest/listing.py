"""Finding the files and zips in a release's folder, bucket or web site."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import unquote

from gffzarr.errors import InputError, Refused
from gffzarr.ingest.archives import BASE, LAYER_ZIPS, is_litter, is_safe
from gffzarr.ingest.inventory import EXTRAS, META, parse_meta
from gffzarr.io import Storage
from gffzarr.schema import PARTITIONS

# Deep enough for wrapping folders, and shallow enough that a mistyped path fails soon.
MAX_DEPTH = 4
SCRATCH_PREFIX = "gffzarr-scratch-"
PROBES_AT_ONCE = 16
NO_SUCH_FILE = "gffzarr-no-such-file"


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def list_files(root: Storage) -> dict[str, int | None]:
    """The key of each file, with its size where the listing tells."""
    if root.web:
        return _list_web(root)
    if root.local and os.path.isfile(root.root):
        raise InputError(f"{root} is neither a folder nor a .zip; name the release's folder.")
    if not (files := dict(_walk(root, "", MAX_DEPTH))):
        raise InputError(f"{root} holds no files or does not exist; check the path.")
    return files


def _walk(root: Storage, folder: str, depth: int) -> Iterator[tuple[str, int | None]]:
    """Follows links, and stays out of stores and scratch folders kept beside the release."""
    entries = root.list(folder)
    if folder and "store.json" in entries:
        return
    for name, info in sorted(entries.items()):
        if root.web:
            # An index page also links to its own sort orders and to anchors.
            name = "" if "?" in name or "#" in name else unquote(name).removeprefix("./")
        if name in ("", ".") or name.startswith(SCRATCH_PREFIX):
            continue
        if is_litter(name) or not is_safe(name):
            continue
        key = f"{folder}/{name}" if folder else name
        if info is not None:
            yield key, info.size
        elif depth > 1 and name != "lost+found":
            yield from _walk(root, key, depth - 1)


def _list_web(root: Storage) -> dict[str, int | None]:
    try:
        files = dict(_walk(root, "", MAX_DEPTH))
    except Refused:
        # A server without index pages answers 403 or 404.
        if not (found := _probe_published_names(root)):
            raise
        return dict.fromkeys(found)
    if any(is_zip(key) or key.endswith(META) for key in files):
        return files
    return dict.fromkeys([*files, *_probe_published_names(root)])


def _existence_check(root: Storage) -> Callable[[str], bool]:
    """A refusal means absent only at a server that refuses every absent file, as buckets do."""

    def exists_unless_refused(key: str) -> bool:
        with suppress(Refused):
            return root.exists(key)
        return False

    try:
        root.exists(NO_SUCH_FILE)
    except Refused:
        return exists_unless_refused
    return root.exists


def _probe_published_names(root: Storage) -> list[str]:
    """List a release that has no index: its zips by name, and loose ROIs by the partition lists."""
    check = _existence_check(root)
    with ThreadPoolExecutor(PROBES_AT_ONCE) as pool:

        def existing(keys: Iterable[str]) -> list[str]:
            safe = sorted({key for key in keys if is_safe(key)})
            found = pool.map(check, safe)
            return [key for key, exists in zip(safe, found, strict=True) if exists]

        zips = existing(f"{name}.zip" for name in (BASE, EXTRAS, *LAYER_ZIPS))
        partitions = existing(
            f"partitions/{pattern.format(number)}"
            for pattern in (
                "floodmap_partition_{}.txt",
                "caravan_partition_{}.txt",
                "partition_{}.gpkg",
            )
            for number in range(PARTITIONS)
        )
        lists = pool.map(root.read, [key for key in partitions if "floodmap" in key])
        metas = existing(
            f"rois/{name}" for text in lists for name in text.decode("utf-8-sig").split()
        )
        names = map(_files_of_roi, metas, pool.map(root.read, metas))
        return [*zips, *partitions, *metas, *existing(key for keys in names for key in keys)]


def _files_of_roi(meta_key: str, text: bytes) -> list[str]:
    roi = PurePosixPath(meta_key).name.removesuffix(META)
    try:
        _, tiles, bases = parse_meta(roi, text)
    except InputError:  # Ingest reports the broken meta file.
        return []
    names = (tiles, *bases.values())
    return [*(f"rois/{name}" for name in names), f"worldcover/{bases['worldcover']}"]
