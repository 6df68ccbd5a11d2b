"""Longitude and latitude as metres."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from pcclass.clouds.cloud import Cloud

METRES_A_DEGREE = 111_320.0


def in_metres(blocks: Iterable[Cloud]) -> Iterator[Cloud]:
    """Blocks of (longitude, latitude, height) as (east, north, height), row for row.

    East and north are metres on a plane that touches the Earth amid the first block, which is
    true to 0.7% for anything the size of a town. The height stays as it is.
    """
    origin = None
    for block in blocks:
        points = block.points.astype(np.float64)
        if origin is None:
            # Files mark a missing position with NaN, or with a value such as -9999.
            placed = points[(np.abs(points) <= (360, 90, np.inf)).all(axis=1)]
            origin = _middle(placed) if len(placed) else None
        if origin is not None:
            points -= origin
            points[:, 0] -= 360 * np.round(points[:, 0] / 360)  # Across the date line.
            points *= (METRES_A_DEGREE * np.cos(np.radians(origin[1])), METRES_A_DEGREE, 1)
        yield replace(block, points=points)


def _middle(points: np.ndarray) -> np.ndarray:
    longitude, latitude, _ = np.median(points, axis=0)
    if np.ptp(points[:, 0]) > 180:  # The median of 179 and -179 is half a world away.
        longitude = np.sort(points[:, 0])[len(points) // 2]
    return np.array([longitude, latitude, 0])
