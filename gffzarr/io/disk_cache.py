"""Compressed chunks kept on local disk, within a budget that several processes can share."""

import os
import re
import stat
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from gffzarr.errors import InputError
from gffzarr.io.info import Bytes, Range

DEFAULT_DISK_BYTES = 50 * 2**30
_ENTRY = re.compile(r"[0-9a-f]{64}-\d+")


class DiskCache:
    """Entries are named by their object's checksum, so they are never stale.

    A full cache drops only entries that this run has not used. Epochs visit tiles in random
    order, so keeping a fixed part of the data hits more often than keeping the most recent.

    Whoever may write to the folder, and read what this user writes, shares the cache.
    """

    def __init__(self, folder: str | os.PathLike[str], limit_bytes: int) -> None:
        if "://" in os.fspath(folder) or limit_bytes < 1:
            raise InputError("cache_dir is a local folder, and cache_bytes is above 0.")
        self.folder, self.limit_bytes = Path(folder).expanduser() / "gffzarr-chunks", limit_bytes
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self._writers = self.folder.parent.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        with suppress(FileExistsError):
            self.folder.mkdir()
            self._share(self.folder)
        # The clock that stamps files lags by up to a tick.
        self._opened, self._full = time.time_ns() - 10_000_000, False
        self.put({})

    def _path(self, source: Range) -> Path:
        return self.folder / f"{source.digest}-{source.start}"

    def get(self, source: Range) -> bytes | None:
        """What is kept for a range. The caller checks it, as it checks any chunk."""
        data = None
        with suppress(OSError):
            data = self._path(source).read_bytes()
            os.utime(self._path(source))
        return data

    def _share(self, path: Path) -> None:
        if self._writers:
            mode = path.stat().st_mode
            path.chmod(stat.S_IMODE(mode) | (self._writers & mode >> 1))

    def _create(self, path: Path, data: Bytes = b"") -> None:
        """Only ever a new file, so that a link left by another user leads nowhere."""
        with suppress(FileExistsError):
            with path.open("xb") as file:
                file.write(data)
            self._share(path)

    def put(self, chunks: Mapping[Range, Bytes]) -> None:
        if self._full:
            return
        ledger = self.folder / "bytes-used"
        # A cache that cannot be written, on a full disk say, only costs speed.
        with suppress(OSError), self._locked():
            self._create(ledger)
            # Written in place: ext4 flushes a file that is truncated and written again.
            with open(ledger, "r+b", buffering=0, opener=_without_links) as file:
                used, size = int(file.read() or 2**62), sum(map(len, chunks.values()))
                if used + size > self.limit_bytes:
                    used = self._evict(int(0.9 * self.limit_bytes) - size)
                    self._full = used + size > self.limit_bytes
                file.seek(0)
                file.write(b"%20d" % (used if self._full else used + size))
            for source, data in () if self._full else chunks.items():
                self._path(source).unlink(missing_ok=True)
                self._create(self._path(source), data)

    def _locked(self) -> AbstractContextManager[Any]:
        self._create(self.folder / "lock")
        return FileLock(self.folder / "lock").acquire(poll_interval=0.002)

    def _evict(self, target: int) -> int:
        """Delete old entries down to `target` bytes if there are enough. Returns the bytes left."""
        entries = [(e.stat(), e.path) for e in os.scandir(self.folder) if _ENTRY.fullmatch(e.name)]
        used = sum(facts.st_size for facts, _ in entries)
        for facts, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
            if used <= target or facts.st_mtime_ns >= self._opened:
                break
            os.unlink(path)
            used -= facts.st_size
        return used


def _without_links(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NOFOLLOW", 0))
