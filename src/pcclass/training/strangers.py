"""Generated objects of no class, from which a network learns to say "none of these"."""

from dataclasses import dataclass

import numpy as np

from pcclass.clouds.damage import random_rotations
from pcclass.clouds.rotations import CUBE_ROTATIONS

_MIRROR = np.array([-1.0, 1.0, 1.0])
_COUNTS = (512, 20_000)  # The fewest and the most; between them, two for each object.


@dataclass
class _Part:
    """A box, cylinder or ellipsoid along its third axis, which it may narrow along."""

    centre: np.ndarray  # (3,)
    axes: np.ndarray  # (3, 3), as rows
    half: np.ndarray  # (3,) half its size along each axis
    round_section: bool = True
    round_ends: bool = True
    taper: float = 0.0

    def mirrored(self) -> "_Part":
        shape = self.half, self.round_section, self.round_ends, self.taper
        return _Part(self.centre * _MIRROR, self.axes * _MIRROR, *shape)

    def surface(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, 3) points, about evenly spread: those of its box, pulled in to the surface."""
        local = rng.uniform(-1, 1, (count, 3))
        face = np.searchsorted(np.cumsum(1 / self.half), rng.random(count) * (1 / self.half).sum())
        local[np.arange(count), face] = rng.choice([-1.0, 1.0], count)
        local /= self._gauge(local)[:, None]
        local[:, :2] *= 1 - self.taper * local[:, 2:]
        return (local * self.half) @ self.axes + self.centre

    def contains(self, points: np.ndarray) -> np.ndarray:
        local = (points - self.centre) @ self.axes.T / self.half
        local[:, :2] /= np.maximum(1 - self.taper * local[:, 2:], 1e-3)
        return self._gauge(local) < 0.98

    def _gauge(self, local: np.ndarray) -> np.ndarray:
        """(n,) values that are 1 on the surface and less inside."""
        x, y, z = np.abs(local).T
        section = np.sqrt(x * x + y * y) if self.round_section else np.maximum(x, y)
        return np.sqrt(section * section + z * z) if self.round_ends else np.maximum(section, z)


def stranger_count(object_count: int) -> int:
    """How many strangers to make for a run."""
    return int(np.clip(2 * object_count, *_COUNTS))


def strangers(
    count: int, clouds: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(count, P, 3) clouds that belong to none of the classes of (n, P, 3) normalised `clouds`."""
    made = (_stranger(clouds, labels, rng) for _ in range(count))
    return np.stack([np.resize(cloud, clouds.shape[1:]) for cloud in made])


def _stranger(clouds: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count, kind = clouds.shape[1], rng.random()
    if kind < 0.25 and labels.min() < labels.max():
        return _joined(clouds, labels, rng)
    if kind < 0.55:
        return _surface(_assembly(rng), count, rng)
    parts = _limbed(rng) if kind < 0.85 else _blob(rng) if kind < 0.93 else _tube(rng)
    points = _surface(parts, count, rng)
    waves = np.sin(points @ rng.normal(0, 1.5, (3, 3)) + rng.uniform(0, 2 * np.pi, 3))
    return points + rng.uniform(0, 0.15) * waves


def _joined(clouds: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Halves of two objects of different classes, each turned, meeting at a plane."""
    first = rng.integers(len(labels))
    second = rng.choice(np.flatnonzero(labels != labels[first]))
    halves = []
    for row, side in ((first, 1), (second, -1)):
        cloud = clouds[row] @ rng.choice(CUBE_ROTATIONS) * rng.uniform(0.7, 1.3, 3)
        cloud[:, 0] -= np.median(cloud[:, 0])
        halves.append(cloud[np.argsort(side * cloud[:, 0])[: len(cloud) // 2]])
    return np.concatenate(halves)


def _assembly(rng: np.random.Generator) -> list[_Part]:
    """Blocks, plates and rods at right angles, each fixed to an earlier one."""
    parts: list[_Part] = []
    for index in range(rng.integers(3, 9)):
        half = np.exp(rng.uniform(np.log(0.04), 0, 3)) * (0.7 if index else 1.0)
        centre = np.zeros(3)
        if parts:
            base = parts[rng.integers(len(parts))]
            centre = base.surface(1, rng)[0] * (rng.random(3) < 0.75)
        round_section = rng.random() < 0.45
        if round_section and rng.random() < 0.6:
            half[1] = half[0]
        taper = rng.uniform(-0.9, 0.9) * (rng.random() < 0.3)
        axes = rng.choice(CUBE_ROTATIONS)
        parts.append(_Part(centre, axes, half, round_section, rng.random() < 0.2, taper))
    return _maybe_symmetric(parts, rng)


def _limbed(rng: np.random.Generator) -> list[_Part]:
    """A rounded body with jointed limbs."""
    body = _Part(np.zeros(3), np.eye(3), np.exp(rng.uniform(np.log(0.15), np.log(0.8), 3)))
    parts = [body]
    for _ in range(rng.integers(2, 6)):
        start = body.surface(1, rng)[0] * 0.8
        start[0] *= rng.random() < 0.7
        heading = start / body.half + rng.normal(0, 0.5, 3) * (start != 0)
        radius = np.exp(rng.uniform(np.log(0.025), np.log(0.2)))
        parts += _chain(
            start, heading, radius, int(rng.integers(1, 4)), rng.uniform(0.15, 0.5), rng
        )
    return _maybe_symmetric(parts, rng)


def _blob(rng: np.random.Generator) -> list[_Part]:
    turns = random_rotations(int(rng.integers(1, 7)), rng)
    return [_Part(rng.normal(0, 0.3, 3), axes, rng.uniform(0.15, 0.7, 3)) for axes in turns]


def _tube(rng: np.random.Generator) -> list[_Part]:
    radius = rng.uniform(0.02, 0.2)
    return _chain(np.zeros(3), rng.normal(size=3), radius, int(rng.integers(3, 10)), 0.4, rng)


def _chain(
    start: np.ndarray,
    heading: np.ndarray,
    radius: float,
    links: int,
    length: float,
    rng: np.random.Generator,
) -> list[_Part]:
    """Rods end to end, each bending the same way from the one before."""
    parts = []
    bend, narrowing, flattening = rng.normal(0, 0.4, 3), rng.uniform(0.65, 1), rng.uniform(0.3, 2)
    for _ in range(links):
        heading = heading / np.linalg.norm(heading)
        axes = np.linalg.svd(heading[None])[2][::-1]
        half = np.array([radius, radius * min(flattening, 1), 0.5 * length + 0.5 * radius])
        parts.append(_Part(start + 0.5 * length * heading, axes, half, round_ends=radius > 0.1))
        start = start + length * heading
        heading = heading + np.cross(bend, heading) + rng.normal(0, 0.2, 3)
        radius *= narrowing
    return parts


def _maybe_symmetric(parts: list[_Part], rng: np.random.Generator) -> list[_Part]:
    if rng.random() < 0.3:
        return parts
    return parts + [part.mirrored() for part in parts if abs(part.centre[0]) > 0.02]


def _surface(parts: list[_Part], count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` points on the outside of the parts' union."""
    areas = np.array([part.half @ np.roll(part.half, 1) for part in parts])
    shares = np.ceil(2 * count * areas / areas.sum()).astype(int)
    points = np.concatenate([p.surface(n, rng) for p, n in zip(parts, shares, strict=True)])
    buried = np.any([part.contains(points) for part in parts], axis=0)
    return rng.permutation(points[~buried])[:count]
