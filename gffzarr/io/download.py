"""Getting large files onto a disk or into a bucket whole: resumed, retried and verified.

A file appears under its name only once it is complete. No message holds a URL's query string or
password, and no error chains to one that does.
"""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import requests
import urllib3
from rich.filesize import decimal

from gffzarr.errors import GffError, InputError, redact
from gffzarr.io.storage import PARTIAL, Storage
from gffzarr.io.tasks import progress_bar
from gffzarr.io.transfer import CHUNK_BYTES, Parts, Tail, check_space, read_object

# Failures in a row, with no new byte between them, before a download is given up.
ATTEMPTS = 8
FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 300.0
TIMEOUT_SECONDS = (15, 60)

Headers = Mapping[str, str] | None


class DownloadError(GffError):
    """`status` is the HTTP status, if the server refused for good."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class _Transient(Exception):
    def __init__(self, cause: str, retry_after: str = "") -> None:
        super().__init__(cause)
        self.pause_seconds = float(retry_after) if retry_after.isdecimal() else 0.0


def read_json(url: str, headers: Headers = None) -> Any:
    try:
        return json.loads(b"".join(stream(url, headers=headers)))
    except ValueError:
        raise DownloadError(f"{redact(url)} did not answer with JSON. Try again later.") from None


def stream(
    url: str, start: int = 0, *, size: int | None = None, headers: Headers = None
) -> Iterator[bytes]:
    """The bytes from `start` to the end, each once, through cut replies, 429s and 5xx."""
    position, failures, version = start, 0, None
    while size is None or position < size:
        asked = {**(headers or {}), "Accept-Encoding": "identity"}
        if position:
            asked["Range"] = f"bytes={position}-"
        try:
            with requests.get(url, headers=asked, stream=True, timeout=TIMEOUT_SECONDS) as reply:
                if reply.headers.get("Content-Range") == f"bytes */{position}":
                    return
                offset, total = _extent(url, reply, position)
                seen = reply.headers.get("ETag")
                if size not in (None, total or size) or version not in (None, seen or version):
                    raise DownloadError(f"{redact(url)} has changed on the server. Run this again.")
                size, version = size or total, version or seen
                while chunk := reply.raw.read1(CHUNK_BYTES):
                    # A server that ignores Range starts from the beginning.
                    fresh, offset = chunk[position - offset :], offset + len(chunk)
                    if fresh:
                        position, failures = offset, 0
                        yield fresh
            if size is None or position >= size:
                return
            raise _Transient("the reply ended early")
        except (requests.RequestException, urllib3.exceptions.HTTPError, _Transient) as error:
            failures += 1
            transient = error if isinstance(error, _Transient) else _Transient(type(error).__name__)
            # The ValueErrors of requests are malformed URLs and headers.
            if failures == ATTEMPTS or isinstance(error, ValueError):
                raise DownloadError(
                    f"Cannot download {redact(url)}: {transient}. Check the address and the "
                    "connection, then run this again."
                ) from None
            pause = max(transient.pause_seconds, FIRST_PAUSE_SECONDS * 2 ** (failures - 1))
            time.sleep(min(pause, LONGEST_PAUSE_SECONDS))


def _extent(url: str, reply: requests.Response, position: int) -> tuple[int, int | None]:
    """Where the reply's body starts in the file, and the file's size if the reply tells."""
    status = reply.status_code
    if status in (408, 429) or status >= 500:
        raise _Transient(f"HTTP {status}", reply.headers.get("Retry-After", ""))
    if status == 200:
        length = reply.headers.get("Content-Length", "")
        return 0, int(length) if length.isdecimal() else None
    if status != 206:
        raise DownloadError(
            f"Cannot download {redact(url)}: HTTP {status}. Check the address and your access.",
            status,
        )
    span = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", reply.headers.get("Content-Range", ""))
    if span is None or int(span[1]) > position:
        raise _Transient("the server sent another range than was asked for")
    return int(span[1]), int(span[2]) if span[2] else None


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
            self.storage.fs.size(self.storage.path(self.key)),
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
        for chunk in read_object(self.storage, self.key):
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
    """Into one storage, after checking that all fit. One at a time: public archives limit guests'
    requests, and block those who press them."""
    if not downloads:
        return
    missing = sum(download.missing_bytes() for download in downloads)
    check_space(downloads[0].storage, missing, f"downloading {len(downloads)} files")
    total = sum(download.size or 0 for download in downloads)
    with progress_bar(f"Downloading {decimal(total)}", total, progress and missing > 0) as advance:
        for download in downloads:
            download.run(advance)
