"""Clouds in an array: how it is laid out, and whether it holds one cloud or many."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.errors import ReadError
from pcclass.io.columns import (
    OPENING_ROWS,
    Columns,
    first_coordinate,
    named_columns,
    opens_with_x,
    parse_columns,
    spread,
)
from pcclass.io.opening import OpenFile
from pcclass.io.shapes import Points, Shape
from pcclass.runtime import limits

MOST_CHANNELS = 15  # Coordinates, then normals, colours, labels and the like.
_MOST_FEATURES = 512
_CLOUDS_COMPARED = 9
_POSITION_NAMES = re.compile(r"(?i)xyz|(point|pos|position|coord|coordinate)s?|vertex")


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


def _byte_count(array: Stored) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def whole(array: Stored) -> np.ndarray:
    """All of the array, unless it is too large to hold."""
    limits.check(_byte_count(array), limits.LOADED_BYTES, "bytes in an array")
    return array[()]


def slices(array: Stored) -> Iterator[np.ndarray]:
    """The array along its first axis, a few megabytes at a time."""
    length = array.shape[0]
    each = _byte_count(array) // max(length, 1)
    limits.check(each, limits.LOADED_BYTES, "bytes in an array")
    step = max(1, 4 * limits.BLOCK_BYTES // max(each, 1))
    for start in range(0, length, step):
        yield array[start : start + step]


def point_rows(array: np.ndarray, columns: str | None = None) -> np.ndarray:
    """The (N, 3) coordinates of one cloud held as (N, 3+), (3+, N) or records with x, y and z."""
    if array.dtype.names:
        return next(_record_clouds([array], array.dtype, columns, fields=False)).points
    _require_numbers(array)
    array = array.squeeze() if array.ndim > 2 else array
    if array.ndim != 2:
        raise _not_points(array.shape)
    rows = array.T if channels_first(array.shape, columns) else array
    return next(table_columns(rows, columns).clouds([rows])).points


def array_shapes(array: Stored, source: OpenFile, index: int | None = None) -> Iterator[Shape]:
    """The cloud in (N, 3+), (3+, N) or an (H, W, 3+) grid, or the clouds in a batch of them.

    Their blocks have every row of the array, in order.
    """
    array, spec, fields = Squeezed(array), source.columns, source.attributes
    shape = array.shape
    if array.dtype.names and shape:
        yield Points(_record_clouds(slices(array), array.dtype, spec, fields), index=index)
        return
    _require_numbers(array)
    if len(shape) not in (2, 3) or 0 in shape:
        raise _not_points(shape)
    if len(shape) == 2:
        rows = _Transposed(array) if channels_first(shape, spec) else array
        steps = range(0, rows.shape[0], limits.BLOCK_ROWS)
        blocks = (rows[start : start + limits.BLOCK_ROWS] for start in steps)
        yield Points(table_columns(rows, spec).clouds(blocks, fields), index=index)
    elif max(shape[1:]) < limits.FEWEST_POINTS:
        raise _not_points(shape)
    elif shape[0] == 3 and min(shape[1:]) > MOST_CHANNELS and array.dtype.kind == "f":
        planes = np.moveaxis(whole(array), 0, -1)
        if not _is_grid(planes, (0, 1, 2)):
            raise _not_points(shape)
        yield _grid(planes, _batch_columns(planes, spec), fields, index)
    elif array.dtype == np.uint8 and shape[-1] <= 4 and min(shape[:2]) >= 16:
        raise ReadError("this is an image, not 3D data")
    else:
        columns = _batch_columns(array, spec)
        if not channels_first(shape, spec) and _is_grid(array, columns.axes):
            yield _grid(array, columns, fields, index)
            return
        for position, table in enumerate(_batch_tables(array, spec), index or 0):
            yield Points(columns.clouds([table], fields), index=position)


def axis_shapes(axes: list[Stored], columns: Columns, index: int | None) -> Iterator[Shape]:
    """The cloud in x, y and z, each (N,) or an (H, W) grid, or the clouds in a (B, N) batch."""
    points = np.stack([whole(axis).squeeze() for axis in axes], axis=-1)
    if points.ndim > 3 or points.dtype.kind not in "fiu":
        raise _not_points(points.shape)
    if points.ndim == 3 and max(points.shape[:2]) >= limits.FEWEST_POINTS:
        rows = points if points.shape[1] >= limits.FEWEST_POINTS else points.swapaxes(0, 1)
        if not _traces_curves(rows):
            for position, cloud in enumerate(rows, index or 0):
                yield Points(columns.projected(iter([Cloud(cloud)])), index=position)
            return
    yield Points(columns.projected(map(Cloud, slices(points.reshape(-1, 3)))), index=index)


def batch_points(array: Stored, spec: str | None) -> Iterator[np.ndarray]:
    """The (N, 3) points of each cloud in (B, N, C) or (B, C, N), or in (B, N) records."""
    if array.dtype.names:
        return (point_rows(records, spec) for block in slices(array) for records in block)
    if len(array.shape) != 3:
        raise _not_points(array.shape)
    columns = _batch_columns(array, spec)
    return (next(columns.clouds([rows])).points for rows in _batch_tables(array, spec))


def _batch_tables(array: Stored, spec: str | None) -> Iterator[np.ndarray]:
    """Each cloud of (B, N, C) or (B, C, N), as (N, C)."""
    turned = channels_first(array.shape, spec)
    return (rows.T if turned else rows for block in slices(array) for rows in block)


def _batch_columns(array: Stored, spec: str | None) -> Columns:
    """The columns of (B, N, C) or (B, C, N): those that most of a few of its clouds have."""
    turned = channels_first(array.shape, spec)
    width = array.shape[1 if turned else 2]
    if spec is not None or width == 3:
        return parse_columns(spec or "x,y,z").require(width)
    limits.check(_byte_count(array) // array.shape[0], limits.LOADED_BYTES, "bytes in an array")
    found, doubts = [], []
    for position in np.unique(np.linspace(0, array.shape[0] - 1, _CLOUDS_COMPARED).astype(int)):
        rows = array[int(position)]
        try:
            found.append(table_columns(rows.T if turned else rows, None).axes)
        except ReadError as doubt:
            doubts.append(doubt)
    if len(doubts) >= len(found):
        raise doubts[0]
    return Columns(Counter(found).most_common(1)[0][0])


def table_columns(rows: Stored, spec: str | None) -> Columns:
    """The columns of an (N, C) array: those that `spec` names, or else by the rules."""
    count, width = rows.shape
    if spec is not None:
        return parse_columns(spec).require(width)
    first = 0
    if width > 3 and not opens_with_x(rows[spread(count, OPENING_ROWS)], width):
        first = first_coordinate(np.concatenate([rows[:OPENING_ROWS], rows[spread(count)]]))
    return Columns((first, first + 1, first + 2))


def is_feature_table(shape: tuple[int, ...]) -> bool:
    """Whether (N, C) has many channels, yet is far too long for an image or for (C, N)."""
    return MOST_CHANNELS < shape[-1] <= min(_MOST_FEATURES, shape[-2] // 8)


def channels_first(shape: tuple[int, ...], spec: str | None = None) -> bool:
    """Whether the last two axes are (channels, points) rather than (points, channels)."""
    if 3 <= shape[-1] <= MOST_CHANNELS or is_feature_table(shape):
        return False
    if 3 <= shape[-2] <= MOST_CHANNELS < shape[-1]:
        return True
    if spec is None or min(shape[-2:]) < 3:
        raise _not_points(shape)
    return shape[-2] < shape[-1]


def has_coordinates(dtype: np.dtype) -> bool:
    """Whether the names of a record's fields say where the point is."""
    return bool(named_columns(dtype.names or ()) or _position_field(dtype))


def no_coordinates() -> ReadError:
    """The error for records that lack a coordinate."""
    return ReadError("the data are not three-dimensional points: no fields are named x, y and z")


class _Transposed:
    """A stored (C, N) array whose rows are read as those of (N, C)."""

    def __init__(self, array: Stored) -> None:
        self._array, self.dtype, self.shape = array, array.dtype, array.shape[::-1]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._array[:, rows].T


def _record_clouds(
    blocks: Iterable[np.ndarray], dtype: np.dtype, spec: str | None, fields: bool
) -> Iterator[Cloud]:
    names, vector = dtype.names or (), _position_field(dtype)
    is_table = not any(dtype[name].shape for name in names)
    columns = parse_columns(spec).require(len(names)) if spec and is_table else named_columns(names)
    if vector and not {name.lower() for name in names} >= set("xyz"):
        columns = None  # Beside a position, vx, vy and vz are its velocity.
    if columns is None and vector is None:
        raise no_coordinates()
    others = columns.fields if columns else {n: p for p, n in enumerate(names) if n != vector}

    def cloud(records: np.ndarray) -> Cloud:
        records = records.ravel()
        axes = [names[place] for place in columns.axes] if columns else [vector]
        return Cloud(
            np.column_stack([records[axis] for axis in axes]),
            {name: records[names[place]] for name, place in others.items() if fields},
        )

    return columns.projected(map(cloud, blocks)) if columns else map(cloud, blocks)


def _position_field(dtype: np.dtype) -> str | None:
    named = (name for name in dtype.names or () if _POSITION_NAMES.fullmatch(name))
    return next((name for name in named if dtype[name].shape == (3,)), None)


def _grid(array: Stored, columns: Columns, fields: bool, index: int | None) -> Points:
    blocks = (block.reshape(-1, array.shape[-1]) for block in slices(array))
    return Points(columns.clouds(blocks, fields), index=index)


def _is_grid(array: Stored, axes: tuple[int, ...]) -> bool:
    """Whether (H, W, C) is a depth camera's grid."""
    return array.shape[0] >= limits.FEWEST_POINTS and _traces_curves(array, axes)


def _traces_curves(array: Stored, axes: tuple[int, ...] = (0, 1, 2)) -> bool:
    """Whether the rows of (H, W, C) are curves, open or closed, or empty, rather than surfaces."""
    votes = []
    for position in np.linspace(0, array.shape[0] - 1, 16).astype(int):
        row = array[position, : 1 << 16][:, axes].astype(np.float64)
        row = row[np.isfinite(row).all(axis=1) & row.any(axis=1)]
        row = row[np.diff(row, axis=0, prepend=np.nan).any(axis=1)]  # Padding by the last point.
        # Long steps, so that sensor noise does not add to a curve's length.
        steps = np.linalg.norm(np.diff(row[:: len(row) // 32 + 1], axis=0), axis=1)
        if len(steps) >= 4:
            length = np.median(steps) * len(steps)
            votes.append(length < 3 * np.linalg.norm(np.ptp(row, axis=0)))
    return 2 * sum(votes) >= len(votes)


def _require_numbers(array: Stored) -> None:
    if array.dtype.kind not in "fiu":
        raise ReadError(f"the data are not three-dimensional points: their type is {array.dtype}")


def _not_points(shape: tuple[int, ...]) -> ReadError:
    return ReadError(f"the data are not three-dimensional points: the shape is {shape}, not (N, 3)")
