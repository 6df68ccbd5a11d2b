"""Clouds in a stored array: how it is laid out, and whether it holds one or many."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.layouts import (
    MOST_CHANNELS,
    channels_first,
    coordinates,
    first_coordinate,
    not_points,
    point_rows,
)
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits


class Stored(Protocol):
    """An array on disk, of which indexing reads a part."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, key: Any) -> np.ndarray: ...


class Squeezed:
    """A stored array without its axes of length one, unless it has only two."""

    def __init__(self, array: Stored) -> None:
        self._array, self.dtype = array, array.dtype
        self._kept = [a for a, size in enumerate(array.shape) if size != 1 or len(array.shape) < 3]
        self.shape = tuple(array.shape[axis] for axis in self._kept)

    def __getitem__(self, key: Any) -> np.ndarray:
        keys = dict(zip(self._kept, key if isinstance(key, tuple) else (key,), strict=False))
        rest = dict.fromkeys(self._kept, slice(None)) | keys
        return self._array[tuple(rest.get(axis, 0) for axis in range(len(self._array.shape)))]


def array_shapes(array: Stored, index: int | None = None) -> Iterator[Shape]:
    """The cloud in (N, 3+), (3+, N) or an (H, W, 3) grid, or the clouds in a batch of them."""
    array = Squeezed(array)
    shape = array.shape
    if array.dtype.names and shape:
        yield Points((Cloud(coordinates(b).reshape(-1, 3)) for b in _slices(array)), index=index)
        return
    if array.dtype.kind not in "fiu":
        raise ReadError(f"the data are not three-dimensional points: their type is {array.dtype}")
    if len(shape) not in (2, 3) or 0 in shape:
        raise not_points(shape)
    if len(shape) == 2:
        yield Points(map(Cloud, _rows(array)), index=index)
    elif max(shape[1:]) < limits.FEWEST_POINTS:
        raise not_points(shape)
    elif shape[0] == 3 and min(shape[1:]) > MOST_CHANNELS and array.dtype.kind == "f":
        yield from _grid(np.moveaxis(whole(array), 0, -1))
    elif channels_first(shape) or not _is_grid(array):
        yield from _batch(array, index)
    else:
        yield from _grid(array)


def axis_shapes(axes: list[Stored], index: int | None) -> Iterator[Shape]:
    """The cloud in x, y and z, each (N,) or an (H, W) grid, or the clouds in a (B, N) batch."""
    points = np.stack([whole(axis).squeeze() for axis in axes], axis=-1)
    if points.ndim > 3 or points.dtype.kind not in "fiu":
        raise not_points(points.shape)
    if points.ndim == 3 and max(points.shape[:2]) >= limits.FEWEST_POINTS:
        rows = points if points.shape[1] >= limits.FEWEST_POINTS else points.swapaxes(0, 1)
        if not _traces_curves(rows):
            yield from _batch(rows, index)
            return
    yield Points(map(Cloud, _slices(points.reshape(-1, 3))), index=index)


def _batch(array: Stored, index: int | None) -> Iterator[Shape]:
    clouds = (cloud for block in _slices(array) for cloud in block)
    for position, cloud in enumerate(clouds, index or 0):
        yield Points(
            map(Cloud, map(point_rows, [cloud])), index=position
        )  # Lazy: one may be refused.


def _byte_count(array: Stored) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def whole(array: Stored) -> np.ndarray:
    """All of the array, unless it is too large to hold."""
    limits.check(_byte_count(array), limits.LOADED_BYTES, "bytes in an array")
    return array[()]


def _slices(array: Stored) -> Iterator[np.ndarray]:
    length = array.shape[0]
    each = _byte_count(array) // max(length, 1)
    limits.check(each, limits.LOADED_BYTES, "bytes in an array")
    step = max(1, 4 * limits.BLOCK_BYTES // max(each, 1))
    for start in range(0, length, step):
        yield array[start : start + step]


def _rows(array: Stored) -> Iterator[np.ndarray]:
    by_column = channels_first(array.shape)
    shape = array.shape[::-1] if by_column else array.shape

    def part(rows: slice, channels: slice) -> np.ndarray:
        return array[channels, rows].T if by_column else array[rows, channels]

    first = first_coordinate(lambda rows: part(rows, slice(None)), shape)
    for start in range(0, shape[0], limits.BLOCK_ROWS):
        yield part(slice(start, start + limits.BLOCK_ROWS), slice(first, first + 3))


def _is_grid(array: Stored) -> bool:
    """Whether (H, W, 3) is a depth camera's grid."""
    if array.dtype == np.uint8 and array.shape[-1] <= 4 and min(array.shape[:2]) >= 16:
        raise ReadError("this is an image, not 3D data")
    return array.shape[0] >= limits.FEWEST_POINTS and _traces_curves(array)


def _traces_curves(array: Stored) -> bool:
    """Whether the rows of (H, W, 3) are curves, open or closed, or empty, rather than surfaces."""
    votes = []
    for position in np.linspace(0, array.shape[0] - 1, 16).astype(int):
        row = array[position, : 1 << 16][:, :3].astype(np.float64)
        row = row[np.isfinite(row).all(axis=1) & row.any(axis=1)]
        row = row[np.diff(row, axis=0, prepend=np.nan).any(axis=1)]  # Padding by the last point.
        # Long steps, so that sensor noise does not add to a curve's length.
        steps = np.linalg.norm(np.diff(row[:: len(row) // 32 + 1], axis=0), axis=1)
        if len(steps) >= 4:
            length = np.median(steps) * len(steps)
            votes.append(length < 3 * np.linalg.norm(np.ptp(row, axis=0)))
    return 2 * sum(votes) >= len(votes)


def _grid(array: Stored) -> Iterator[Shape]:
    if not _is_grid(array):
        raise not_points(array.shape)
    yield Points(Cloud(block[..., :3].reshape(-1, 3)) for block in _slices(array))
