"""A folder or bucket prefix, through fsspec, with atomic and conditional writes."""

import os
import random
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import fsspec
from fsspec.implementations.local import LocalFileSystem

from gffzarr.errors import InputError, StoreError, one_line
from gffzarr.io.ranges import Range, fetch

LOCK = ".lock"
PARTIAL = ".partial"
_SWAP_ATTEMPTS = 30

Location = str | os.PathLike[str]


class Storage:
    """Keys are POSIX paths below `url`. Safe to pickle and to use after `fork`."""

    def __init__(self, url: Location, options: Mapping[str, Any] | None = None) -> None:
        self.url = os.fspath(url)
        if slip := re.match(r"(s3|gs|gcs|https?):/(?!/)", self.url):
            raise InputError(f"A URL starts with {slip[1]}://. A `Path` drops one of the slashes.")
        self.options = dict(options or {})
        # A forked child keeps its parent's filesystem alive: closing it would close shared sockets.
        self._by_process: dict[int, fsspec.AbstractFileSystem] = {}
        self.root = self._connect().rstrip("/")
        self.local = isinstance(self.fs, LocalFileSystem)
        self.url = self.root if self.local else self.url.rstrip("/")

    def _connect(self) -> str:
        options = {"use_listings_cache": False, **self.options} if "://" in self.url else {}
        try:
            self._by_process[os.getpid()], root = fsspec.url_to_fs(self.url, **options)
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(f"Cannot use {self}: {one_line(error)}") from error
        return root

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.url, self.options)

    def __str__(self) -> str:
        """The URL without any password or signature."""
        return re.sub(r"(?<=://)[^/@]*@|\?.*", "", self.url) if "://" in self.url else self.url

    def __repr__(self) -> str:
        return f"Storage({str(self)!r})"

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        if os.getpid() not in self._by_process:
            self._connect()
        return self._by_process[os.getpid()]

    @property
    def is_s3(self) -> bool:
        return "s3" in self.fs.protocol

    def path(self, key: str) -> str:
        return f"{self.root}/{key}" if key else self.root

    def child(self, key: str) -> "Storage":
        return Storage(f"{self.url}/{key}", self.options)

    def options_for(self, url: Location | None) -> dict[str, Any]:
        """These options, if they can serve another place too: a bucket's keys suit no web site."""
        ours, theirs = (str(u).partition("://")[0] for u in (self.url, url))
        return self.options if ours == theirs or (self.local and "http" not in theirs) else {}

    def read(self, key: str) -> bytes:
        """A whole object, with retries. Raises a `FileNotFoundError` if it is absent."""
        return bytes(fetch(self, [Range(key)])[0])

    def exists(self, key: str) -> bool:
        return self.fs.exists(self.path(key))

    def is_empty(self) -> bool:
        """Whether nothing is here, apart from a lock or what a killed write left."""
        try:
            names = [name.rstrip("/") for name in self.fs.ls(self.root, detail=False)]
        except FileNotFoundError:
            return True
        if names == [self.root]:
            return self.fs.isdir(self.root)
        return all(name == self.root or name.endswith((f"/{LOCK}", PARTIAL)) for name in names)

    def check_writable(self) -> None:
        if "http" in self.fs.protocol:
            raise InputError(f"{self} is a web site, which cannot be written. Use a disk or s3://.")

    def check_bucket(self) -> None:
        bucket = self.root.partition("/")[0]
        if self.is_s3 and not self.fs.exists(bucket):
            raise StoreError(f"There is no bucket {bucket}. Check its name, or create it first.")

    def write(self, key: str, data: bytes) -> None:
        """Readers see the old object or the new one, never part of either."""
        if not self.local:
            self.fs.pipe_file(self.path(key), data)
            return
        with self._replacing(key) as partial:
            partial.write_bytes(data)

    def write_file(self, key: str, source: Path) -> None:
        """`write`, from a local file of any size."""
        if not self.local:
            self.fs.put_file(str(source), self.path(key))
            return
        with self._replacing(key) as partial:
            shutil.copyfile(source, partial)

    @contextmanager
    def _replacing(self, key: str) -> Iterator[Path]:
        target = Path(self.path(key))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{uuid4().hex}{PARTIAL}")
        try:
            yield partial
            partial.replace(target)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise

    def write_many(self, objects: Mapping[str, bytes]) -> None:
        """In no particular order, and concurrently on object storage."""
        if self.local:
            for key, data in objects.items():
                self.write(key, data)
        elif objects:
            self.fs.pipe({self.path(key): data for key, data in objects.items()})

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                self.fs.rm_file(self.path(key))

    def delete_folder(self, key: str) -> None:
        if self.local:
            with suppress(FileNotFoundError):
                self.fs.rm(self.path(key), recursive=True)
        else:
            # A bucket's `rm` would read brackets in the path as a pattern, and delete its matches.
            self.delete(name.removeprefix(f"{self.root}/") for name in self.fs.find(self.path(key)))

    def update(self, key: str, change: Callable[[bytes | None], bytes]) -> bytes:
        """Replace an object with `change(old)`, losing no other writer's change.

        `change` gets None for an absent object, and is called again if another writer came first.
        That is a lock and rename on disk and a conditional PUT on S3; other protocols offer
        neither through fsspec, so they take one writer at a time.
        """
        if self.local:
            from filelock import FileLock

            os.makedirs(self.root, exist_ok=True)
            with FileLock(self.path(LOCK)):
                return self._swap(key, change, None)
        for attempt in range(_SWAP_ATTEMPTS):
            try:
                return self._swap(key, change, self._condition(key))
            except OSError as error:
                if not _lost_race(error):
                    raise
            time.sleep(random.uniform(0, 0.05 * (attempt + 1)))
        raise StoreError(f"{self}/{key} keeps being changed by another writer. Try again later.")

    def _condition(self, key: str) -> dict[str, str] | None:
        if not self.is_s3:
            return None
        try:
            return {"IfMatch": self.fs.info(self.path(key), refresh=True)["ETag"]}
        except FileNotFoundError:
            return {"IfNoneMatch": "*"}

    def _swap(
        self, key: str, change: Callable[[bytes | None], bytes], condition: dict[str, str] | None
    ) -> bytes:
        try:
            old = self.read(key)
        except FileNotFoundError:
            old = None
        new = change(old)
        if new != old and condition:
            self.fs.pipe_file(self.path(key), new, **condition)
        elif new != old:
            self.write(key, new)
        return new


def is_web(location: Location) -> bool:
    return str(location).startswith(("http:", "https:"))


def storage_at(location: Location, options: Mapping[str, Any] | None) -> Storage:
    """One set of options serves a whole command, but a bucket's keys go to no web site."""
    return Storage(location, None if is_web(location) else options)


def _lost_race(error: OSError) -> bool:
    code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return isinstance(error, FileExistsError) or code in (
        "PreconditionFailed",
        "ConditionalRequestConflict",
    )
