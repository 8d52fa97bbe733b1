"""Any `Storage` as a read-only Zarr store, so that xarray's reads follow the network policy."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, Store

from gffzarr.errors import MissingObject
from gffzarr.io import flight
from gffzarr.io.info import Range
from gffzarr.io.storage import Storage, fetch


def zarr_store(storage: Storage, sizes: Mapping[str, int] | None = None, about: str = "") -> Any:
    """Zarr reads an absent chunk as fill, so only a definite answer counts as absent.

    `sizes` lists every object that was written. With it, one that has been lost is an error,
    which begins with `about`.
    """
    return _ZarrStore(storage, sizes, about)


class _ZarrStore(Store):
    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, storage: Storage, sizes: Mapping[str, int] | None, about: str) -> None:
        super().__init__(read_only=True)
        self._storage, self._sizes, self._about = storage, sizes, about

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ZarrStore) and other._storage.url == self._storage.url

    def __repr__(self) -> str:
        return str(self._storage)

    async def getsize(self, key: str) -> int:
        if self._sizes is not None:
            return self._sizes[key]
        size = (await asyncio.to_thread(self._storage.stat, key)).size
        return len(await asyncio.to_thread(self._storage.read, key)) if size is None else size

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if self._sizes is not None and key not in self._sizes:
            return None
        try:
            layer = key.partition("/c/")[0].removeprefix("fine/")
            about = self._about and f"{self._about}, layer {layer}"
            ranges = [Range(key, *await self._span(key, byte_range), about=about)]
            if remote := self._storage.remote:
                (data,) = await asyncio.wrap_future(flight.start(remote.read_all(ranges)))
            else:
                (data,) = await asyncio.to_thread(fetch, self._storage, ranges)
        except MissingObject:
            if self._sizes is None:
                return None
            raise
        return prototype.buffer.from_bytes(data)

    async def _span(self, key: str, byte_range: Any) -> tuple[int, int | None]:
        if byte_range is None:
            return 0, None
        if isinstance(byte_range, RangeByteRequest):
            return byte_range.start, byte_range.end
        if isinstance(byte_range, OffsetByteRequest):
            return byte_range.offset, None
        size = await self.getsize(key)
        return max(size - byte_range.suffix, 0), size

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> list[Any]:
        return await flight.together(self.get(key, prototype, span) for key, span in key_ranges)

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._storage.exists, key)

    async def set(self, key: str, value: Any) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self._storage.list, prefix.strip("/")):
            yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await asyncio.to_thread(self._storage.find, prefix.strip("/")):
            yield key

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")
