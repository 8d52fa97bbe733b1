"""The interface of a flood mapper: windows of radar in, logits out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gffzarr.labels.cleaning import CLASSES


@dataclass(frozen=True)
class Batch:
    """Linear VV and VH, [window, 2, 224, 224], with `pre` oldest first; never NaN, at times 0.

    `hand` and `dem` are metres, [window, 1, 224, 224], NaN where unknown.
    """

    post: np.ndarray
    pre: tuple[np.ndarray, ...] = ()
    hand: np.ndarray | None = None
    dem: np.ndarray | None = None


class Mapper:
    """A subclass gives `name` and `logits`. It runs on Dask workers, so it must pickle."""

    name = "custom"
    # The fewest pre-event scenes, and the layers, that it cannot do without.
    pre_scenes = 0
    needs: tuple[str, ...] = ()

    def logits(self, batch: Batch) -> np.ndarray:
        """[window, 3, 224, 224], for background, permanent water and flood."""
        raise NotImplementedError

    def loaded(self) -> "Mapper":
        """The mapper, ready to be sent to the workers."""
        return self

    @property
    def members(self) -> Sequence["Mapper"]:
        """The mappers whose logits are averaged. Each one's map is kept."""
        return (self,)

    @property
    def attributes(self) -> dict[str, Any]:
        """What the labels should record, as flat JSON."""
        return {}


class LocalMapper(Mapper):
    """A mapper that takes windows of any size, so each pixel is mapped once and nothing is blended.

    A subclass gives `classes`, and `halo`: the pixels of context that it needs on each side.
    """

    halo = 0

    def classes(self, batch: Batch) -> np.ndarray:
        """uint8 [window, y, x]. The batch's radar is 0 wherever it is missing."""
        raise NotImplementedError

    def logits(self, batch: Batch) -> np.ndarray:
        classes = self.classes(batch)
        return np.stack([classes == value for value in CLASSES], axis=1).astype(np.float32)


class Ensemble(Mapper):
    """The mean of its members' logits."""

    name = "ensemble"

    def __init__(self, *members: Mapper) -> None:
        self._members = members
        self.pre_scenes = max(member.pre_scenes for member in members)
        self.needs = tuple(sorted({need for member in members for need in member.needs}))

    def logits(self, batch: Batch) -> np.ndarray:
        return np.mean([member.logits(batch) for member in self.members], axis=0)

    def loaded(self) -> "Ensemble":
        return Ensemble(*(member.loaded() for member in self.members))

    @property
    def members(self) -> Sequence[Mapper]:
        return self._members

    @property
    def attributes(self) -> dict[str, Any]:
        return {key: value for member in self.members for key, value in member.attributes.items()}
