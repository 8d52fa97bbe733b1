"""Requests in flight: running them on fsspec's event loop, and bounding their number and bytes."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Coroutine, Iterable
from concurrent.futures import CancelledError, Future, wait
from typing import Any, TypeVar

from fsspec.asyn import get_loop

from gffzarr.io import retry

T = TypeVar("T")

MOST_BYTES = 64 * 2**20


def start(work: Coroutine[Any, Any, T]) -> "Future[T]":
    return asyncio.run_coroutine_threadsafe(work, get_loop())


def run(work: Coroutine[Any, Any, T], cancel: threading.Event | None = None) -> T:
    """Wait for a coroutine. Setting `cancel` abandons it."""
    future, cancel = start(work), cancel or retry.thread_cancel()
    try:
        while not wait([future], timeout=0.1).done:
            if cancel is not None and cancel.is_set():
                raise CancelledError
        return future.result()
    finally:
        future.cancel()


async def together(requests: Iterable[Awaitable[T]]) -> list[T]:
    """The results in order. The first failure cancels the rest."""
    tasks = [asyncio.ensure_future(request) for request in requests]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        raise


class Budget:
    """Admits requests to one server in turn. One that is larger than the budget goes alone."""

    def __init__(self, most_requests: int) -> None:
        self._most_requests = most_requests
        self.requests = self.bytes = 0
        self._queue: deque[tuple[int, asyncio.Future[None]]] = deque()

    def _take(self, size: int) -> bool:
        if self.requests >= self._most_requests or (self.bytes and self.bytes + size > MOST_BYTES):
            return False
        self.requests += 1
        self.bytes += size
        return True

    async def enter(self, size: int) -> None:
        if not self._queue and self._take(size):
            return
        turn = asyncio.get_running_loop().create_future()
        self._queue.append((size, turn))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave(size)
            raise

    def leave(self, size: int) -> None:
        self.requests -= 1
        self.bytes -= size
        while self._queue and (self._queue[0][1].cancelled() or self._take(self._queue[0][0])):
            _, turn = self._queue.popleft()
            if not turn.cancelled():
                turn.set_result(None)
