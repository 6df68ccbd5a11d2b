"""Finding the coordinates in an array, however it is laid out."""

import itertools
import math
import re
from collections.abc import Callable

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.counters import OPENING_ROWS, leading_counters
from pcclass.io.features import COMPARED_COLUMNS, is_image, require_coordinates
from pcclass.io.labels import SAMPLE_ROWS, leading_labels
from pcclass.runtime import limits

MOST_CHANNELS = 15  # Coordinates, then normals, colours, labels and the like.
_MOST_FEATURES = 512
_POSITION_NAMES = re.compile(r"xyz|(point|pos|position|coord|coordinate)s?|vertex")


def point_rows(array: np.ndarray) -> np.ndarray:
    """The (N, 3) coordinates of one cloud held as (N, 3+), (3+, N) or records with x, y and z."""
    if array.dtype.names:
        array = coordinates(array)
    if array.dtype.kind not in "fiu":
        raise ReadError(
            f"the data are not three-dimensional points: they are of type {array.dtype}"
        )
    array = array.squeeze() if array.ndim > 2 else array
    if array.ndim != 2:
        raise not_points(array.shape)
    rows = array.T if channels_first(array.shape) else array
    first = first_coordinate(rows.__getitem__, rows.shape)
    return rows[:, first : first + 3]


def spread(count: int) -> slice:
    """Up to `SAMPLE_ROWS` of `count` rows, evenly spaced, and out of step with any grid's rows."""
    steps = itertools.count(max(count - 1, 0) // SAMPLE_ROWS + 1)
    return slice(None, None, next(step for step in steps if math.gcd(step, count) == 1))


def first_coordinate(rows: Callable[[slice], np.ndarray], shape: tuple[int, ...]) -> int:
    """The column of x in an (N, C) array of `shape`, of which `rows` reads a part."""
    if shape[1] == 3 or shape[0] < limits.FEWEST_POINTS:
        return 0
    opening, values = (
        rows(part)[:, :COMPARED_COLUMNS].astype(np.float64)
        for part in (slice(OPENING_ROWS), spread(shape[0]))
    )
    is_wide = shape[1] > MOST_CHANNELS
    if is_wide and is_image(values):
        raise not_points(shape)
    first = leading_counters(opening, values, shape[0], lambda: values)
    first += leading_labels(values[:, first:])
    if is_wide:
        require_coordinates(values[:, first:])
    return first


def is_feature_table(shape: tuple[int, ...]) -> bool:
    """Whether (N, C) has many channels, yet is far too long for an image or for (C, N)."""
    return MOST_CHANNELS < shape[-1] <= min(_MOST_FEATURES, shape[-2] // 8)


def channels_first(shape: tuple[int, ...]) -> bool:
    """Whether the last two axes are (channels, points) rather than (points, channels)."""
    if 3 <= shape[-1] <= MOST_CHANNELS or is_feature_table(shape):
        return False
    if 3 <= shape[-2] <= MOST_CHANNELS < shape[-1]:
        return True
    raise not_points(shape)


def coordinates(records: np.ndarray) -> np.ndarray:
    """The fields x, y and z of a record array, or its one field of positions, as (..., 3)."""
    names = coordinate_fields(records.dtype)
    if not names:
        raise no_coordinates()
    return records[names[0]] if len(names) == 1 else np.stack([records[n] for n in names], axis=-1)


def coordinate_fields(dtype: np.dtype) -> list[str]:
    """The names of a record's fields x, y and z, or of one that holds all three; else none."""
    fields = {name.lower(): name for name in reversed(dtype.names or ())}
    if fields.keys() >= set("xyz"):
        return [fields[axis] for axis in "xyz"]
    vectors = (name for key, name in fields.items() if _POSITION_NAMES.fullmatch(key))
    return [name for name in vectors if dtype[name].shape == (3,)][-1:]


def not_points(shape: tuple[int, ...]) -> ReadError:
    """The error for an array of a shape that cannot be a cloud."""
    return ReadError(f"the data are not three-dimensional points: the shape is {shape}, not (N, 3)")


def no_coordinates() -> ReadError:
    """The error for records that lack a coordinate."""
    return ReadError("the data are not three-dimensional points: no fields are named x, y and z")
