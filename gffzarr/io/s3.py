"""A prefix in an S3 bucket. No request needs any right outside that prefix."""

import asyncio
import os
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

from gffzarr.errors import MissingObject, StoreError
from gffzarr.io import faults, flight, obstore_client, retry
from gffzarr.io.info import Bytes, FileInfo, Range
from gffzarr.io.remote import LostRace, Remote, Reply
from gffzarr.io.web import described, range_header

# An upload goes in parts of this size, so that a failure repeats no more.
PART_BYTES = 16 * 2**20
_PARTS_AT_ONCE = 4
# A range up to this size is first tried in one call, which costs less than a stream. If that fails
# it is streamed, which explains the failure or goes on from any cut.
_ONE_CALL_BYTES = 8 * 2**20

# With any option beyond these, s3fs does the reading itself, since only it knows what they mean.
_UNDERSTOOD = {"anon", "key", "secret", "token", "profile", "endpoint_url", "client_kwargs"}
_UNDERSTOOD_CLIENT = {"endpoint_url", "region_name"}

_bare_etags: set[str] = set()


def _config() -> dict[str, Any]:
    return {
        "user_agent": retry.USER_AGENT,
        "retries": {"total_max_attempts": 1},
        "connect_timeout": retry.POLICY.connect,
        # `Remote` times stalls itself.
        "read_timeout": None,
        "max_pool_connections": Remote.most_requests,
    }


class S3(Remote):
    times_reads = True

    def __init__(self, fs: Any, root: str, label: str, options: Mapping[str, Any]) -> None:
        super().__init__(fs, root, label, options)
        self.bucket = root.partition("/")[0]
        fs.retries = 1

    @staticmethod
    def connection(options: dict[str, Any]) -> dict[str, Any]:
        return options | {"config_kwargs": _config() | (options.get("config_kwargs") or {})}

    @cached_property
    def server(self) -> str:
        endpoint = self.fs.endpoint_url or self.fs.client_kwargs.get("endpoint_url")
        return retry.server_of(endpoint or os.environ.get("AWS_ENDPOINT_URL") or self.label)

    @cached_property
    def _fast(self) -> obstore_client.Client | None:
        fs = self.fs
        plain = (
            set(self.options) <= _UNDERSTOOD
            and set(fs.client_kwargs) <= _UNDERSTOOD_CLIENT
            and (self.server.startswith("http:") or not os.environ.get("AWS_CA_BUNDLE"))
        )
        return obstore_client.client_for(fs, self.bucket) if plain else None

    def _call(self, method: str, path: str, **arguments: Any) -> Awaitable[Any]:
        return self.fs._call_s3(method, Bucket=self.bucket, Key=_key(path), **arguments)

    async def _read_range(self, item: Range) -> Bytes:
        size, fast = (item.stop or 0) - item.start, self._fast
        if fast is not None and 0 < size <= _ONE_CALL_BYTES:
            budget = self._budget()
            await budget.enter(size)
            try:
                with suppress(Exception):
                    store, key = await fast.store(), _key(self._path(item.key))
                    data = await store.get_range_async(key, start=item.start, end=item.stop)
                    retry.note_answer(self.server)
                    return memoryview(data)
            finally:
                budget.leave(size)
        return await super()._read_range(item)

    @asynccontextmanager
    async def _open(self, path: str, start: int, stop: int | None) -> AsyncIterator[Reply]:
        if self._fast is not None:
            span = (start, stop) if stop is not None else {"offset": start} if start else None
            store = await self._fast.store()
            result = await store.get_async(_key(path), options={"range": span} if span else None)
            info = FileInfo(result.meta["size"], result.meta["e_tag"] or "")
            yield Reply(info, start, result.stream(min_chunk_size=2**16))
            return
        asked = {"Range": range_header(start, stop)} if start or stop is not None else {}
        reply = await self._call("get_object", path, **asked)
        headers = {name.title(): v for name, v in reply["ResponseMetadata"]["HTTPHeaders"].items()}
        headers["ETag"], status = reply.get("ETag", ""), reply["ResponseMetadata"]["HTTPStatusCode"]
        try:
            yield Reply(*described(status, headers, start), reply["Body"].iter_chunks(2**20))
        finally:
            reply["Body"].close()

    async def _stat(self, path: str) -> FileInfo:
        if not _key(path):
            raise FileNotFoundError
        return await self._stat_by_reading(path)

    async def _list(self, prefix: str, folder: str, recursive: bool) -> dict[str, FileInfo | None]:
        found: dict[str, FileInfo | None] = {}
        query = {"Bucket": self.bucket, "Prefix": _key(prefix)}
        query |= {} if recursive else {"Delimiter": "/"}
        while True:
            listing = partial(self.fs._call_s3, "list_objects_v2", **query)
            page = await self._timed(listing, folder, "listed", 2**18)
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    info = FileInfo(item["Size"], item["ETag"], item["LastModified"].timestamp())
                    found[f"{self.bucket}/{item['Key']}"] = info
            found |= {f"{self.bucket}/{p['Prefix']}": None for p in page.get("CommonPrefixes", ())}
            if not page.get("IsTruncated"):
                return found
            query["ContinuationToken"] = page["NextContinuationToken"]

    def write_many(self, objects: Mapping[str, bytes]) -> None:
        large = [key for key, data in objects.items() if len(data) > 2 * PART_BYTES]
        super().write_many({key: data for key, data in objects.items() if key not in large})
        for key in large:
            self.write_stream(key, [objects[key]])

    async def _put(self, path: str, data: bytes, **condition: Any) -> None:
        await self._call("put_object", path, Body=data, **condition)
        if not condition.get("IfMatch", '"').startswith('"'):
            _bare_etags.add(self.server)

    async def _remove(self, path: str) -> None:
        await self._call("delete_object", path)

    def _condition(self, version: str | None, refused_before: bool) -> dict[str, Any]:
        """Some servers refuse the quoted ETag that they gave, and accept it bare."""
        if version is None:
            return {"IfNoneMatch": "*"}
        bare = refused_before != (self.server in _bare_etags)
        return {"IfMatch": version.strip('"') if bare else version}

    async def _understood(self, error: Exception, key: str, verb: str) -> Exception:
        status, code = faults.answer_of(error)
        if code == "NoSuchBucket" and verb != "read":
            return StoreError(
                f"There is no bucket {self.bucket}. Check its name, or create it first."
            )
        if verb == "written" and (status in (409, 412) or code == "NoSuchKey"):
            return LostRace(f"{self.label}/{key} was changed by another writer.")
        if verb == "read" and faults.is_denied(error):
            return await self._refused_or_absent(error, _key(self._path(key)))
        return error

    async def _refused_or_absent(self, refusal: Exception, key: str) -> Exception:
        """A key that may list only its own prefix can be refused an absent object."""
        try:
            async with asyncio.timeout(retry.POLICY.stall):
                query = {"Bucket": self.bucket, "Prefix": key, "MaxKeys": 1}
                page = await self.fs._call_s3("list_objects_v2", **query)
        except Exception as error:
            return error if faults.is_transient(error) else refusal
        listed = [item["Key"] for item in page.get("Contents", ())]
        return refusal if key in listed else FileNotFoundError()

    def write_stream(self, key: str, chunks: Iterable[bytes]) -> None:
        parts = _in_parts(chunks)
        first = list(islice(parts, 2))
        if len(first) < 2:
            flight.run(self._write(key, b"".join(first)))
        else:
            self._upload(key, "upload_part", ({"Body": part} for part in chain(first, parts)))

    def join(self, key: str, parts: Sequence[str]) -> bool:
        sources = ({"Bucket": self.bucket, "Key": _key(self._path(part))} for part in parts)
        self._upload(key, "upload_part_copy", ({"CopySource": source} for source in sources))
        return True

    def _upload(self, key: str, method: str, parts: Iterator[dict[str, Any]]) -> None:
        """A multipart upload, of which nothing shows until it is complete."""

        def request(method: str, size: int = 0, **arguments: Any) -> Any:
            send: Callable[[], Any] = partial(self._call, method, self._path(key), **arguments)
            return self._timed(send, key, "written", size)

        upload = {"UploadId": flight.run(request("create_multipart_upload"))["UploadId"]}
        tags: list[str] = []
        try:
            while group := list(islice(parts, _PARTS_AT_ONCE)):
                numbered = enumerate(group, len(tags) + 1)
                sent = (
                    request(method, PART_BYTES, PartNumber=n, **upload, **p) for n, p in numbered
                )
                replies = flight.run(flight.together(sent))
                tags += [reply.get("CopyPartResult", reply)["ETag"] for reply in replies]
            listed = {"Parts": [{"PartNumber": n, "ETag": tag} for n, tag in enumerate(tags, 1)]}
            done = request(
                "complete_multipart_upload", PART_BYTES, MultipartUpload=listed, **upload
            )
            try:
                flight.run(done)
            except MissingObject:
                # The upload is gone if it was completed, and only that reply was lost.
                if not self.stat(key).version.strip('"').endswith(f"-{len(tags)}"):
                    raise
        except BaseException:
            abort = self._call("abort_multipart_upload", self._path(key), **upload)
            with suppress(Exception):
                flight.run(asyncio.wait_for(abort, retry.POLICY.connect))
            raise


def _key(path: str) -> str:
    return path.partition("/")[2]


def _in_parts(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= PART_BYTES:
            yield bytes(pending[:PART_BYTES])
            del pending[:PART_BYTES]
    if pending:
        yield bytes(pending)
