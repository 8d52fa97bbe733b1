"""The release's zips in a Zenodo record."""

import os
import re
from collections.abc import Collection
from urllib.parse import quote

from gffzarr.errors import DownloadError, InputError
from gffzarr.ingest.archives import BASE, holds_extras, is_needed, is_safe, words_of
from gffzarr.io import Download, Storage, read_json

SITE_VARIABLE = "GFFZARR_ZENODO_URL"


def record_of(release: str) -> str | None:
    """The record's number, if `release` is `zenodo:N` or the address of a record's page."""
    if match := re.fullmatch(r"(?:zenodo:|https://zenodo\.org/records?/)([0-9]+)/?", release):
        return match[1]
    if release.startswith("zenodo:"):
        raise InputError(f"{release} is not a Zenodo record; the release is zenodo:14184289.")
    return None


def plan_downloads(
    record: str, layers: Collection[str], extras: bool, folder: Storage
) -> list[Download]:
    """The zips that the layers need, with the sizes and checksums that Zenodo lists."""
    site = (os.environ.get(SITE_VARIABLE) or "https://zenodo.org").rstrip("/").removesuffix("/api")
    try:
        reply = read_json(f"{site}/api/records/{record}")
        files = {file["key"]: (int(file["size"]), file["checksum"]) for file in reply["files"]}
    except DownloadError as error:
        if error.status not in (404, 410):
            raise
        raise InputError(f"Zenodo has no record {record}; check the number.") from None
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"Zenodo's list of the files in record {record} is not understood; "
            "download the zips into a folder and ingest that."
        ) from None

    zips = sorted(key for key in files if key.lower().endswith(".zip") and is_safe(key))
    # Without this, a mistyped number would download someone else's data before failing.
    if not any(BASE in words_of(key) for key in zips):
        raise InputError(f"Zenodo record {record} has no base.zip, so it is not a GFF release.")
    return [
        Download(
            f"{site}/records/{record}/files/{quote(key)}?download=1",
            folder,
            key,
            size=files[key][0],
            checksum=files[key][1],
        )
        for key in zips
        if is_needed(key, layers) and (extras or not holds_extras(key))
    ]
