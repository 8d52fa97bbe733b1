"""`requests` sessions that follow the network policy, for our requests and client libraries'."""

import logging
import threading
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from gffzarr.errors import DownloadError, redact
from gffzarr.io import retry
from gffzarr.io.web import check_not_busy

_thread = threading.local()


def _without_queries(record: logging.LogRecord) -> bool:
    """At DEBUG, urllib3 logs each address with its signature. Only our own requests are changed."""
    if getattr(_thread, "sending", False):
        record.msg, record.args = redact(record.getMessage()), ()
    return True


class _Retrying(HTTPAdapter):
    """urllib3's own retries stop at the headers, so they do not see a body cut short."""

    def send(self, request: Any, stream: bool = False, *args: Any, **options: Any) -> Any:
        options["timeout"] = retry.POLICY.connect, retry.POLICY.stall
        request.headers["User-Agent"] = retry.USER_AGENT
        send_once = super().send

        def attempt() -> requests.Response:
            reply = send_once(request, stream, *args, **options)
            try:
                check_not_busy(reply.status_code, reply.headers)
                if not stream:
                    # `reply.content` reads 10 kB at a time, and waits for the GIL each time.
                    reply._content = b"".join(reply.iter_content(2**22))
            except BaseException:
                reply.close()
                raise
            return reply

        _thread.sending = True
        try:
            return retry.Attempts(request.url).run(attempt, redact(request.url))
        finally:
            _thread.sending = False


def with_retries(session: Any = None) -> Any:
    """A new `requests.Session`, or the one given, that follows the policy and names gffzarr."""
    session = requests.Session() if session is None else session
    logging.getLogger("urllib3.connectionpool").addFilter(_without_queries)
    for scheme in ("http://", "https://"):
        session.mount(scheme, _Retrying())
    return session


def refusal(reply: requests.Response) -> DownloadError:
    """The error for a reply that no retry can mend."""
    return DownloadError(
        f"Cannot fetch {redact(reply.url)}: HTTP {reply.status_code}. Check the address and your "
        "access.",
        reply.status_code,
    )
