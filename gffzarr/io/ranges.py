"""The one way bytes are read: many ranges at once, retried, from any fsspec protocol."""

import asyncio
import random
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import CancelledError, wait
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from gffzarr.errors import Damaged, StoreError, redact
from gffzarr.io import s3

if TYPE_CHECKING:
    from gffzarr.io.storage import Storage

ATTEMPTS = 8
FIRST_PAUSE_SECONDS = 0.05
# A request is abandoned and sent again after this long, and after twice as long the next time.
STALL_SECONDS = 5.0
GIVE_UP_SECONDS = 120.0
IN_FLIGHT = 192

# Anything with the buffer protocol.
Bytes = Any
Getter = Callable[[str, int, int | None], Awaitable[Bytes]]
_ABSENT = (FileNotFoundError, NotADirectoryError)
_slots: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}


class Range(NamedTuple):
    """Part of an object, or all of it without `stop`.

    `about` says whose it is, for errors; `digest` is the whole object's checksum, for caches.
    An `optional` object that is absent comes as None.
    """

    key: str
    start: int = 0
    stop: int | None = None
    about: str = ""
    digest: str = ""
    optional: bool = False


class MissingObject(StoreError, FileNotFoundError):
    """The storage answered that an object does not exist."""


def fetch(
    storage: "Storage", ranges: Sequence[Range], cancel: threading.Event | None = None
) -> list[Bytes]:
    """The bytes of each range, in order. Setting `cancel` abandons the requests in flight."""
    if not ranges or not storage.fs.async_impl:
        return [_read_directly(storage, item) for item in ranges]
    future = asyncio.run_coroutine_threadsafe(_gather(storage, ranges), storage.fs.loop)
    try:
        while not wait([future], timeout=0.1).done:
            if cancel is not None and cancel.is_set():
                raise CancelledError
        return future.result()
    finally:
        future.cancel()


def _read_directly(storage: "Storage", item: Range) -> Bytes:
    path = storage.path(item.key)
    try:
        if storage.local:
            with open(path, "rb", buffering=0) as file:
                file.seek(item.start)
                data = file.read(-1 if item.stop is None else item.stop - item.start)
        else:
            data = storage.fs.cat_file(path, start=item.start, end=item.stop)
    except OSError as error:
        if item.optional and isinstance(error, _ABSENT):
            return None
        raise _explain(storage, item, error) from error
    return _trimmed(storage, item, data)


async def _gather(storage: "Storage", ranges: Sequence[Range]) -> list[Bytes]:
    try:
        get = await s3.getter(storage) or partial(_get_with_fsspec, storage.fs)
    except Exception as error:
        raise _explain(storage, ranges[0], error) from error
    slots = _slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(IN_FLIGHT))
    tasks = [asyncio.create_task(_read(storage, get, slots, item)) for item in ranges]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        raise


def _get_with_fsspec(fs: Any, path: str, start: int, stop: int | None) -> Awaitable[Bytes]:
    return fs._cat_file(path) if stop is None else fs._cat_file(path, start=start, end=stop)


async def _read(storage: "Storage", get: Getter, slots: asyncio.Semaphore, item: Range) -> Bytes:
    attempt = stalls = 0
    async with slots:
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while True:
            try:
                async with asyncio.timeout(STALL_SECONDS * 2**stalls):
                    data = await get(storage.path(item.key), item.start, item.stop)
            except Exception as error:
                if item.optional and isinstance(error, _ABSENT):
                    return None
                attempt += 1
                stalls += isinstance(error, TimeoutError)
                if attempt == ATTEMPTS or _is_final(error) or time.monotonic() > deadline:
                    raise _explain(storage, item, error) from error
                await asyncio.sleep(FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.random())
            else:
                return _trimmed(storage, item, data)


def _trimmed(storage: "Storage", item: Range, data: Bytes) -> Bytes:
    if item.stop is None or len(data) == item.stop - item.start:
        return data
    if len(data) >= item.stop:  # a web server that ignores Range sends the whole object
        return data[item.start : item.stop]
    raise Damaged(f"{_name(storage, item)} is truncated.")


def _is_denied(error: Exception) -> bool:
    return (
        isinstance(error, PermissionError)
        or getattr(error, "status", None) in (401, 403)
        or type(error).__name__ in s3.DENIED
    )


def _is_final(error: Exception) -> bool:
    return isinstance(error, FileNotFoundError | TypeError | ValueError) or _is_denied(error)


def _name(storage: "Storage", item: Range) -> str:
    place = f"{storage}/{item.key}" if item.key else str(storage)
    return f"{item.about}: {place}" if item.about else place


def _explain(storage: "Storage", item: Range, error: Exception) -> StoreError:
    name = _name(storage, item)
    if isinstance(error, _ABSENT):
        return MissingObject(f"{name} is missing.")
    if _is_denied(error):
        return StoreError(
            f"{name} is refused, or missing from a bucket that forbids listing. "
            "Check the path and the credentials; a public bucket takes the option anon=true."
        )
    cause = redact(error).partition(" Debug source")[0]
    return StoreError(f"{name} cannot be read ({cause}). Check the address or endpoint.")
