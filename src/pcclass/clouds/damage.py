"""Random rotations and scan-like corruptions of whole batches, for training and for testing.

Every function keeps the shape (B, N, 3): points that are lost give way to repeats of the rest.
"""

from typing import Literal, get_args

import numpy as np

from pcclass.clouds.rotations import turn_to_y_up
from pcclass.errors import UsageError

Rotation = Literal["none", "up", "so3", "z-up"]

# Noise: the standard deviation as a share of the cloud's radius. Otherwise: the share of the
# points that is lost or replaced. A single view takes no amount: the shape decides what is hidden.
DEFAULT_AMOUNTS: dict[str, float | None] = {
    "noise": 0.01,
    "dropout": 0.75,
    "occlusion": 0.25,
    "single-view": None,
    "outliers": 0.02,
}

_POINTS_PER_PIXEL = 8  # Fewer would leave holes in the front, through which the back shows.
_SURFACE_DEPTH_IN_PIXELS = 1.0


def rotate(clouds: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Turn clouds (B, N, 3) about the origin.

    "up" is a random turn about y, "so3" a uniformly random rotation, and "z-up" the fixed turn
    that takes y to z.
    """
    check_rotation(kind)
    if kind == "none":
        return clouds
    if kind == "up":
        matrices = _turns_about_y(rng.uniform(0, 2 * np.pi, len(clouds)))
    elif kind == "so3":
        matrices = random_rotations(len(clouds), rng)
    else:
        matrices = turn_to_y_up("z").T
    return clouds @ matrices.astype(clouds.dtype)


def check_rotation(kind: str) -> None:
    """Raise UsageError unless `rotate` takes this kind."""
    if kind not in get_args(Rotation):
        raise UsageError(f"unknown rotation {kind!r}: choose {', '.join(get_args(Rotation))}")


def random_rotations(count: int, rng: np.random.Generator) -> np.ndarray:
    """Return (count, 3, 3) rotation matrices, uniform over all rotations."""
    first = _directions(count, rng)
    second = np.cross(first, _directions(count, rng))
    second /= np.linalg.norm(second, axis=1, keepdims=True)
    return np.stack([first, second, np.cross(first, second)], axis=1)


def corrupt(
    clouds: np.ndarray,
    kind: str,
    rng: np.random.Generator,
    amount: float | np.ndarray | None = None,
) -> np.ndarray:
    """Return a corrupted copy of clouds (B, N, 3). `amount` is a number or (B,), one a cloud."""
    check_corruption(kind, amount)
    if kind == "single-view":
        return _single_view(clouds, rng)
    amounts = np.asarray(DEFAULT_AMOUNTS[kind] if amount is None else amount)
    apply = {"noise": _noise, "dropout": _dropout, "occlusion": _occlusion, "outliers": _outliers}
    return apply[kind](clouds, np.broadcast_to(amounts, len(clouds)), rng)


def check_corruption(kind: str, amount: float | np.ndarray | None) -> None:
    """Raise UsageError unless `corrupt` takes this kind and amount."""
    if kind not in DEFAULT_AMOUNTS:
        raise UsageError(f"unknown corruption {kind!r}: choose {', '.join(DEFAULT_AMOUNTS)}")
    if amount is None:
        return
    if DEFAULT_AMOUNTS[kind] is None:
        raise UsageError(f"{kind} takes no amount")
    if not np.all((np.asarray(amount) >= 0) & (np.asarray(amount) < 1)):
        raise UsageError(f"the amount of {kind} is a share, from 0 to below 1, not {amount}")


def _noise(clouds: np.ndarray, amounts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    _, radii = _bounding_spheres(clouds)
    deviations = (amounts * radii).astype(clouds.dtype)[:, None, None]
    return clouds + deviations * rng.standard_normal(clouds.shape, dtype=np.float32)


def _dropout(clouds: np.ndarray, amounts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _lose_highest(clouds, rng.random(clouds.shape[:2], dtype=np.float32), amounts)


def _occlusion(clouds: np.ndarray, amounts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    normals = _directions(len(clouds), rng).astype(clouds.dtype)
    return _lose_highest(clouds, (clouds @ normals[:, :, None])[..., 0], amounts)


def _outliers(clouds: np.ndarray, amounts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move a share of the points to anywhere in the cube around the bounding sphere."""
    centres, radii = _bounding_spheres(clouds)
    count = clouds.shape[1]
    moved = np.arange(count) < np.rint(amounts * count)[:, None]
    rows, columns = np.nonzero(rng.permuted(moved, axis=1))
    strays = centres[rows] + radii[rows, None] * rng.uniform(-1, 1, (len(rows), 3))
    corrupted = np.array(clouds)
    corrupted[rows, columns] = strays
    return corrupted


def _single_view(clouds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep what a distant camera sees, by a coarse depth buffer over each cloud's outline."""
    batch, count, _ = clouds.shape
    view = random_rotations(batch, rng).astype(clouds.dtype) @ clouds.transpose(0, 2, 1)
    view -= view.min(axis=2, keepdims=True)
    width, height = view[:, :2].max(axis=2).T
    pixel_count = max(1, count // _POINTS_PER_PIXEL)
    # The second term keeps the buffer small for an outline that is nearly a line.
    pixel = np.maximum(np.sqrt(width) * np.sqrt(height / pixel_count), (width + height) / count)
    view /= np.where(pixel > 0, pixel, 1)[:, None, None]
    column, row, depth = view[:, 0].astype(np.intp), view[:, 1].astype(np.intp), view[:, 2]

    cells = row * (column.max(axis=1, keepdims=True) + 1) + column
    stride = cells.max() + 1
    cells += stride * np.arange(batch)[:, None]
    front = np.full(stride * batch, np.inf, dtype=depth.dtype)
    np.minimum.at(front, cells.ravel(), depth.ravel())
    hidden = depth > front[cells] + _SURFACE_DEPTH_IN_PIXELS
    return _repeat_first(clouds, np.argsort(hidden, axis=1, kind="stable"), (~hidden).sum(axis=1))


def _lose_highest(clouds: np.ndarray, keys: np.ndarray, shares: np.ndarray) -> np.ndarray:
    kept = np.maximum(1, np.rint((1 - shares) * clouds.shape[1])).astype(np.intp)
    order = np.argsort(keys, axis=1)
    # Survivors keep their order, so that a prefix of the result still covers all that is left.
    lost = np.empty(keys.shape, dtype=bool)
    np.put_along_axis(lost, order, np.arange(keys.shape[1]) >= kept[:, None], axis=1)
    return _repeat_first(clouds, np.argsort(lost, axis=1, kind="stable"), kept)


def _repeat_first(clouds: np.ndarray, order: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Fill each cloud by cycling through the first `kept` (B,) points of `order` (B, N)."""
    batch, count, _ = clouds.shape
    starts = count * np.arange(batch)[:, None]
    chosen = order.take(np.arange(count) % kept[:, None] + starts)
    return clouds.reshape(-1, 3).take(chosen + starts, axis=0)


def _bounding_spheres(clouds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centres = np.einsum("bnd->bd", clouds) / clouds.shape[1]
    offsets = clouds - centres[:, None]
    return centres, np.sqrt(np.einsum("bnd,bnd->bn", offsets, offsets).max(axis=1))


def _directions(count: int, rng: np.random.Generator) -> np.ndarray:
    vectors = rng.standard_normal((count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _turns_about_y(angles: np.ndarray) -> np.ndarray:
    matrices = np.zeros((len(angles), 3, 3))
    matrices[:, 1, 1] = 1
    matrices[:, 0, 0] = matrices[:, 2, 2] = np.cos(angles)
    matrices[:, 2, 0] = np.sin(angles)
    matrices[:, 0, 2] = -np.sin(angles)
    return matrices
