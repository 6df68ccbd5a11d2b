"""Removing position, scale, point order and repeats from clouds."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcclass.clouds.frames import own_frames
from pcclass.errors import ReadError, UsageError
from pcclass.runtime import threads

Clouds = np.ndarray | Sequence[np.ndarray]
POSES = ("upright", "as-saved", "any")
# Points on a lattice never tie along this direction.
_SORT_DIRECTION = np.array([1.0, np.pi / 4, np.e / 5])
_CLOUDS_A_TASK = 16


@dataclass(frozen=True)
class Preprocessing:
    """What a model expects of its input.

    `pose` is "upright" (standing on the y axis), "as-saved" (however the training files lay) or
    "any" (each cloud is turned to its own frame).
    """

    points: int = 1024
    pose: str = "upright"

    def __post_init__(self) -> None:
        if self.pose not in POSES:
            raise UsageError(f"the pose must be one of {', '.join(POSES)}, not {self.pose!r}")


class Batch(NamedTuple):
    """Clouds centred on their mean and scaled into the unit sphere."""

    points: np.ndarray  # (B, P, 3) float32
    radii: np.ndarray  # (B,) what each cloud was divided by, in its file's units


def prepare(clouds: Clouds, preprocessing: Preprocessing) -> Batch:
    """Normalise (B, N, 3) clouds, or a list of (n, 3), into `preprocessing.points` points each."""
    if preprocessing.pose == "any":
        return prepare_in_own_frame(clouds, preprocessing.points)[0]
    points = np.empty((len(clouds), preprocessing.points, 3), np.float32)
    radii = np.empty(len(clouds))
    for index, cloud in enumerate(clouds):
        unit, radii[index] = _normalise(cloud)
        points[index] = _resize(unit, preprocessing.points)
    return Batch(points, radii)


def prepare_in_own_frame(clouds: Clouds, count: int) -> tuple[Batch, np.ndarray]:
    """Normalise and turn each cloud. Also gives the (B, 3, 3) frames: turned = cloud @ frame."""
    points = np.empty((len(clouds), count, 3), np.float32)
    radii = np.empty(len(clouds))
    frames = np.empty((len(clouds), 3, 3))

    def turn(task: int) -> None:
        rows = range(len(clouds))[task * _CLOUDS_A_TASK : (task + 1) * _CLOUDS_A_TASK]
        units, radii[rows] = zip(*(_normalise(clouds[row]) for row in rows), strict=True)
        frames[rows] = own_frames(units)
        for row, unit in zip(rows, units, strict=True):
            points[row] = _resize(_distinct_in_order(frames[row].T @ unit), count)

    threads.for_each(turn, -(-len(clouds) // _CLOUDS_A_TASK))
    return Batch(points, radii), frames


def _normalise(cloud: np.ndarray) -> tuple[np.ndarray, float]:
    """(n, 3) to its (3, m) distinct points in the unit sphere, and its radius."""
    cloud = np.asarray(cloud)
    if cloud.shape[1:] != (3,) or not len(cloud):
        raise UsageError(f"expected clouds of shape (B, N, 3), but one cloud is {cloud.shape}")
    # Coordinates first: numpy reduces long rows many times faster than short ones.
    columns = np.array(cloud.T, np.float64, order="C")
    columns -= columns.min(axis=1, keepdims=True)
    extent = columns.max()
    if not 0 < extent < np.inf:
        raise ReadError("a cloud's points are all at one place, or are not finite")
    columns = _distinct_in_order(columns / extent)
    columns -= columns.mean(axis=1, keepdims=True)
    radius = np.sqrt(np.square(columns).sum(axis=0).max())
    return columns / radius, float(radius * extent)


def _distinct_in_order(columns: np.ndarray) -> np.ndarray:
    """The distinct points of (3, n), in an order that depends on the set alone."""
    keys = (columns * _SORT_DIRECTION[:, None]).sum(axis=0)
    order = keys.argsort()
    first = np.ones(len(order), bool)
    first[1:] = np.diff(keys[order]) > 0
    return columns.take(order[first], axis=1)


def _resize(columns: np.ndarray, count: int) -> np.ndarray:
    """(3, n) to (count, 3), shuffled so that any prefix covers the object; repeats fill it up."""
    return columns.take(_shuffle(columns.shape[1], count), axis=1).T


@functools.lru_cache(maxsize=256)
def _shuffle(length: int, count: int) -> np.ndarray:
    # The legacy generator's stream is frozen, so stored banks stay valid across numpy releases.
    return np.resize(np.random.RandomState(0).permutation(length), count)
