"""A loopback proxy in front of an HTTP server, which counts, delays, slows and breaks requests."""

import asyncio
import re
import threading
import time
from contextlib import suppress
from urllib.parse import urlsplit

_METHODS = (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")
_REPLY = "HTTP/1.1 {} Refused\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}"
_PACKET_BYTES = 8192


class Link:
    """A line that proxies may share: its rate in bytes a second, its outages and its traffic."""

    def __init__(self, rate=None):
        self.rate, self.moved = rate, 0
        self.down_until, self.outage_fault = 0.0, None
        self._planned = None
        self._free_at, self._lock = 0.0, threading.Lock()

    def fail(self, seconds, fault=503):
        """Begin an outage. Replies under way are cut, and each request meets `fault`."""
        self.down_until, self.outage_fault = time.monotonic() + seconds, fault

    def fail_after(self, moved, seconds, fault=503):
        """Begin an outage once `moved` has reached a count of bytes."""
        self._planned = moved, seconds, fault

    @property
    def down(self):
        return time.monotonic() < self.down_until

    async def carry(self, data, writer):
        step = _PACKET_BYTES if self.rate else len(data)
        for start in range(0, len(data), step or 1):
            if self.down:
                raise ConnectionResetError
            packet = data[start : start + step]
            with self._lock:
                self.moved += len(packet)
                if self._planned and self.moved >= self._planned[0]:
                    self.fail(*self._planned[1:])
                    self._planned = None
                if self.rate:
                    # A late timer does not cost the line any of its rate.
                    earliest = time.monotonic() - 0.05
                    self._free_at = max(self._free_at, earliest) + len(packet) / self.rate
                wait = self._free_at - time.monotonic()
            if wait > 0:
                await asyncio.sleep(wait)
            writer.write(packet)
            await writer.drain()


class Proxy:
    """`fault(number, line)` may return what to do to a request: a status, a status with S3's error
    code, "drop", "stall", "cut" to cut its reply short, or "lose" to lose the reply.

    `heads` holds each request's line and headers as text.
    """

    def __init__(self, endpoint, delay=0.0, fault=None, link=None):
        self.target, self.delay, self.fault = urlsplit(endpoint), delay, fault
        self.link = link or Link()
        self.requests, self.heads, self.received = [], [], 0
        self.loop = asyncio.new_event_loop()
        listening = asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024, limit=2**18)
        self.server = self.loop.run_until_complete(listening)
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def endpoint(self):
        return f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"

    def set_delay(self, seconds):
        self.delay = seconds

    def take(self):
        """The request lines and the bytes of replies since the last call."""
        taken = self.requests, self.received
        self.requests, self.received = [], 0
        return taken

    def agents(self):
        found = (re.search(r"(?im)^user-agent: (\S+)", head) for head in self.heads)
        return {match and match[1] for match in found}

    async def _serve(self, client, to_client):
        server, to_server = await asyncio.open_connection(
            self.target.hostname, self.target.port, limit=2**18
        )
        fault = None

        async def requests():
            nonlocal fault
            while data := await client.read(2**18):
                if data.startswith(_METHODS):
                    fault = self._fault_of(data)
                    if self.delay:
                        await asyncio.sleep(self.delay)
                if isinstance(fault, int | tuple):
                    status, code = fault if isinstance(fault, tuple) else (fault, "")
                    body = code and f"<Error><Code>{code}</Code><Token-0>hunter2</Token-0></Error>"
                    to_client.write(_REPLY.format(status, len(body), body).encode())
                    while await client.read(2**18):
                        pass
                    return
                if fault == "drop":
                    return
                if fault != "stall":
                    await self.link.carry(data, to_server)

        async def replies():
            while data := await server.read(2**18):
                last = fault in ("cut", "lose") and not data.startswith(b"HTTP/1.1 100")
                if last:
                    data = data[:-1] if fault == "cut" else b""
                self.received += len(data)
                await self.link.carry(data, to_client)
                if last:
                    return

        tasks = [asyncio.ensure_future(half()) for half in (requests, replies)]
        try:
            with suppress(asyncio.CancelledError):
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            to_server.close()
            to_client.close()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _fault_of(self, data):
        self.heads.append(data.partition(b"\r\n\r\n")[0].decode())
        self.requests.append(data[: data.index(b" HTTP/")].decode())
        if self.link.down:
            return self.link.outage_fault
        return self.fault and self.fault(len(self.requests), self.requests[-1])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        async def stop():
            self.server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(stop(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
