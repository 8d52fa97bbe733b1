"""COGs on the web, of which only the blocks that are read are fetched, and then cached."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from typing import Any

import rasterio
import requests

from gffzarr.errors import redact
from gffzarr.geo import GDAL_OPTIONS, PIECE_BYTES, Raster, open_pieces, piece_starts
from gffzarr.io import Bytes, DownloadError, Range, Storage, patient, refusal
from gffzarr.sources.options import Cache
from gffzarr.store import codec

REQUESTS_AT_ONCE, PIECES_PER_REQUEST = 8, 4

# From a URL, and whether the last signature was refused, to the URL to request.
Signer = Callable[[str, bool], str]


class RemoteRaster(Raster):
    """Holds no signature, so it can be pickled and named. `find` makes one."""

    def __init__(self, url: str, cache: Cache, sign: Signer | None) -> None:
        # A `Storage` in memory stands for one that is never read: it only marks this as remote.
        self.storage, self.bands = Storage("memory://"), None
        self.url, self.cache, self.sign = url, cache, sign
        self.size, self.version = 0, ""

    def __str__(self) -> str:
        return redact(self.url)

    @classmethod
    def find(cls, url: str, cache: Cache, sign: Signer | None = None) -> "RemoteRaster | None":
        """None only if the server says that it has no such file."""
        raster = cls(url, cache, sign)
        with patient(requests.Session()) as session:
            reply = raster.request(session, 0, 1)
        if reply.status_code == 404 and b"NoSuchBucket" not in reply.content:
            return None
        raster.size, raster.version = _identity(reply)
        return raster

    def request(self, session: requests.Session, start: int, stop: int) -> requests.Response:
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        if self.sign is None:
            return session.get(self.url, headers=headers)
        reply = session.get(self.sign(self.url, False), headers=headers)
        if reply.status_code == 403:
            return session.get(self.sign(self.url, True), headers=headers)
        return reply

    @contextmanager
    def open(self) -> Iterator[Any]:
        with ExitStack() as stack:
            pieces = _Pieces(self, stack.enter_context(patient(requests.Session())))
            with self.faults():
                stack.enter_context(rasterio.Env(**GDAL_OPTIONS))
                file = stack.enter_context(open_pieces(self.size, pieces.get))
            yield _Prefetching(file, pieces)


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


class _Pieces:
    """The bytes of a remote file, `held` in memory for one read and kept on disk for later ones."""

    def __init__(self, raster: RemoteRaster, session: requests.Session) -> None:
        self.raster, self.session, self.disk = raster, session, raster.cache.blocks()
        name = f"{raster} {raster.size} {raster.version}"
        self.digest = hashlib.sha256(name.encode()).hexdigest()
        self.held: dict[int, Bytes] = {}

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
        raster, first = self.raster, run[0]
        stop = min(run[-1] + PIECE_BYTES, raster.size)
        reply = raster.request(self.session, first, stop)
        if _identity(reply) != (raster.size, raster.version) or len(reply.content) != stop - first:
            raise DownloadError(f"{raster} has changed on the server. Run this again.")
        return {start: reply.content[start - first : start - first + PIECE_BYTES] for start in run}


class _Prefetching:
    """A rasterio dataset whose `read` fetches the blocks of its window side by side."""

    def __init__(self, file: Any, pieces: _Pieces) -> None:
        self._file, self._pieces = file, pieces
        self._seen: set[tuple[int, ...]] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, bands: list[int], window: Any, **options: Any) -> Any:
        axes = (
            range(start // size, (stop - 1) // size + 1)
            for (start, stop), size in zip(window, self._file.block_shapes[0], strict=True)
        )
        blocks = set(product(*axes)) - self._seen
        self._seen |= blocks
        self._pieces.hold([self._span(row, col) for row, col in blocks])
        values = self._file.read(bands, window=window, **options)
        self._pieces.held.clear()
        return values

    def _span(self, row: int, col: int) -> tuple[int, int]:
        start, size = (
            int(self._file.get_tag_item(f"BLOCK_{item}_{col}_{row}", "TIFF", bidx=1) or 0)
            for item in ("OFFSET", "SIZE")
        )
        return start, start + size
