"""COGs on the web, of which only the blocks that are read are fetched, and then cached."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import product
from typing import Any

import requests

from gffzarr.errors import DownloadError, redact
from gffzarr.geo import PIECE_BYTES, Pieces, piece_starts
from gffzarr.grid import Window
from gffzarr.io import Bytes, Range, refusal, with_retries
from gffzarr.sources.options import Cache
from gffzarr.store import codec

REQUESTS_AT_ONCE, PIECES_PER_REQUEST = 8, 4

# From a URL, and whether the last signature was refused, to the URL to request.
Signer = Callable[[str, bool], str]


class CachedFile:
    """A file on the web, as the place of a `Raster`. `find` makes one.

    It holds no signature, so it can be pickled and named.
    """

    def __init__(self, url: str, cache: Cache, sign: Signer | None) -> None:
        self.url, self.cache, self.sign = url, cache, sign
        self.size, self.version = 0, ""

    def __str__(self) -> str:
        return redact(self.url)

    @classmethod
    def find(cls, url: str, cache: Cache, sign: Signer | None = None) -> "CachedFile | None":
        """The file at a URL, or None only if the server says that it has no such file."""
        file = cls(url, cache, sign)
        with with_retries() as session:
            reply = file.request(session, 0, 1)
        if reply.status_code == 404 and b"NoSuchBucket" not in reply.content:
            return None
        file.size, file.version = _identity(reply)
        return file

    def request(self, session: requests.Session, start: int, stop: int) -> requests.Response:
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        if self.sign is None:
            return session.get(self.url, headers=headers)
        reply = session.get(self.sign(self.url, False), headers=headers)
        if reply.status_code == 403:
            return session.get(self.sign(self.url, True), headers=headers)
        return reply

    @contextmanager
    def pieces(self) -> Iterator[Pieces]:
        with with_retries() as session:
            held = _HeldPieces(self, session)
            yield Pieces(self.size, held.get, held.prefetch)


def _identity(reply: requests.Response) -> tuple[int, str]:
    """The size of the file that a reply is part of, and a mark that changes when it does."""
    size = reply.headers.get("Content-Range", "").rpartition("/")[2]
    if reply.status_code == 200:
        raise DownloadError(
            f"{redact(reply.url)} is not served in ranges. Download it, and list it under `files`."
        )
    if reply.status_code != 206 or not size.isdecimal():
        raise refusal(reply)
    return int(size), reply.headers.get("ETag") or reply.headers.get("Last-Modified", "")


class _HeldPieces:
    """The bytes of a remote file, `held` in memory for one read and kept on disk for later ones."""

    def __init__(self, file: CachedFile, session: requests.Session) -> None:
        self.file, self.session, self.disk = file, session, file.cache.blocks()
        name = f"{file} {file.size} {file.version}"
        self.digest = hashlib.sha256(name.encode()).hexdigest()
        self.held: dict[int, Bytes] = {}
        self.seen: set[tuple[int, ...]] = set()

    @contextmanager
    def prefetch(self, dataset: Any, window: Window) -> Iterator[None]:
        """Hold the blocks of a window that GDAL has not read yet, while it reads them."""
        axes = (
            range(start // size, (stop - 1) // size + 1)
            for (start, stop), size in zip(window.ranges, dataset.block_shapes[0], strict=True)
        )
        blocks = set(product(*axes)) - self.seen
        self.seen |= blocks
        self.hold([_block_span(dataset, row, col) for row, col in blocks])
        yield
        self.held.clear()

    def hold(self, spans: list[tuple[int, int]]) -> None:
        runs: list[list[int]] = []
        for start in sorted({start for span in spans for start in piece_starts(*span)}):
            if start in self.held or self._recall(start):
                continue
            if runs and runs[-1][-1] + PIECE_BYTES == start and len(runs[-1]) < PIECES_PER_REQUEST:
                runs[-1].append(start)
            else:
                runs.append([start])
        if not runs:
            return
        fetched: dict[int, bytes] = {}
        try:
            with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                list(pool.map(lambda run: fetched.update(self._fetch(run)), runs))
        finally:
            self.disk.put({self._entry(s): codec.with_checksum(d) for s, d in fetched.items()})
        self.held |= {start: memoryview(data) for start, data in fetched.items()}

    def get(self, start: int) -> Bytes:
        self.hold([(start, start + 1)])
        return self.held[start]

    def _entry(self, start: int) -> Range:
        return Range("", start, digest=self.digest)

    def _recall(self, start: int) -> bool:
        with suppress(ValueError):
            self.held[start] = codec.checked(self.disk.get(self._entry(start)) or b"")
        return start in self.held

    def _fetch(self, run: list[int]) -> dict[int, bytes]:
        file, first = self.file, run[0]
        stop = min(run[-1] + PIECE_BYTES, file.size)
        reply = file.request(self.session, first, stop)
        if _identity(reply) != (file.size, file.version) or len(reply.content) != stop - first:
            raise DownloadError(f"{file} has changed on the server. Run this again.")
        return {start: reply.content[start - first : start - first + PIECE_BYTES] for start in run}


def _block_span(dataset: Any, row: int, col: int) -> tuple[int, int]:
    start, size = (
        int(dataset.get_tag_item(f"BLOCK_{item}_{col}_{row}", "TIFF", bidx=1) or 0)
        for item in ("OFFSET", "SIZE")
    )
    return start, start + size
