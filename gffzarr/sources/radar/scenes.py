"""Sentinel-1 scenes, the passes that they make up, and the choice of passes for an event."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import combinations

import shapely
from shapely.geometry.base import BaseGeometry

LOOK_BACK = timedelta(days=60)
# Passes that cover this much of what the best one does are as good, so the latest is taken.
NEARLY = 0.98
# The frames of a pass are 25 s apart, and the next satellite is at least half an orbit behind.
_SAME_PASS = timedelta(minutes=10)
# Footprints are rounded, so those of consecutive frames can leave a sliver between them.
_SLIVER_DEGREES = 0.005


@dataclass(frozen=True)
class Acquisition:
    """One VV+VH frame. `time` is naive UTC, and `files` holds unsigned URLs by role."""

    id: str
    time: datetime
    direction: str
    footprint: BaseGeometry
    files: Mapping[str, str] = field(default_factory=dict)
    checksum: str | None = None


@dataclass(frozen=True)
class Pass:
    """The consecutive frames of one overflight."""

    scenes: tuple[Acquisition, ...]

    @property
    def time(self) -> datetime:
        return self.scenes[0].time

    @property
    def direction(self) -> str:
        return self.scenes[0].direction

    @cached_property
    def footprint(self) -> BaseGeometry:
        frames = [scene.footprint for scene in self.scenes]
        grown = shapely.union_all(shapely.buffer(frames, _SLIVER_DEGREES, join_style="mitre"))
        return grown.buffer(-_SLIVER_DEGREES, join_style="mitre")

    def __str__(self) -> str:
        return f"{self.time:%Y-%m-%d %H:%M} UTC ({', '.join(scene.id for scene in self.scenes)})"


@dataclass(frozen=True)
class EventPasses:
    """Passes of one orbit direction, oldest first, and the part of the area that all cover."""

    before: tuple[Pass, ...]
    during: tuple[Pass, ...]
    footprint: BaseGeometry


def into_passes(scenes: Iterable[Acquisition]) -> list[Pass]:
    """Oldest first. Of a frame that was processed twice, the last id is kept."""
    frames = {scene.time: scene for scene in sorted(scenes, key=lambda s: (s.time, s.id))}
    groups: list[list[Acquisition]] = []
    for scene in frames.values():
        if not groups or scene.time - groups[-1][-1].time > _SAME_PASS:
            groups.append([])
        groups[-1].append(scene)
    return [Pass(tuple(group)) for group in groups]


def latest_before(
    passes: Sequence[Pass], area: BaseGeometry, moment: datetime, count: int = 1
) -> tuple[tuple[Pass, ...], BaseGeometry] | None:
    """The latest `count` passes that together see the most of an area, and the part they see."""
    earlier = [one for one in passes if one.time < moment and one.footprint.intersects(area)]
    options = [
        (group, shapely.intersection_all([area, *(one.footprint for one in group)]))
        for group in combinations(earlier, count)
    ]
    most = max((seen.area for _, seen in options), default=0)
    good = [option for option in options if option[1].area >= NEARLY * most > 0]
    return max(good, key=lambda option: [one.time for one in option[0][::-1]], default=None)


def choose_for_event(
    passes: Sequence[Pass], area: BaseGeometry, onset: datetime, since: datetime
) -> EventPasses | None:
    """Two passes before `onset`, and those from `since` on that share their footprint."""
    options = []
    for target in (one for one in passes if one.time >= since):
        alike = [one for one in passes if one.direction == target.direction]
        if found := latest_before(alike, area & target.footprint, onset, count=2):
            before, seen = found
            during = tuple(
                one
                for one in alike
                if one.time >= since and (one.footprint & seen).area >= NEARLY * seen.area
            )
            common = shapely.intersection_all([seen, *(one.footprint for one in during)])
            options.append(EventPasses(before, during, common))
    most = max((option.footprint.area for option in options), default=0)
    good = [option for option in options if option.footprint.area >= NEARLY * most]
    return max(good, key=lambda option: len(option.during), default=None)
