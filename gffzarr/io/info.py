"""What is asked of a place, and what it tells of a file."""

from typing import Any, NamedTuple

LOCK = ".lock"
# The ending of a file that is still being written.
PARTIAL = ".partial"

# Anything with the buffer protocol.
Bytes = Any


class Range(NamedTuple):
    """Part of an object, or all that follows `start` without `stop`.

    `about` says whose it is, for errors; `digest` is the whole object's checksum, for caches.
    An `optional` object that is absent comes as None. `expected_bytes` is a whole object's likely
    size, which counts toward the bytes in flight.
    """

    key: str
    start: int = 0
    stop: int | None = None
    about: str = ""
    digest: str = ""
    optional: bool = False
    expected_bytes: int = 2**18


class FileInfo(NamedTuple):
    """`version` changes with the contents, and `modified` is Unix time, where a server tells them.

    `seekable` is False on a web server that cannot send part of a file.
    """

    size: int | None
    version: str = ""
    modified: float = 0.0
    seekable: bool = True
