"""Sentinel-1 RTC from a STAC API: Microsoft's Planetary Computer, unless another is named."""

import threading
import time
import warnings
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import shapely.geometry
from shapely.geometry.base import BaseGeometry

from gffzarr.errors import DownloadError, GffError, needing_extra, redact
from gffzarr.geo import near, search_boxes
from gffzarr.io import refusal, with_retries
from gffzarr.sources.radar.scenes import Acquisition
from gffzarr.store import parse_utc

URL = "https://planetarycomputer.microsoft.com/api/stac/v1"
COLLECTION = "sentinel-1-rtc"
_RENEW_SECONDS = 300

_tokens: dict[str, tuple[str, float]] = {}
_signing = threading.Lock()


def search(url: str, area: BaseGeometry, start: datetime, end: datetime) -> list[Acquisition]:
    with needing_extra():
        from pystac_client import ItemSearch
        from pystac_client.exceptions import APIError
        from pystac_client.stac_api_io import StacApiIO

    io = StacApiIO(max_retries=None)
    with with_retries(io.session), warnings.catch_warnings(action="ignore"):
        try:
            return [
                _scene(item, area)
                for bbox in search_boxes(area)
                for item in ItemSearch(
                    f"{url}/search",
                    stac_io=io,
                    collections=[COLLECTION],
                    bbox=bbox,
                    datetime=(start, end),
                    limit=100,
                ).items_as_dicts()
                if {"vv", "vh"} <= item["assets"].keys()
            ]
        except (APIError, KeyError, TypeError, ValueError) as error:
            if isinstance(error.__context__, GffError):
                # The client wraps whatever its session raises.
                raise error.__context__ from None
            status = getattr(error, "status_code", None)
            cause = f"HTTP {status}. Check the address." if status else redact(error)
            raise DownloadError(f"The search of {redact(url)} failed: {cause}") from None


def _scene(item: dict[str, Any], area: BaseGeometry) -> Acquisition:
    return Acquisition(
        item["id"],
        parse_utc(item["properties"]["datetime"]),
        item["properties"]["sat:orbit_state"].lower(),
        near(shapely.geometry.shape(item["geometry"]), area.centroid.x),
        {role: item["assets"][role]["href"] for role in ("vv", "vh")},
    )


@dataclass(frozen=True)
class Signer:
    """Each process gets its own token, so none travels to a cluster."""

    search_url: str

    def __call__(self, url: str, renew: bool) -> str:
        base = self.search_url.removesuffix("/stac/v1")
        if base == self.search_url:
            return url
        with _signing:
            if renew or base not in _tokens or _tokens[base][1] < time.time() + _RENEW_SECONDS:
                _tokens[base] = _new_token(f"{base}/sas/v1/token/{COLLECTION}")
            return f"{url}?{_tokens[base][0]}"


def _new_token(url: str) -> tuple[str, float]:
    with with_retries() as session:
        reply = session.get(url)
    if not reply.ok:
        raise refusal(reply)
    try:
        answer = reply.json()
        return answer["token"], parse_utc(answer["msft:expiry"]).replace(tzinfo=UTC).timestamp()
    except (KeyError, TypeError, ValueError):
        raise DownloadError(f"{redact(url)} did not answer with a token. Try later.") from None
