"""HTTP sessions that ride out 429s, 5xx and cut replies, for our requests and client libraries'."""

import time
from typing import Any, TypeVar

import requests
from requests.adapters import HTTPAdapter

from gffzarr.errors import redact
from gffzarr.io import download
from gffzarr.io.download import DownloadError

S = TypeVar("S", bound=requests.Session)

ATTEMPTS = 6


class _Patient(HTTPAdapter):
    """urllib3's own retries stop at the headers, so they do not see a body cut short."""

    def send(self, request: Any, stream: bool = False, *args: Any, **options: Any) -> Any:
        options["timeout"] = options.get("timeout") or download.TIMEOUT_SECONDS
        for attempt in range(1, ATTEMPTS + 1):
            pause = download.FIRST_PAUSE_SECONDS * 2 ** (attempt - 1)
            try:
                reply = super().send(request, stream, *args, **options)
                if reply.status_code not in (408, 429) and reply.status_code < 500:
                    if not stream:
                        # `reply.content` reads 10 kB at a time, and waits for the GIL each time.
                        reply._content = b"".join(reply.iter_content(2**22))
                    return reply
                reply.close()
                cause, asked = f"HTTP {reply.status_code}", reply.headers.get("Retry-After", "")
                pause = max(pause, float(asked)) if asked.isdecimal() else pause
            except requests.RequestException as error:
                cause = type(error).__name__
            if attempt < ATTEMPTS:
                time.sleep(min(pause, download.LONGEST_PAUSE_SECONDS))
        raise DownloadError(
            f"Cannot reach {redact(request.url)}: {cause}. Check the address and the connection, "
            "then run this again."
        )


def patient(session: S) -> S:
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Patient())
    return session


def refusal(reply: requests.Response) -> DownloadError:
    return DownloadError(
        f"Cannot fetch {redact(reply.url)}: HTTP {reply.status_code}. Check the address and your "
        "access.",
        reply.status_code,
    )
