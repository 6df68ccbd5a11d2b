"""A cloud's own frame: three axes that turn with the object.

Made things have faces and edges at right angles, so the frame is the one that best lines up with
the local normals, the edge directions and the principal axes. Its axes are then ordered by extent
and signed by skew.
"""

from collections.abc import Sequence

import numpy as np

_PROBES = 160
# Products this small stay on the calling thread. BLAS would share out larger ones, which competes
# with our own threads and makes the rounding depend on its thread count.
_PROBES_A_PRODUCT = 16
_MOST_POINTS = 1024
_PATCH_WIDTH = 0.075  # of a probe's Gaussian window at 1,024 points, as a share of the radius
_EDGE_WEIGHT = 1.5
_PRINCIPAL_WEIGHT = 0.04
_SEARCH_STEPS = 4
_POLISH_STEPS = 8


def _starts() -> np.ndarray:
    """(4, 3, 3): no turn, and an eighth of a turn about each axis."""
    half = np.sqrt(0.5)
    about_x = np.array([[1, 0, 0], [0, half, -half], [0, half, half]])
    return np.stack([np.eye(3), *(np.roll(about_x, axis, (0, 1)) for axis in range(3))])


def own_frames(clouds: Sequence[np.ndarray]) -> np.ndarray:
    """(B, 3, 3) rotations, axes as columns, for clouds of (3, n) centred in the unit sphere."""
    spread, principal = np.linalg.eigh(np.stack([c @ c.T / c.shape[1] for c in clouds]))
    principal *= np.sign(np.linalg.det(principal))[:, None, None]
    local_spread, local_axes = np.linalg.eigh(np.stack([_patch_covariances(c) for c in clouds]))
    flatness, _, straightness = np.moveaxis(_distinctness(local_spread), -1, 0)
    directions = np.concatenate(
        [local_axes[..., 0], local_axes[..., 2], principal.swapaxes(1, 2)], 1
    )
    weights = np.concatenate(
        [
            flatness**2,
            _EDGE_WEIGHT * straightness**2,
            _PRINCIPAL_WEIGHT * _PROBES * _distinctness(spread),
        ],
        axis=1,
    )

    candidates = principal[:, None] @ _starts()
    candidates, fit = _align(candidates, directions[:, None], weights[:, None], _SEARCH_STEPS)
    frames = candidates[np.arange(len(clouds)), fit.argmax(axis=1)]
    frames, _ = _align(frames, directions, weights, _POLISH_STEPS)
    return np.stack(
        [frame @ settle_axes(frame.T @ c) for frame, c in zip(frames, clouds, strict=True)]
    )


def extent_and_skew(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The deviation (..., 3) and the skew (..., 3) along each axis of centred (..., n, 3)."""
    squares = points * points
    variance = squares.mean(axis=-2)
    return np.sqrt(variance), (squares * points).mean(axis=-2) / (variance + 1e-3) ** 1.5


def settle_axes(cloud: np.ndarray) -> np.ndarray:
    """The (3, 3) cube rotation that orders a centred (3, n) cloud's axes by extent and skew."""
    extent, skew = extent_and_skew(cloud.T)
    turn = np.diag(np.where(skew < 0, -1.0, 1.0))[:, np.argsort(-extent)]
    # A rotation, never a reflection: left and right parts stay apart. The weakest skew gives way.
    turn[np.abs(skew).argmin()] *= np.sign(np.linalg.det(turn))
    return turn


def _patch_covariances(cloud: np.ndarray) -> np.ndarray:
    """(3, n) to the (_PROBES, 3, 3) covariances of soft patches spread over the cloud."""
    # Distance from the centre is an order that no rotation changes.
    order = np.square(cloud).sum(axis=0).round(9).argsort(kind="stable")
    count = min(len(order), _MOST_POINTS)
    points = cloud.take(order[np.arange(count) * len(order) // count], axis=1).astype(np.float32)
    chosen = (2 * np.arange(_PROBES) + 1) * count // (2 * _PROBES)
    probes = points.T[chosen.reshape(-1, _PROBES_A_PRODUCT)]

    products = (points[:, None] * points).reshape(9, count)
    squared_distances = (-2 * probes) @ points
    squared_distances += products[::4].sum(axis=0)
    squared_distances += np.square(probes).sum(axis=-1, keepdims=True)
    width = _PATCH_WIDTH * (_MOST_POINTS / count) ** 0.35
    squared_distances *= np.float32(-0.5 / width**2)
    # The floor keeps exp clear of denormal numbers, which are slow.
    window = np.exp(
        np.maximum(squared_distances, -40, out=squared_distances), out=squared_distances
    )

    sums = window @ np.concatenate([np.ones((1, count), np.float32), points, products]).T
    sums = sums.reshape(_PROBES, -1)
    moments = sums[:, 1:].astype(np.float64) / sums[:, :1]
    means = moments[:, :3]
    return moments[:, 3:].reshape(-1, 3, 3) - means[:, :, None] * means[:, None]


def _distinctness(spread: np.ndarray) -> np.ndarray:
    """(..., 3) rising eigenvalues to how well each one's axis is defined, from 0 to 1."""
    gaps = np.diff(spread, axis=-1) / (np.abs(spread[..., 2:]) + 1e-4)
    return np.stack([gaps[..., 0], np.zeros_like(gaps[..., 0]), gaps[..., 1]], axis=-1)


def _align(
    frames: np.ndarray, directions: np.ndarray, weights: np.ndarray, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """Turn (..., 3, 3) frames to raise the summed 8th powers of their cosines with (..., n, 3).

    The sum is convex, so the rotation nearest to its gradient never lowers it.
    Also gives the (...,) sums.
    """
    for _ in range(steps):
        cosines = frames.swapaxes(-1, -2) @ directions.swapaxes(-1, -2)
        cubes = cosines * cosines * cosines
        gradient = ((cubes * cubes * cosines * weights[..., None, :]) @ directions).swapaxes(-1, -2)
        left, strength, right = np.linalg.svd(gradient + 1e-6 * frames)
        frames = left @ right
    return frames, strength.sum(axis=-1)
