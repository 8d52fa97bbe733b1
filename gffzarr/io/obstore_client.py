"""An obstore client with the endpoint and credentials of s3fs. It reads at a third of the CPU."""

import asyncio
import os
import sys
import time
from datetime import timedelta
from typing import Any

from gffzarr.io import retry

# botocore renews credentials minutes before they expire, so it need not be asked at every request.
_RECHECK_SECONDS = 1.0

_clients: dict[tuple[Any, str], "Client"] = {}
_usable = True


def _after_fork() -> None:
    """obstore's threads do not survive `fork`, and a child that calls it hangs."""
    global _usable
    _usable = _usable and "obstore" not in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def client_for(fs: Any, bucket: str) -> "Client | None":
    return _clients.setdefault((fs, bucket), Client(fs, bucket)) if _usable else None


class Client:
    def __init__(self, fs: Any, bucket: str) -> None:
        self._fs, self._bucket = fs, bucket
        self._lock, self._fresh_until = asyncio.Lock(), 0.0
        self._place: tuple[str, str] | None = None
        self._credentials: dict[str, Any] | None = None
        self._store: Any = None

    async def store(self) -> Any:
        """obstore's `S3Store`, with the current credentials."""
        if time.monotonic() < self._fresh_until:
            return self._store
        async with self._lock:
            if time.monotonic() >= self._fresh_until:
                self._place = self._place or await self._locate()
                credentials = await self._current_credentials()
                if self._store is None or credentials != self._credentials:
                    self._store = self._connect(*self._place, credentials)
                    self._credentials = credentials
                self._fresh_until = time.monotonic() + _RECHECK_SECONDS
        return self._store

    async def _locate(self) -> tuple[str, str]:
        """The endpoint and region. obstore follows no redirect, so AWS is asked for the region."""
        from botocore.exceptions import ClientError

        client = await self._fs.set_session()
        endpoint, region = client.meta.endpoint_url, client.meta.region_name or "us-east-1"
        if endpoint not in ("https://s3.amazonaws.com", f"https://s3.{region}.amazonaws.com"):
            return endpoint, region.replace("aws-global", "us-east-1")
        try:
            async with asyncio.timeout(retry.POLICY.stall):
                reply = await client.head_bucket(Bucket=self._bucket)
        except ClientError as error:
            # Even a refusal names the region, but a busy server's answer may not.
            reply = error.response
            if reply["ResponseMetadata"]["HTTPStatusCode"] >= 500:
                raise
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
            self._bucket,
            endpoint=endpoint,
            aws_endpoint_url_s3=endpoint,
            region=region,
            virtual_hosted_style_request=False,
            skip_signature=credentials is None,
            credential_provider=credentials and (lambda: credentials),
            client_options={
                "allow_http": True,
                "user_agent": retry.USER_AGENT,
                "connect_timeout": timedelta(seconds=retry.POLICY.connect),
                "read_timeout": timedelta(seconds=retry.POLICY.stall),
                # The limit on a whole request cannot be turned off.
                "timeout": timedelta(days=1),
            },
            retry_config={"max_retries": 0},
        )
