"""Reads from S3 through obstore, at a third of s3fs's CPU cost, with the credentials of s3fs."""

import asyncio
import os
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gffzarr.io.ranges import Getter
    from gffzarr.io.storage import Storage

# The names of obstore's and botocore's errors that no retry can mend.
DENIED = ("PermissionDeniedError", "UnauthenticatedError", "NoCredentialsError")

# With any option beyond these, s3fs does the reading itself, since only it knows what they mean.
_UNDERSTOOD = {"anon", "key", "secret", "token", "profile", "endpoint_url", "client_kwargs"}
_UNDERSTOOD_CLIENT = {"endpoint_url", "region_name"}

_buckets: dict[tuple[Any, str], "_Bucket"] = {}
_usable = True


def _after_fork() -> None:
    """obstore's threads do not survive `fork`, and a child that calls it hangs."""
    global _usable
    _usable = _usable and "obstore" not in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


async def getter(storage: "Storage") -> "Getter | None":
    """A range reader for this storage, or None where fsspec should read."""
    fs = storage.fs
    if not (
        _usable
        and storage.is_s3
        and set(fs.storage_options) - {"use_listings_cache"} <= _UNDERSTOOD
        and set(fs.client_kwargs) <= _UNDERSTOOD_CLIENT
    ):
        return None
    name = storage.root.partition("/")[0]
    return await _buckets.setdefault((fs, name), _Bucket(fs, name)).getter()


class _Bucket:
    def __init__(self, fs: Any, name: str) -> None:
        self._fs, self._name = fs, name
        self._lock = asyncio.Lock()
        self._place: tuple[str, str] | None = None
        self._credentials: dict[str, Any] | None = None
        self._store: Any = None

    async def getter(self) -> "Getter | None":
        async with self._lock:
            self._place = self._place or await self._locate()
            endpoint, region = self._place
            if endpoint.startswith("https") and os.environ.get("AWS_CA_BUNDLE"):
                return None
            credentials = await self._current_credentials()
            if self._store is None or credentials != self._credentials:
                self._store = self._connect(endpoint, region, credentials)
                self._credentials = credentials
        return partial(_get, self._store)

    async def _locate(self) -> tuple[str, str]:
        """The endpoint and region. obstore follows no redirect, so AWS is asked for the region."""
        from botocore.exceptions import ClientError

        client = await self._fs.set_session()
        endpoint, region = client.meta.endpoint_url, client.meta.region_name or "us-east-1"
        if endpoint not in ("https://s3.amazonaws.com", f"https://s3.{region}.amazonaws.com"):
            return endpoint, region.replace("aws-global", "us-east-1")
        try:
            reply = await client.head_bucket(Bucket=self._name)
        except ClientError as error:
            reply = error.response
        region = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region", "us-east-1")
        return f"https://s3.{region}.amazonaws.com", region

    async def _current_credentials(self) -> dict[str, Any] | None:
        fs = self._fs
        if fs.anon:
            return None
        key, secret, token = fs.key, fs.secret, fs.token
        if key is None:
            found = await fs.session.get_credentials()
            if found is None:
                raise PermissionError("no AWS credentials were found")
            key, secret, token = (await found.get_frozen_credentials())[:3]
        return dict(access_key_id=key, secret_access_key=secret, token=token, expires_at=None)  # noqa: C408

    def _connect(self, endpoint: str, region: str, credentials: Any) -> Any:
        from obstore.store import S3Store

        return S3Store(
            self._name,
            endpoint=endpoint,
            aws_endpoint_url_s3=endpoint,
            region=region,
            virtual_hosted_style_request=False,
            skip_signature=credentials is None,
            credential_provider=credentials and (lambda: credentials),
            client_options={"allow_http": True, "timeout": "600s"},
            retry_config={"max_retries": 0},
        )


async def _get(store: Any, path: str, start: int, stop: int | None) -> memoryview:
    key = path.partition("/")[2]
    if stop is None:
        return memoryview(await (await store.get_async(key)).bytes_async())
    return memoryview(await store.get_range_async(key, start=start, end=stop))
