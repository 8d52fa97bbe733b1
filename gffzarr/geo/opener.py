"""A remote GeoTIFF as GDAL sees it: a file with no URL, whose failed reads are raised.

GDAL puts URLs in its messages, and swallows the exceptions of a file that it reads. It can then
take a block that failed to arrive for an empty one.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import rasterio

from gffzarr.io import Bytes

PIECE_BYTES = 2**19
_NAME = "remote.tif"


def piece_starts(start: int, stop: int) -> range:
    return range(start - start % PIECE_BYTES, stop, PIECE_BYTES) if stop > start else range(0)


@contextmanager
def open_pieces(size: int, piece: Callable[[int], Bytes]) -> Iterator[Any]:
    """The rasterio dataset of `size` bytes. `piece` gives the `PIECE_BYTES` from a start."""
    opener = _Opener(size, piece)
    with ExitStack() as stack:
        with opener.checked():
            file = stack.enter_context(rasterio.open(_NAME, driver="GTiff", opener=opener.open))
        with opener.checked():
            yield _Checked(file, opener)


class _Opener:
    def __init__(self, size: int, piece: Callable[[int], Bytes]) -> None:
        self.size, self._piece = size, piece
        self._failure: Exception | None = None

    def open(self, path: str, mode: str = "rb") -> io.RawIOBase:
        if path != _NAME:
            raise FileNotFoundError(path)
        return _File(self)

    def read(self, start: int, stop: int) -> bytes:
        starts = () if self._failure else piece_starts(start, min(stop, self.size))
        try:
            return b"".join(self._piece(s)[max(start - s, 0) : stop - s] for s in starts)
        except Exception as error:
            self._failure = error
            return b""

    @contextmanager
    def checked(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._failure:
                raise self._failure from None


class _File(io.RawIOBase):
    def __init__(self, opener: _Opener) -> None:
        self._opener, self._position = opener, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._opener.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._opener.size if size < 0 else self._position + size
        data = self._opener.read(self._position, stop)
        self._position += len(data)
        return data


class _Checked:
    """A rasterio dataset that gives no pixels once a read has failed."""

    def __init__(self, file: Any, opener: _Opener) -> None:
        self._file, self._opener = file, opener

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, *arguments: Any, **options: Any) -> Any:
        with self._opener.checked():
            return self._file.read(*arguments, **options)
