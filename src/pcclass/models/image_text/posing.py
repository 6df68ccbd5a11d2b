"""Which way is up for an object of any kind, and where a camera sees most of it."""

import numpy as np

from pcclass.clouds.frames import own_frames
from pcclass.clouds.rendering import camera
from pcclass.clouds.rotations import turn_to_y_up
from pcclass.models.scoring import log_softmax

UP_AXES = ("y", "z", "x", "-y", "-z", "-x")
_TURNS = np.stack([turn_to_y_up(axis) for axis in UP_AXES])
# Log-odds of how files are saved: mostly Y-up or Z-up, and often standing on the origin.
_AXIS_ODDS = np.array([3.0, 3.0, 0, 0, 0, 0])
_STANDING_ODDS = 2.0
_TILTED_ODDS = 1.0
_SAME_AXIS = np.cos(np.radians(12))
_CELLS = 8


def standing_features(clouds: np.ndarray) -> np.ndarray:
    """(B, n, 3) clouds to (B, 52) numbers that tell whether y is up. No quarter turn about y
    changes them."""
    low, extents = clouds.min(axis=1, keepdims=True), np.ptp(clouds, axis=1, keepdims=True)
    extents = extents / extents.max(axis=2, keepdims=True), extents
    boxed = (clouds - low) / (extents[1] + 0.02 * extents[1].max(axis=2, keepdims=True))
    boxed += (1 - boxed.max(axis=1, keepdims=True)) / 2
    x, y, z = boxed.transpose(2, 0, 1)

    # Each point is shared between its nearest cells, so that a flat face never flips a count.
    near = np.exp(-np.square(boxed[..., None] * (_CELLS - 1) - np.arange(_CELLS)).clip(max=30) * 2)
    near /= near.sum(axis=-1, keepdims=True)
    slabs = near[:, :, 1]
    columns = (near[:, :, 0, :, None] * near[:, :, 2, None]).reshape(*x.shape, -1)
    grid = np.sqrt(np.einsum("bny,bnc->byc", slabs, columns) / x.shape[1])
    grid = grid.reshape(-1, _CELLS, _CELLS, _CELLS)  # y, x, z

    def likeness(other: np.ndarray) -> np.ndarray:
        return np.log(1.005 - (grid * other).sum(axis=(1, 2, 3)))

    mirrors = [likeness(np.flip(grid, axis)) for axis in (1, 2, 3)]
    turns = [likeness(np.rot90(grid, axes=axes)) for axes in ((2, 3), (1, 2), (1, 3))]
    sizes = np.log(extents[0][:, 0] + 0.02)[:, [1, 0, 2]].T
    whole = [
        part
        for up, *sides in (mirrors, turns, sizes)
        for part in (up, np.minimum(*sides), np.maximum(*sides))
    ]
    whole += [y.mean(axis=1), (y < y.min(axis=1, keepdims=True) + 0.01).mean(axis=1) ** 0.5]
    whole += [(y > y.max(axis=1, keepdims=True) - 0.01).mean(axis=1) ** 0.5]

    mass = slabs.sum(axis=1) + 1e-3
    mean_x, mean_z, spread = (
        np.einsum("bn,bny->by", values, slabs) / mass
        for values in (x - 0.5, z - 0.5, np.hypot(x - 0.5, z - 0.5))
    )
    by_slab = [np.sqrt(mass / x.shape[1]), spread, np.hypot(mean_x, mean_z)]
    by_slab += [grid.mean(axis=(2, 3)) / np.sqrt(mass), grid[:, :, 3:5, 3:5].mean(axis=(2, 3))]
    return np.concatenate([np.stack(whole, axis=1), *by_slab], axis=1)


def up_turns(points: np.ndarray, weights: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Rotations (k, 3, 3) that may stand (n, 3) `points` on y, and their chances, best first.

    The candidates are the file's axes and, where they lie otherwise, the cloud's own.
    """
    turns, odds = _TURNS, _AXIS_ODDS.copy()
    heights = np.einsum("nd,kd->kn", points, turns[:2, :, 1])
    odds[:2] += _STANDING_ODDS * (np.abs(heights.min(axis=1)) < 0.01 * np.ptp(heights, axis=1))
    unit = points - points.mean(axis=0)
    unit /= np.linalg.norm(unit, axis=1).max()
    own = own_frames([unit.T])[0] @ _TURNS
    tilted = own[np.abs(own[:, :, 1]).max(axis=1) < _SAME_AXIS]
    turns = np.concatenate([turns, tilted])
    odds = np.concatenate([odds, np.full(len(tilted), _TILTED_ODDS)])
    hidden = standing_features(unit @ turns) @ weights["up.hidden"] + weights["up.bias"]
    chances = np.exp(log_softmax(odds + np.maximum(hidden, 0) @ weights["up.output"]))
    order = np.argsort(-chances, kind="stable")
    return turns[order], chances[order]


_ANGLES = [(azimuth, elevation) for azimuth in (30, 60) for elevation in (20, 35, 55)]
_CAMERAS = np.stack([camera(*angles) for angles in _ANGLES])
_DISLIKE = np.array([(a - 30) / 300 + {20: 0, 35: 0.3, 55: 0.65}[e] for a, e in _ANGLES])


def good_angles(upright: np.ndarray) -> tuple[float, float]:
    """The azimuth and elevation for (n, 3) upright points: a little from above and from one side,
    and more so only where that shows much more of a flat or long object."""
    seen = _CAMERAS[:, :2] @ np.cov(upright.T) @ _CAMERAS[:, :2].swapaxes(1, 2)
    areas = np.log(np.linalg.det(seen) + 1e-6 * np.trace(seen, axis1=1, axis2=2) ** 2) / 2
    return _ANGLES[np.argmax(areas - _DISLIKE)]


def further_angles(azimuth: float, elevation: float) -> list[tuple[float, float]]:
    """Where to look next after `good_angles`: from the other side, and then squarely."""
    is_low = elevation < 30
    return [
        (azimuth - 90, elevation + (10 if is_low else -15)),
        (-10 if azimuth < 45 else 100, 8 if is_low else 80),
    ]
