"""A folder or file on a web site, which is only ever read."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import Any

from gffzarr.errors import InputError, Refused
from gffzarr.io import faults, retry
from gffzarr.io.info import FileInfo
from gffzarr.io.remote import Remote, Reply


def range_header(start: int, stop: int | None) -> str:
    return f"bytes={start}-{'' if stop is None else stop - 1}"


def described(status: int, headers: Mapping[str, str], start: int) -> tuple[FileInfo, int]:
    """The file that an HTTP reply is part of, and where in it the reply starts."""
    version = headers.get("ETag") or headers.get("Last-Modified", "")
    if status != HTTPStatus.PARTIAL_CONTENT:
        length = "" if headers.get("Content-Encoding") else headers.get("Content-Length", "")
        return FileInfo(int(length) if length.isdecimal() else None, version, seekable=False), 0
    span = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", headers.get("Content-Range", ""))
    if span is None or int(span[1]) > start:
        raise faults.Transient("the server sent another range than was asked for")
    return FileInfo(int(span[2]) if span[2] else None, version), int(span[1])


def check_not_busy(status: int, headers: Mapping[str, str]) -> None:
    if faults.is_busy(status):
        raise faults.Transient(f"HTTP {status}", status, retry.asked_pause(headers))


class Web(Remote):
    # aiohttp keeps this many connections. A request that queued for one would seem to stall.
    most_requests = 100
    times_reads = True

    @staticmethod
    def connection(options: dict[str, Any]) -> dict[str, Any]:
        from aiohttp import ClientTimeout

        client = dict(options.get("client_kwargs") or {})
        client["headers"] = {"User-Agent": retry.USER_AGENT, **client.get("headers", {})}
        client.setdefault("timeout", ClientTimeout(total=None, sock_connect=retry.POLICY.connect))
        return options | {"client_kwargs": client}

    @asynccontextmanager
    async def _open(self, path: str, start: int, stop: int | None) -> AsyncIterator[Reply]:
        headers = {**self.fs.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        if start or stop is not None:
            headers["Range"] = range_header(start, stop)
        session, options = await self.fs.set_session(), self.fs.kwargs | {"headers": headers}
        async with session.get(self.fs.encode_url(path), **options) as reply:
            check_not_busy(reply.status, reply.headers)
            if reply.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
                raise FileNotFoundError
            reply.raise_for_status()
            yield Reply(*described(reply.status, reply.headers, start), reply.content.iter_any())

    async def _stat(self, path: str) -> FileInfo:
        return await self._stat_by_reading(path)

    async def _list(self, prefix: str, folder: str, recursive: bool) -> dict[str, FileInfo | None]:
        if recursive:
            raise Refused(f"{self.label} is a web site, whose files cannot be listed.")
        links = await self._timed(partial(self.fs._ls, prefix, detail=False), folder, "listed")
        # An index page also links to its own sort orders and to anchors.
        links = [link for link in links if not re.search("[?#]", link.removeprefix(prefix))]
        return {link: None if link.endswith("/") else FileInfo(None) for link in links}

    async def _put(self, path: str, data: bytes, **condition: Any) -> None:
        raise self.read_only()

    async def _remove(self, path: str) -> None:
        raise self.read_only()

    def read_only(self) -> InputError:
        return InputError(
            f"{self.label} is a web site, which cannot be written. Use a disk or s3://."
        )
