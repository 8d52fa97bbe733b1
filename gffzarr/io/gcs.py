"""A prefix in Google Cloud Storage, through gcsfs."""

from typing import Any

from gffzarr.io import faults, retry
from gffzarr.io.remote import LostRace, Remote
from gffzarr.io.web import check_not_busy


async def _under_policy(request: Any, send: Any) -> Any:
    """An aiohttp middleware. gcsfs does not know `Transient`, so it leaves the retries to us."""
    request.headers["User-Agent"] = retry.USER_AGENT
    try:
        reply = await send(request)
    except Exception as error:
        if faults.is_transient(error):
            raise faults.Transient(faults.cause_of(error)) from None
        raise
    if faults.is_busy(reply.status):
        reply.release()
    check_not_busy(reply.status, reply.headers)
    return reply


class Gcs(Remote):
    most_requests = 100

    @staticmethod
    def connection(options: dict[str, Any]) -> dict[str, Any]:
        from aiohttp import ClientTimeout

        policy = retry.POLICY
        timeout = ClientTimeout(total=None, sock_connect=policy.connect, sock_read=policy.stall)
        session = {"timeout": timeout, "middlewares": (_under_policy,)}
        return options | {"session_kwargs": session | (options.get("session_kwargs") or {})}

    async def _versioned(self, key: str) -> tuple[bytes, str]:
        path = self._path(key)

        async def read() -> tuple[bytes, str]:
            # Asked for by its generation, the object cannot come from an old copy in a cache.
            version = (await self._stat(path)).version
            try:
                return await self.fs._cat_file(path, generation=version), version
            except FileNotFoundError:
                raise faults.Transient("it keeps changing") from None

        return await self._timed(read, key, "read")

    async def _put(self, path: str, data: bytes, **condition: Any) -> None:
        # By default, Google's caches serve a public object for an hour after it has changed.
        uncached = {"cache_control": "no-cache"}
        await self.fs._pipe_file(path, data, fixed_key_metadata=uncached, **condition)

    def _condition(self, version: str | None, refused_before: bool) -> dict[str, Any]:
        return {"if_generation_match": int(version or 0)}

    async def _understood(self, error: Exception, key: str, verb: str) -> Exception:
        if isinstance(error, FileExistsError) or type(error).__name__ == "GenerationMismatchError":
            return LostRace()
        return PermissionError() if str(error).startswith("Forbidden") else error
