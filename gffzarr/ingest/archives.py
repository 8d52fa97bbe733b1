"""The release's zips: which ones a layer needs, what they hold, and copying files out."""

import hashlib
import re
import stat
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple
from zipfile import BadZipFile, ZipFile, ZipInfo

from gffzarr.errors import GffError, InputError, Refused, Unreachable, redact
from gffzarr.ingest.inventory import EXTRAS, in_extras
from gffzarr.io import Storage, read_chunks

# The layers that each zip serves.
LAYER_ZIPS = {
    "s1": ("s1",),
    "dem": ("dem", "dem_context"),
    "hand": ("hand",),
    "era5": ("era5", "era5_land"),
    "glofas": ("glofas",),
    "hydroatlas": ("hydroatlas",),
    "worldcover": ("worldcover",),
}
# One zip holds what every ROI needs, and one what is no part of the benchmark.
BASE = "base"


class ReleaseFile(NamedTuple):
    """A file where the user keeps it. With an empty key, the storage's URL is the file's."""

    storage: Storage
    key: str

    @property
    def path(self) -> str:
        return self.storage.path(self.key)

    @property
    def name(self) -> str:
        return PurePosixPath(self.key or str(self.storage)).name

    @property
    def holds_extras(self) -> bool:
        return holds_extras(self.key or self.name)


@dataclass(frozen=True)
class Member:
    """A file to be copied to scratch: `entry` of the zip at `source`, or else `source` itself.

    `version` changes with a zip's contents, so that a copy from an older zip is not reused.
    `crc` is the entry's checksum.
    """

    name: str
    source: ReleaseFile
    size: int | None
    entry: str | None = None
    version: str = "loose"
    crc: int | None = None

    @property
    def key(self) -> str:
        return f"{self.version}/{self.name}"


def words_of(zip_name: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", PurePosixPath(zip_name).stem.lower()))


def holds_extras(zip_path: str) -> bool:
    """True for extras.zip, extras_s1.zip or extras/vit.zip, but not for gff-with-extras.zip."""
    return in_extras(zip_path) or PurePosixPath(zip_path).name.lower().startswith(EXTRAS)


def is_needed(zip_name: str, layers: Collection[str]) -> bool:
    """False only for a zip whose name says that it holds other layers."""
    words = words_of(zip_name)
    served = {layer for word in words for layer in LAYER_ZIPS.get(word, ())}
    return not served or not words.isdisjoint((BASE, EXTRAS)) or not served.isdisjoint(layers)


def is_safe(name: str) -> bool:
    """Whether a path stays inside the folder it is joined to, on any system."""
    return not re.search(r"^/|^[A-Za-z]:|\\|[\x00-\x1f]|(^|/)\.\.(/|$)", name)


def is_litter(name: str) -> bool:
    """Hidden files, and what desktops leave in folders and zips."""
    parts = PurePosixPath(name).parts
    return any(part.startswith(".") or part in ("__MACOSX", "Thumbs.db") for part in parts)


def list_members(source: ReleaseFile) -> list[Member]:
    """The files of a zip in its own order, read from its directory alone."""
    with _open_zip(source) as archive:
        entries = archive.infolist()
    for entry in entries:
        if not is_safe(entry.orig_filename) or stat.S_ISLNK(entry.external_attr >> 16):
            raise InputError(
                f"{source.name} holds {entry.orig_filename!r}, a link or a path that could leave "
                "its folder; use the published zip, or remove that member."
            )
    contents = repr([(entry.filename, entry.CRC, entry.file_size) for entry in entries])
    version = hashlib.sha256(contents.encode()).hexdigest()[:12]

    def name_of(entry: ZipInfo) -> str:
        """What extras.zip holds is in extras/, however it was zipped."""
        moved = source.holds_extras and not in_extras(entry.filename)
        return str(PurePosixPath(EXTRAS if moved else "", entry.filename))

    return [
        Member(name_of(entry), source, entry.file_size, entry.filename, version, entry.CRC)
        for entry in entries
        if not entry.is_dir() and not is_litter(entry.filename)
    ]


def copy_members(members: Sequence[Member], folder: Storage) -> dict[str, InputError]:
    """Copy each whole or not at all; returns, by name, the errors of those that cannot be read.

    An outage or a refusal is no fault of one file, and is raised.
    """
    errors = {}
    with ExitStack() as stack:
        open_zip = cache(lambda source: stack.enter_context(_open_zip(source)))

        def read(member: Member) -> Generator[bytes, None, None]:
            source = member.source
            try:
                if member.entry is None:
                    yield from source.storage.stream(source.key)
                else:
                    with open_zip(source).open(member.entry) as file:
                        yield from read_chunks(file)
            except (Refused, Unreachable):
                raise
            except Exception as error:  # Each decompressor has errors of its own.
                place = f" from {source.name}" if member.entry else ""
                raise InputError(
                    f"Cannot read {member.name}{place} ({redact(error)}); if that happens again, "
                    f"download {source.name} anew, or unpack it with another tool."
                ) from None

        for member in members:
            try:
                with closing(read(member)) as chunks:
                    folder.write_stream(member.key, chunks)
            except InputError as error:
                errors[member.name] = error
    return errors


@contextmanager
def _open_zip(source: ReleaseFile) -> Iterator[ZipFile]:
    with ExitStack() as stack:
        try:
            archive = ZipFile(stack.enter_context(source.storage.open(source.key)))
        except (BadZipFile, NotImplementedError, OSError, ValueError) as error:
            # zipfile takes a failed read of its directory for damage.
            for cause in (error, error.__context__):
                if isinstance(cause, GffError):
                    raise cause from None
            raise InputError(
                f"{source.name} is damaged or incomplete, or cannot be opened ({redact(error)}); "
                "download it again."
            ) from None
        yield stack.enter_context(archive)
