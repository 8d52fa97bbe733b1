"""Keeping OpenCV off its own threads while gffzarr calls it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

_lock = threading.Lock()
_callers, _threads_before = 0, 1


@contextmanager
def serial_opencv() -> Iterator[None]:
    """Run OpenCV in the calling thread, and restore the process's setting after the last caller.

    Dask gives each core a chunk, and OpenCV's pool would only contend with that. The count is
    never set to 1, which joins the pool's threads, and so crashes a forked child.
    """
    global _callers, _threads_before
    with _lock:
        if not _callers:
            _threads_before = cv2.getNumThreads()
            if _threads_before > 1:
                cv2.setNumThreads(0)
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers and _threads_before > 1:
                cv2.setNumThreads(_threads_before)
