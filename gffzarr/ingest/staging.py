"""The release's files wherever they are kept, made readable by workers a few at a time."""

import hashlib
import logging
import platform
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import count
from operator import call
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from gffzarr.errors import GffError, InputError, MissingObject, StoreError, redact
from gffzarr.ingest import listing, zenodo
from gffzarr.ingest.archives import Member, ReleaseFile, copy_members, is_needed, list_members
from gffzarr.ingest.inventory import EXTRAS, META, in_extras
from gffzarr.io import (
    PARTIAL,
    Download,
    Storage,
    cache_folder,
    check_space,
    download_all,
    options_of,
    run_tasks,
)

# A task opens its zip once, and copies up to this much out of it.
TASK_BYTES = 128 * 2**20
TASK_FILES = 32
UPLOADS_AT_ONCE = 8

log = logging.getLogger(__name__)


class ReleaseFiles:
    """The files of a release, whether loose or in zips.

    `names` holds every file of the release, as a relative POSIX path.
    """

    def __init__(
        self, files: Mapping[str, ReleaseFile | Member], scratch: Storage, remote_workers: bool
    ) -> None:
        self.names = sorted(files)
        self._files, self._remote_workers = files, remote_workers
        self._scratch = scratch
        self._stamps: dict[str, str] = {}

    @cached_property
    def _copies(self) -> Storage:
        """The first folder for unpacked files that no other ingest is using.

        Its lock lasts as long as this object or its process, so a killed run's folder is reused.
        A bucket has no locks, so there each machine's cache has folders of its own.
        """
        local = self._scratch.local
        locks = Path(self._scratch.root) if local else cache_folder()
        owner = "" if local else f"-{_digest(f'{platform.node()} {locks} {self._scratch}')}"
        with _using(self._scratch):
            locks.mkdir(parents=True, exist_ok=True)
            for number in count(1):
                name = f"unpacked{owner}-{number}"
                self._lock = FileLock(locks / f".{name}.lock", thread_local=False)
                with suppress(Timeout):
                    self._lock.acquire(blocking=False)
                    return self._scratch.child(name)
        raise AssertionError

    def stamps(self, names: Collection[str]) -> dict[str, str]:
        """For each file, a text that changes whenever its contents do."""
        new = [name for name in names if name not in self._stamps]
        with ThreadPoolExecutor(listing.PROBES_AT_ONCE) as pool:
            self._stamps.update(
                zip(new, pool.map(_stamp, [self._files[name] for name in new]), strict=True)
            )
        return {name: self._stamps[name] for name in names}

    def stage(self, names: Iterable[str]) -> dict[str, tuple[Storage, str] | GffError]:
        """Where any worker can read each file at random, or why that one file cannot be had.

        Trouble with scratch itself, such as a full disk, is raised.
        """
        files = {name: self._files[name] for name in names}
        errors = self._copy([file for file in files.values() if isinstance(file, Member)])
        return {
            name: errors.get(name)
            or (self._copies if isinstance(file, Member) else file.storage, file.key)
            for name, file in files.items()
        }

    def discard(self, names: Iterable[str]) -> None:
        """Delete the copies that `stage` made. Zips and files used in place are never touched."""
        files = (self._files[name] for name in names)
        if keys := [file.key for file in files if isinstance(file, Member)]:
            with _using(self._copies):
                self._copies.delete(keys)

    def _copy(self, members: Sequence[Member]) -> dict[str, InputError]:
        if not members:
            return {}
        with _using(self._copies):
            present = {key: info.size for key, info in self._copies.find().items()}
            # A loose file has no checksum to show that an earlier copy is still current.
            members = [m for m in members if m.entry is None or present.get(m.key) != m.size]
            self._copies.delete(key for key in present if key.endswith(PARTIAL))
            needed = sum(member.size or 0 for member in members)
            check_space(self._copies, needed, f"unpacking {len(members)} files")

            tasks = [partial(copy_members, batch, self._copies) for batch in _batches(members)]
            if self._remote_workers and any(member.source.storage.local for member in members):
                with ThreadPoolExecutor(UPLOADS_AT_ONCE) as pool:
                    results = list(pool.map(call, tasks))
            else:
                results = run_tasks(tasks)
        return {name: error for errors in results for name, error in errors.items()}


def _stamp(file: ReleaseFile | Member) -> str:
    if isinstance(file, Member) and file.entry is not None:
        return f"{file.size} crc {file.crc}"
    source = file.source if isinstance(file, Member) else file
    # A file that is absent fails its ROI when it is read.
    with suppress(MissingObject):
        if (info := source.storage.stat(source.key)).version:
            return f"{info.size} {info.version}"
    # Nothing shows that this file is unchanged, so its stamp is never the same twice.
    return uuid4().hex


def is_remote(release: str) -> bool:
    return "://" in release or zenodo.record_of(release) is not None


def open_release(
    release: str,
    *,
    layers: Collection[str],
    extras: bool = False,
    scratch: str | None = None,
    release_options: Mapping[str, Any] | None = None,
    scratch_options: Mapping[str, Any] | None = None,
    remote_workers: bool = False,
    progress: bool = False,
) -> ReleaseFiles:
    """List a folder or URL of files and zips, a single zip, or `zenodo:N`, unpacking nothing.

    `layers` decides which zips are downloaded, where any must be. Without `extras`, extras.zip is
    not touched. `remote_workers` says that the active cluster runs on other machines.
    """
    if not release:
        raise InputError("The release is not named; give a folder, a URL or zenodo:14184289.")
    record = zenodo.record_of(release)
    root = None if record else Storage(release, release_options)
    label = f"zenodo:{record}" if record else str(root)
    name = f"zenodo-{record}" if record else _digest(label)
    parent = Storage(scratch, scratch_options) if scratch else Storage(cache_folder())
    folder = parent.child(listing.SCRATCH_PREFIX + name)
    kept = folder.child("zips")

    def require_shared_scratch() -> None:
        if remote_workers and not scratch:
            raise InputError(
                f"{label} must be unpacked where the cluster's workers can read it, and they do "
                "not share this machine's cache; add `scratch='s3://BUCKET/FOLDER'`."
            )

    loose: dict[str, ReleaseFile | Member] = {}
    if root is None:
        require_shared_scratch()
        with _using(folder):
            zips = _download(zenodo.plan_downloads(str(record), layers, extras, kept), progress)
    else:
        if listing.is_zip(label) and not root.exists(""):
            raise InputError(f"{label} does not exist; check the path.")
        sizes = {"": None} if listing.is_zip(label) else listing.list_files(root)
        sources = [ReleaseFile(root, key) for key in sizes]
        zips = [source for source in sources if listing.is_zip(source.name)]
        zips = [source for source in zips if extras or not source.holds_extras]
        probe = zips or [source for source in sources if source.key.endswith(META)]
        seekable = not (probe and root.web) or root.stat(probe[0].key).seekable
        # A user who names a bucket for remote workers means that they cannot see this disk.
        in_place = seekable and not (remote_workers and root.local and not folder.local)
        for source in sources:
            if not listing.is_zip(source.name):
                copy = Member(source.key, source, sizes[source.key])
                loose[source.key] = source if in_place else copy
        if not seekable:
            require_shared_scratch()
            downloads = [_plan_download(z, kept) for z in zips if is_needed(z.name, layers)]
            with _using(folder):
                zips = _download(downloads, progress)

    files = _merge(loose, _members(zips, layers))
    if not any(name.endswith(META) for name in files):
        raise InputError(
            f"{label} is not a GFF release: no *-meta.json file was found there. Name the folder "
            "that holds rois/ or base.zip. extras.zip is read only with `extras=True`."
        )
    if any(isinstance(file, Member) for file in files.values()):
        require_shared_scratch()
    return ReleaseFiles(files, folder, remote_workers)


@contextmanager
def _using(scratch: Storage) -> Iterator[None]:
    """Explain a disk's own errors, such as a full disk."""
    try:
        yield
    except GffError:
        raise
    except OSError as error:
        raise StoreError(
            f"Cannot use the scratch folder {scratch} ({redact(error)}); "
            "check it, or choose another with `scratch=`."
        ) from error


def _plan_download(source: ReleaseFile, folder: Storage) -> Download:
    """Plan to download a whole zip, for a web server that cannot send part of one."""
    info = source.storage.stat(source.key)
    # The key changes with the file, as far as the server tells.
    stamp = repr([source.key, info.size, info.version])
    key = f"{_digest(stamp)}/{source.name}"
    headers = options_of("https", source.storage.options).get("headers")
    return Download(source.path, folder, key, size=info.size, headers=headers)


def _download(downloads: Sequence[Download], progress: bool) -> list[ReleaseFile]:
    download_all(downloads, progress)
    return [ReleaseFile(download.storage, download.key) for download in downloads]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _members(zips: Sequence[ReleaseFile], layers: Collection[str]) -> Iterator[Member]:
    for source in sorted(zips, key=lambda source: source.name):
        try:
            yield from list_members(source)
        except (InputError, MissingObject, StoreError) as error:
            if is_needed(source.name, layers) or len(zips) == 1:
                raise
            log.warning("%s It is left out, since no chosen layer needs it.", error)


def _merge(
    loose: Mapping[str, ReleaseFile | Member], members: Iterable[Member]
) -> dict[str, ReleaseFile | Member]:
    """A file that the user has unpacked hides its original, whatever folders wrap either."""
    files = dict(loose)

    def unwrapped(name: str) -> tuple[str, ...]:
        parts = PurePosixPath(name).parts
        return parts[parts.index(EXTRAS) :] if in_extras(name) else parts[-2:]

    unpacked = set(map(unwrapped, loose))
    for member in members:
        if unwrapped(member.name) not in unpacked:
            files.setdefault(member.name, member)
    return files


def _batches(members: Iterable[Member]) -> Iterator[list[Member]]:
    batch: list[Member] = []
    for member in sorted(members, key=lambda member: member.version):
        if batch and (
            member.version != batch[0].version
            or len(batch) == TASK_FILES
            or sum(other.size or 0 for other in (*batch, member)) > TASK_BYTES
        ):
            yield batch
            batch = []
        batch.append(member)
    if batch:
        yield batch
