"""The JSON file that marks a folder as a run, predictions, labels or another result of ours."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from gffzarr.errors import StoreError
from gffzarr.io import Storage, claim
from gffzarr.store.manifest import FORMAT_VERSION, parse_versioned


@dataclass(frozen=True)
class RecordFile:
    """The JSON file that says what a folder of results is.

    `<kind>.json`, of format `gffzarr-<kind>`. It is the first thing written to its folder.
    """

    kind: str

    @property
    def key(self) -> str:
        return f"{self.kind}.json"

    def read(self, storage: Storage) -> dict[str, Any] | None:
        try:
            data = storage.read(self.key)
        except FileNotFoundError:
            return None
        return parse_versioned(data, f"gffzarr-{self.kind}", f"{storage}/{self.key}")

    def read_before_writing(self, storage: Storage) -> dict[str, Any] | None:
        """The record, or None for an empty place. A place that holds anything else is refused."""
        storage.check_writable()
        if storage.is_empty():
            return None
        if not storage.exists(self.key):
            raise StoreError(
                f"{storage} is not empty and has no {self.key}, so nothing was written. "
                "Choose a new or empty place."
            )
        return self.read(storage)

    @contextmanager
    def claim(self, storage: Storage) -> Iterator[tuple[Storage, dict[str, Any] | None]]:
        """Be a place's only writer. Yields the storage to write through, and the record there."""
        self.read_before_writing(storage)
        with claim(storage) as claimed:
            yield claimed, self.read(claimed)

    def write(self, storage: Storage, fields: Mapping[str, Any]) -> None:
        document = {**fields, "format": f"gffzarr-{self.kind}", "version": FORMAT_VERSION}
        text = json.dumps(document, indent=1, sort_keys=True, allow_nan=False)
        storage.write(self.key, text.encode())
