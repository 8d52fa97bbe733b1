"""Unfinished downloads on a disk or in a bucket, and the room that they need."""

import os
import shutil
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock
from rich.filesize import decimal

from gffzarr.errors import InputError
from gffzarr.io.storage import Storage

# What a killed download to a bucket loses at most. S3 joins up to 10,000 parts of 5 MiB or more.
PART_BYTES = 64 * 2**20
MOST_PARTS = 10_000


class Tail:
    """An unfinished download on disk: one growing file."""

    def __init__(self, storage: Storage, name: str) -> None:
        self._storage, self._name, self._path = storage, name, Path(storage.path(name))

    def lock(self) -> AbstractContextManager[Any]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(self._path.with_suffix(".lock"))

    def size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    def read(self) -> Iterable[bytes]:
        return self._storage.stream(self._name) if self.size() else ()

    def append(self, chunks: Iterable[bytes]) -> None:
        with self._path.open("ab") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())

    def publish(self, key: str) -> None:
        self._path.replace(self._storage.path(key))

    def drop(self) -> None:
        self._path.unlink(missing_ok=True)


class Parts:
    """An unfinished download in a bucket, where nothing can be appended to: numbered objects.

    Each number always holds the same bytes, so two runs at once need no lock.
    """

    def __init__(self, storage: Storage, name: str, size: int | None) -> None:
        part_bytes = max(PART_BYTES, (size or 0) // MOST_PARTS + 1)
        self._storage, self._name, self._part_bytes = storage, f"{name}/{part_bytes}", part_bytes

    def lock(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def _key(self, number: int) -> str:
        return f"{self._name}/{number:05d}"

    def _sizes(self) -> dict[str, int]:
        """By key, up to the first gap."""
        found, sizes = self._storage.find(self._name), dict[str, int]()
        while (key := self._key(len(sizes))) in found:
            sizes[key] = found[key].size or 0
        return sizes

    def size(self) -> int:
        return sum(self._sizes().values())

    def read(self) -> Iterable[bytes]:
        for key in self._sizes():
            yield from self._storage.stream(key)

    def append(self, chunks: Iterable[bytes]) -> None:
        number, pending = len(self._sizes()), bytearray()
        for chunk in chunks:
            pending += chunk
            while len(pending) >= self._part_bytes:
                self._storage.write(self._key(number), bytes(pending[: self._part_bytes]))
                del pending[: self._part_bytes]
                number += 1
        if pending:
            self._storage.write(self._key(number), bytes(pending))

    def publish(self, key: str) -> None:
        parts, remote = list(self._sizes()), self._storage.remote
        if not (parts and remote and remote.join(key, parts)):
            self._storage.write_stream(key, self.read())

    def drop(self) -> None:
        self._storage.delete_folder(self._name)


def check_space(storage: Storage, needed_bytes: int, purpose: str) -> None:
    """Refuse work that would fill a disk. A bucket is taken to have room."""
    if not storage.local:
        return
    folder = Path(storage.root)
    free = shutil.disk_usage(next(p for p in (folder, *folder.parents) if p.exists())).free
    if needed_bytes > free:
        raise InputError(
            f"{storage} has {decimal(free)} free, but {purpose} needs {decimal(needed_bytes)}. "
            "Make room, or choose a larger disk or a bucket with `scratch=`."
        )
