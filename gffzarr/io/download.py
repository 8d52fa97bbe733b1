"""Getting large files onto a disk or into a bucket whole: resumed, retried and verified.

A file appears under its name only once it is complete. No message holds a URL's query string or
password, and no error chains to one that does.
"""

import hashlib
import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from http import HTTPStatus
from typing import Any

from rich.filesize import decimal

from gffzarr.errors import DownloadError, InputError, redact
from gffzarr.io import faults, retry
from gffzarr.io.info import PARTIAL
from gffzarr.io.session import refusal, with_retries
from gffzarr.io.storage import CHUNK_BYTES, Storage
from gffzarr.io.tasks import progress_bar
from gffzarr.io.transfer import Parts, Tail, check_space
from gffzarr.io.web import described, range_header

# Zenodo cuts long replies, and limits how many requests a guest may make.
RANGE_BYTES = 16 * 2**20
RANGES_AT_ONCE = 3

Headers = Mapping[str, str] | None


def read_json(url: str, headers: Headers = None) -> Any:
    with with_retries() as session:
        reply = session.get(url, headers=headers)
    if not reply.ok:
        raise refusal(reply)
    try:
        return json.loads(reply.content)
    except ValueError:
        raise DownloadError(f"{redact(url)} did not answer with JSON. Try again later.") from None


class _WebFile:
    """One version of a file on the web. Its size is known once a reply has told it."""

    def __init__(self, url: str, size: int | None, headers: Headers) -> None:
        self.url, self.size, self.headers = url, size, headers
        self.version, self.seekable = "", True

    def read(self, position: int, stop: int) -> Iterator[bytes]:
        """The bytes up to `stop`, each once. A server that ignores Range gives all the rest."""
        attempts = retry.Attempts(self.url)
        with with_retries() as session:
            while position < self._end(stop):
                try:
                    for chunk in self._attempt(session, position, stop):
                        position += len(chunk)
                        attempts.succeeded()
                        yield chunk
                    if position < self._end(stop):
                        raise faults.Transient("the reply ended early")
                except CancelledError:
                    raise
                except Exception as error:
                    retry.sleep(attempts.after(error, redact(self.url), "read"))

    def _end(self, stop: int) -> float:
        size = float("inf") if self.size is None else self.size
        return min(stop, size) if self.seekable else size

    def _attempt(self, session: Any, position: int, stop: int) -> Iterator[bytes]:
        asked = {"Accept-Encoding": "identity", "Range": range_header(position, stop)}
        with session.get(self.url, headers={**(self.headers or {}), **asked}, stream=True) as reply:
            if reply.headers.get("Content-Range") == f"bytes */{position}":
                self._check_same(position, "")
                return
            if reply.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                raise refusal(reply)
            info, offset = described(reply.status_code, reply.headers, position)
            self._check_same(info.size, info.version)
            self.seekable = info.seekable
            while chunk := reply.raw.read1(CHUNK_BYTES):
                fresh, offset = chunk[max(position - offset, 0) :], offset + len(chunk)
                if fresh:
                    yield fresh
        if self.size is None and (offset < stop or not self.seekable):
            self.size = offset

    def _check_same(self, size: int | None, version: str) -> None:
        if self.size not in (None, size or self.size) or self.version not in (
            "",
            version or self.version,
        ):
            raise DownloadError(f"{redact(self.url)} has changed on the server. Run this again.")
        self.size = size if self.size is None else self.size
        self.version = self.version or version


def stream(
    url: str, start: int = 0, *, size: int | None = None, headers: Headers = None
) -> Iterator[bytes]:
    """The bytes of a URL from `start` to its end, fetched in bounded ranges, a few at once."""
    file, position = _WebFile(url, size, headers), start
    # The first reply tells the size, and whether the server sends ranges.
    while position == start or file.size is None:
        for chunk in file.read(position, position + RANGE_BYTES):
            position += len(chunk)
            yield chunk
        if position == file.size:
            return
    cancel, ahead = threading.Event(), deque[Future[bytes]]()

    def read(first: int) -> bytes:
        data = bytearray()
        with retry.cancelled_by(cancel):
            for chunk in file.read(first, first + RANGE_BYTES):
                data += chunk
                if cancel.is_set() or len(data) > RANGE_BYTES:
                    break
        return bytes(data[:RANGE_BYTES])

    with ThreadPoolExecutor(RANGES_AT_ONCE) as pool:
        try:
            for first in range(position, file.size, RANGE_BYTES):
                ahead.append(pool.submit(read, first))
                if len(ahead) == RANGES_AT_ONCE:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            cancel.set()


class Download:
    """One URL bound for one key. `checksum` is like `md5:<hex>`, with any algorithm of hashlib.

    Only a checksum can show that old bytes belong with new ones, so a download without one
    resumes within a run but not after it.
    """

    def __init__(
        self,
        url: str,
        storage: Storage,
        key: str,
        *,
        size: int | None = None,
        checksum: str | None = None,
        headers: Headers = None,
    ) -> None:
        self.url, self.storage, self.key, self.size, self.headers = url, storage, key, size, headers
        self.checksum = checksum.lower() if checksum else None
        self._algorithm = (self.checksum or "md5").partition(":")[0]
        if self._algorithm not in hashlib.algorithms_available:
            raise InputError(f"The checksum of {key} is not like md5:<hex>: {checksum}.")
        self._receipt = f"{key}.verified"
        tag = hashlib.sha256(f"{size} {self.checksum}".encode()).hexdigest()[:8]
        name = f"{key}.{tag}{PARTIAL}"
        self._partial = Tail(storage, name) if storage.local else Parts(storage, name, size)

    def missing_bytes(self) -> int:
        """How much more room the file needs; 0 if its size is unknown."""
        return 0 if self._has_size() else max((self.size or 0) - self._partial.size(), 0)

    def run(self, advance: Callable[[float], None] = lambda count: None) -> None:
        """`advance` is told of every byte of the file, those already there included."""
        with self._partial.lock():
            if self._is_done():
                advance(self.size or 0)
                return
            check_space(self.storage, self.missing_bytes(), f"downloading {self.key}")
            self.storage.delete([self._receipt, self.key])
            if self.checksum is None:
                self._partial.drop()
            digest = hashlib.new(self._algorithm, usedforsecurity=False)

            def hashed(chunks: Iterable[bytes]) -> Iterator[bytes]:
                for chunk in chunks:
                    digest.update(chunk)
                    advance(len(chunk))
                    yield chunk

            start = sum(map(len, hashed(self._partial.read())))
            rest = stream(self.url, start, size=self.size, headers=self.headers)
            self._partial.append(hashed(rest))
            if self.checksum not in (None, f"{self._algorithm}:{digest.hexdigest()}"):
                self._partial.drop()
                raise DownloadError(
                    f"{redact(self.url)} arrived damaged: its {self._algorithm} is "
                    f"{digest.hexdigest()}, not {self.checksum}. Run this again to fetch it anew."
                )
            self._partial.publish(self.key)
            self._write_receipt()
            self._partial.drop()

    def _has_size(self) -> bool:
        return self.storage.exists(self.key) and self.size in (
            None,
            self.storage.stat(self.key).size,
        )

    def _is_done(self) -> bool:
        """A file without a receipt, such as one fetched by other means, is hashed once."""
        if not self._has_size():
            return False
        if self.checksum is None:
            return True
        if self.storage.exists(self._receipt):
            return self.storage.read(self._receipt) == self.checksum.encode()
        digest = hashlib.new(self._algorithm, usedforsecurity=False)
        for chunk in self.storage.stream(self.key):
            digest.update(chunk)
        if self.checksum != f"{self._algorithm}:{digest.hexdigest()}":
            return False
        self._write_receipt()
        self._partial.drop()
        return True

    def _write_receipt(self) -> None:
        if self.checksum is not None:
            self.storage.write(self._receipt, self.checksum.encode())


def download_all(downloads: Sequence[Download], progress: bool) -> None:
    """Into one storage, after checking that all fit. One file at a time, since public archives
    limit their guests' requests."""
    if not downloads:
        return
    missing = sum(download.missing_bytes() for download in downloads)
    check_space(downloads[0].storage, missing, f"downloading {len(downloads)} files")
    total = sum(download.size or 0 for download in downloads)
    with progress_bar(f"Downloading {decimal(total)}", total, progress and missing > 0) as advance:
        for download in downloads:
            download.run(advance)
