"""Compressed chunks kept on local disk, within a budget that several processes can share."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from gffzarr.errors import InputError
from gffzarr.io.ranges import Bytes, Range

DEFAULT_DISK_BYTES = 50 * 2**30
_ENTRY = re.compile(r"[0-9a-f]{64}-\d+")


class DiskCache:
    """Entries are named by their object's checksum, so they are never stale.

    A full cache drops only entries that this run has not used. Epochs visit tiles in random
    order, so keeping a fixed part of the data hits more often than keeping the most recent.
    """

    def __init__(self, folder: str | os.PathLike[str], limit_bytes: int) -> None:
        if "://" in os.fspath(folder) or limit_bytes < 1:
            raise InputError("cache_dir is a local folder, and cache_bytes is above 0.")
        self.folder, self.limit_bytes = Path(folder).expanduser() / "gffzarr-chunks", limit_bytes
        self.folder.mkdir(parents=True, exist_ok=True)
        self._opened, self._full = time.time_ns(), False
        self.put({})

    def _path(self, source: Range) -> Path:
        return self.folder / f"{source.digest}-{source.start}"

    def get(self, source: Range) -> bytes | None:
        """What is kept for a range. The caller checks it, as it checks any chunk."""
        try:
            data = self._path(source).read_bytes()
            _touch(self._path(source))
        except FileNotFoundError:
            return None
        return data

    def put(self, chunks: Mapping[Range, Bytes]) -> None:
        if self._full:
            return
        ledger, lock = self.folder / "bytes-used", FileLock(self.folder / "lock")
        # A cache that cannot be written, on a full disk say, only costs speed.
        with suppress(OSError), lock.acquire(poll_interval=0.002):
            ledger.touch()
            # Written in place: ext4 flushes a file that is truncated and written again.
            with ledger.open("r+b", buffering=0) as file:
                used, size = int(file.read() or 2**62), sum(map(len, chunks.values()))
                if used + size > self.limit_bytes:
                    used = self._evict(int(0.9 * self.limit_bytes) - size)
                    self._full = used + size > self.limit_bytes
                file.seek(0)
                file.write(b"%20d" % (used if self._full else used + size))
            for source, data in () if self._full else chunks.items():
                self._path(source).write_bytes(data)
                _touch(self._path(source))

    def _evict(self, target: int) -> int:
        """Delete old entries down to `target` bytes if there are enough. Returns the bytes left."""
        entries = [(e.stat(), e.path) for e in os.scandir(self.folder) if _ENTRY.fullmatch(e.name)]
        used = sum(stat.st_size for stat, _ in entries)
        for stat, path in sorted(entries, key=lambda entry: entry[0].st_mtime_ns):
            if used <= target or stat.st_mtime_ns >= self._opened:
                break
            os.unlink(path)
            used -= stat.st_size
        return used


def _touch(path: Path) -> None:
    now = time.time_ns()
    os.utime(path, ns=(now, now))
