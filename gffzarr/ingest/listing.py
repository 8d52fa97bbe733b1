"""Finding the files and zips in a release's folder, bucket or web site."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from urllib.parse import unquote

from gffzarr.errors import GffError, InputError, redact
from gffzarr.ingest.archives import BASE, LAYER_ZIPS, ReleaseFile, is_litter, is_safe
from gffzarr.ingest.inventory import EXTRAS, META, parse_meta
from gffzarr.io import Storage
from gffzarr.schema import PARTITIONS

# Deep enough for wrapping folders, and shallow enough that a mistyped path fails soon.
MAX_DEPTH = 4
SCRATCH_PREFIX = "gffzarr-scratch-"
PROBES_AT_ONCE = 16


def is_zip(name: str) -> bool:
    return name.lower().endswith(".zip")


def is_web(storage: Storage) -> bool:
    return storage.url.startswith(("http://", "https://"))


def list_files(root: Storage) -> dict[str, int | None]:
    """The key of each file, with its size where the listing tells."""
    try:
        if is_web(root):
            return _list_web(root)
        if root.fs.isfile(root.root):
            raise InputError(f"{root} is neither a folder nor a .zip; name the release's folder.")
        return dict(_walk(root, "", MAX_DEPTH))
    except GffError:
        raise
    except FileNotFoundError:
        raise InputError(f"{root} does not exist; check the path.") from None
    except Exception as error:  # Each file system has errors of its own.
        raise InputError(
            f"Cannot list {root} ({redact(error)}); check the address and credentials."
        ) from None


def allows_random_access(source: ReleaseFile) -> bool:
    """False for a web server that ignores Range, such as Python's own."""
    if not is_web(source.storage):
        return True
    try:
        with source.storage.fs.open(source.path, "rb", block_size=1) as file:
            file.seek(1)
            file.read(1)
    except ValueError:
        return False
    except Exception:  # Whoever reads the file next reports this.
        return True
    return True


def _walk(root: Storage, folder: str, depth: int) -> Iterator[tuple[str, int | None]]:
    """Follows links, and stays out of stores and scratch folders kept beside the release."""
    prefix = root.path(folder) + "/"
    entries = {
        info["name"].removeprefix(prefix).rstrip("/"): info
        for info in root.fs.ls(prefix, detail=True)
        if info["name"].startswith(prefix)
    }
    if folder and "store.json" in entries:
        return
    for name, info in sorted(entries.items()):
        if is_web(root):
            # An index page also links to its own sort orders and to anchors.
            name = "" if "?" in name or "#" in name else unquote(name).removeprefix("./")
        if name in ("", ".") or name.startswith(SCRATCH_PREFIX):
            continue
        if is_litter(name) or not is_safe(name):
            continue
        key = f"{folder}/{name}" if folder else name
        if info["type"] != "directory" and not (info.get("islink") and root.fs.isdir(info["name"])):
            yield key, info["size"]
        elif depth > 1 and name != "lost+found":
            yield from _walk(root, key, depth - 1)


def _list_web(root: Storage) -> dict[str, int | None]:
    try:
        files = dict(_walk(root, "", MAX_DEPTH))
    except Exception as error:
        # A server without index pages answers 403 or 404.
        if not isinstance(error, FileNotFoundError) and getattr(error, "status", None) != 403:
            raise
        files = {}
    if any(is_zip(key) or key.endswith(META) for key in files):
        return files
    return dict.fromkeys([*files, *_probe_published_names(root)])


def _probe_published_names(root: Storage) -> list[str]:
    """Without an index: the zips by their names, and loose ROIs by way of the partition lists."""
    with ThreadPoolExecutor(PROBES_AT_ONCE) as pool:

        def existing(keys: Iterable[str]) -> list[str]:
            safe = sorted({key for key in keys if is_safe(key)})
            found = pool.map(root.exists, safe)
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
