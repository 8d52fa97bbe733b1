"""Exact distances from small boxes to the nearest of many great-circle arcs.

Points are unit vectors along the first axis, so the antimeridian and the poles are not special.
Distances are chords, which order as arcs do and obey the triangle inequality.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

EARTH_RADIUS_KM = 6371.0088
# Boxes are split into groups until comparing each with every remaining arc takes this few pairs.
LEAF_PAIRS = 20_000


def unit_vectors(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(lon, dtype="float64"), np.radians(lat, dtype="float64")
    ring = np.cos(lat)
    return np.stack([ring * np.cos(lon), ring * np.sin(lon), np.sin(lat)])


@dataclass(frozen=True)
class Arcs:
    """Arc i joins `points[:, first[i]]` to the next point, and its chord is `length[i]`."""

    points: np.ndarray
    first: np.ndarray
    length: np.ndarray

    @classmethod
    def along(cls, lon: np.ndarray, lat: np.ndarray, first: np.ndarray) -> "Arcs":
        points = unit_vectors(lon, lat)
        return cls(points, first, _norm(np.diff(points))[first])

    def distance_km(self, boxes: np.ndarray) -> np.ndarray:
        """From each box (west, south, east, north) to the nearest arc; 0 if one touches it.

        A box's edges are taken as great circles: on a 2 km tile they stray by under a metre.
        """
        west, south, east, north = boxes.T
        corners = unit_vectors(
            np.stack([west, east, east, west]), np.stack([south, south, north, north])
        )
        centres = unit_vectors((west + east) / 2, (south + north) / 2)
        radii = _norm(corners - centres[:, None]).max(axis=0)
        groups = self._candidates(centres, radii, np.arange(len(boxes)), self.first, self.length)
        box, first = (np.concatenate(part) for part in zip(*groups, strict=True))
        start, end = self.points[:, first], self.points[:, first + 1]

        from_centre = _point_to_arc(centres[:, box], start, end)
        near = from_centre <= (_least(from_centre, box, len(boxes)) + radii)[box]
        box, start, end = box[near], start[:, near], end[:, near]
        chord = _least(_box_to_arc(corners[..., box], start, end), box, len(boxes))
        return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chord / 2, 1))

    def _candidates(
        self,
        centres: np.ndarray,
        radii: np.ndarray,
        boxes: np.ndarray,
        first: np.ndarray,
        length: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pairs of a box and an arc's first point, among which is each box's nearest arc.

        Halving the boxes and dropping the arcs too far from each half needs no index of the globe.
        """
        group = centres[:, boxes]
        if len(boxes) == 1 or len(boxes) * len(first) <= LEAF_PAIRS:
            box, arc = np.nonzero(self._within_reach(group, radii[boxes, None], first, length))
            yield boxes[box], first[arc]
            return
        order = np.argsort(group[np.ptp(group, axis=1).argmax()])
        middle = group[:, order[len(order) // 2], None]
        slack = 2 * _norm(group - middle).max() + radii[boxes].max()
        [near] = self._within_reach(middle, slack, first, length)
        first, length = first[near], length[near]
        for half in np.array_split(boxes[order], 2):
            yield from self._candidates(centres, radii, half, first, length)

    def _within_reach(
        self, places: np.ndarray, slack: np.ndarray, first: np.ndarray, length: np.ndarray
    ) -> np.ndarray:
        """[place, arc]: whether the arc may come within `slack` of being the place's nearest."""
        cosine = np.einsum("kp,ka->pa", places, self.points.take(first, axis=1))
        chord = np.sqrt(np.maximum(2 - 2 * cosine, 0))
        return chord - length <= chord.min(axis=1, keepdims=True) + slack


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _norm(a: np.ndarray) -> np.ndarray:
    return np.sqrt(_dot(a, a))


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.cross(a, b, axis=0)


def _least(values: np.ndarray, owner: np.ndarray, owners: int) -> np.ndarray:
    least = np.full(owners, np.inf)
    np.minimum.at(least, owner, values)
    return least


def _point_to_arc(point: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    pole = _cross(start, end - start)
    pole /= np.maximum(_norm(pole), np.finfo("float64").tiny)
    abreast = (_dot(point, _cross(pole, start)) > 0) & (_dot(point, _cross(end, pole)) > 0)
    sideways = 2 * np.sin(np.arcsin(np.minimum(np.abs(_dot(point, pole)), 1)) / 2)
    return np.where(abreast, sideways, np.minimum(_norm(point - start), _norm(point - end)))


def _box_to_arc(corners: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """`corners` is [3, 4, pair], anticlockwise. Two shapes that do not meet are nearest at a
    vertex of one, and are separated by the line through an edge of one."""
    start, end, following = start[:, None], end[:, None], np.roll(corners, -1, axis=1)
    inward = _cross(corners, following - corners)
    side = _dot(corners, _cross(start, end - start))
    apart = ((_dot(start, inward) <= 0) & (_dot(end, inward) <= 0)).any(axis=0)
    apart |= (side > 0).all(axis=0) | (side < 0).all(axis=0)
    gaps = (
        _point_to_arc(corners, start, end),
        _point_to_arc(start, corners, following),
        _point_to_arc(end, corners, following),
    )
    return np.where(apart, np.min(gaps, axis=(0, 1)), 0)
