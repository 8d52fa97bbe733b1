"""Having glibc reuse freed arrays, which it would otherwise unmap and fault in again.

Dask starts its workers with `MALLOC_TRIM_THRESHOLD_`, which does that to every array over 128 kB
and can double a task's time.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
# Where glibc's thresholds settle when it is left to adjust them.
_USUAL = {_TRIM_THRESHOLD: 2**26, _MMAP_THRESHOLD: 2**25, _MMAP_MAX: 65536}
_KEEP_ALL = {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0}
_VARIABLES = {_TRIM_THRESHOLD: "MALLOC_TRIM_THRESHOLD_", _MMAP_THRESHOLD: "MALLOC_MMAP_THRESHOLD_"}

_users, _lock = 0, threading.Lock()


def _settings_at_start() -> dict[int, int]:
    """Either variable leaves the other threshold fixed at 128 kB."""
    given = {key: os.environ.get(name, "") for key, name in _VARIABLES.items()}
    fixed = {key: int(text) if text.isdecimal() else 2**17 for key, text in given.items()}
    return _USUAL | (fixed if any(given.values()) else {})


@contextmanager
def reusing_memory(any_size: bool = False) -> Iterator[None]:
    """For arrays up to 32 MB, or of `any_size`. The last thread to leave gives the memory back."""
    global _users
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    with _lock:
        _users += 1
        for setting in (_KEEP_ALL if any_size else _USUAL).items():
            libc.mallopt(*setting)
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                for setting in _settings_at_start().items():
                    libc.mallopt(*setting)
                libc.malloc_trim(0)
