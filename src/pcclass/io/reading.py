"""Reading a file of any supported format as points, clouds with attributes, or meshes."""

import itertools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import IO, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pcclass.clouds.cleaning import clean_blocks, finite_points
from pcclass.clouds.cloud import Cloud
from pcclass.clouds.rotations import turn_to_y_up
from pcclass.clouds.surface import Mesh, Triangles, no_surface, sample_surface, with_area
from pcclass.errors import PcclassError, ReadError, UsageError
from pcclass.io import formats
from pcclass.io.arrays import point_rows
from pcclass.io.columns import parse_columns
from pcclass.io.fields import attributes_of
from pcclass.io.opening import open_file
from pcclass.io.shapes import Points, Shape, Surface
from pcclass.runtime import limits
from pcclass.runtime.files import StrPath

Object = TypeVar("Object")

DENSE_SAMPLES = 100_000
_ENDED_EARLY = "truncated file|EOF: reading|failed to fill whole buffer"  # HDF5, NumPy and LAZ.


def read_clouds(
    source: StrPath | IO[bytes],
    count: int,
    *,
    format: str | None = None,
    columns: str | None = None,
    seed: int = 0,
    attributes: bool = False,
) -> Iterator[Cloud]:
    """Yield each object in a file or a binary stream, with its `attributes` if they are wanted.

    A mesh gives `count` samples of its surface; a cloud gives at most `count` distinct points.
    Unusable clouds in a file of many raise their `ReadError` after the others were yielded.
    """
    _check_count(count)
    cloud_of = partial(_cloud_of, count=count, seed=seed, attributes=attributes)
    yield from _read(source, cloud_of, format, columns, attributes=attributes)


def read_objects(
    source: StrPath | IO[bytes],
    count: int,
    *,
    format: str | None = None,
    columns: str | None = None,
) -> Iterator[Mesh | Cloud]:
    """As `read_clouds`, but a mesh keeps its triangles, colours, textures and names.

    A mesh of over `limits.HELD_TRIANGLES` gives a cloud of `count` coloured samples instead.
    """
    _check_count(count)
    yield from _read(source, partial(_object_of, count=count), format, columns, attributes=True)


def read_cloud(
    path: StrPath | IO[bytes],
    count: int | None = None,
    *,
    format: str | None = None,
    columns: str | None = None,
    seed: int = 0,
    index: int | None = None,
) -> Cloud:
    """Read an object's points, (n, 3) float64 in the file's units, with their attributes.

    Without a `count`, a cloud gives all of its finite points in the file's order, and a mesh
    100,000 samples. With one, a cloud is cleaned and thinned to at most that many. `index` picks
    one cloud from a file that holds many.
    """
    _check_count(count)
    cloud_of = partial(_cloud_of, count=count, seed=seed, attributes=True)
    clouds = _read(path, cloud_of, format, columns, attributes=True, every_point=count is None)
    return _chosen(clouds, index)


def read_points(
    path: StrPath | IO[bytes],
    count: int = 4096,
    *,
    format: str | None = None,
    columns: str | None = None,
    seed: int = 0,
    index: int | None = None,
) -> np.ndarray:
    """Read an object as (count, 3) float64 points in the file's units.

    A mesh is sampled by area and a larger cloud is thinned. A smaller cloud is repeated: its n
    distinct points come first. `index` picks one cloud from a file that holds many.
    """
    clouds = read_clouds(path, count, format=format, columns=columns, seed=seed)
    return np.resize(_chosen(clouds, index).points, (count, 3))


def clean_cloud(array: ArrayLike, count: int, *, columns: str | None = None) -> np.ndarray:
    """At most `count` distinct points of an (N, 3) array, as (n, 3) float64.

    Further columns are ignored and (3, N) is accepted. Rows that are not finite and a few far
    strays are dropped; a larger cloud is thinned to an even cover.
    """
    try:
        array = np.asarray(array)
    except ValueError:
        raise ReadError(
            "the data are not three-dimensional points: rows differ in length"
        ) from None
    return clean_blocks(map(Cloud, limits.in_blocks(point_rows(array, columns))), count).points


def _check_count(count: int | None) -> None:
    if count is not None and count < 1:
        raise UsageError(f"the count of points must be at least 1, not {count}")


def _chosen(clouds: Iterator[Cloud], index: int | None) -> Cloud:
    for cloud in clouds:
        if index is None and cloud.index is not None:
            raise ReadError("the file holds many clouds; choose one with index=")
        if (cloud.index or 0) == (index or 0):
            return cloud
    raise ReadError(f"the file holds no cloud with index {index}")


def _read(
    source: StrPath | IO[bytes],
    convert: Callable[[Shape], Object],
    format: str | None,
    columns: str | None,
    *,
    attributes: bool,
    every_point: bool = False,
) -> Iterator[Object]:
    """What `convert` makes of each shape in the file."""
    if columns is not None:
        parse_columns(columns)
    name = source if isinstance(source, str | os.PathLike) else str(getattr(source, "name", ""))
    spelt = formats.checked_format(format) if format else formats.extension(name)
    faults = []
    with _plain_errors(), open_file(source) as opened:
        reader = formats.choose_reader(opened.peek(formats.HEAD_BYTES), spelt)
        shapes = import_module(f"pcclass.io.formats.{reader}").read(
            replace(opened, columns=columns, attributes=attributes, every_point=every_point)
        )
        while shape := _next_shape(shapes):
            try:
                with np.errstate(all="ignore"):
                    converted = convert(shape)
            except ReadError as error:
                if shape.index is None:
                    raise
                faults.append(f"cloud {shape.index}: {error}")
                continue
            if shape.index is None:
                _next_shape(shapes)  # A reader checks the file's end last, and may yet refuse it.
            yield converted
    if faults:
        others = f" (and {len(faults) - 1:,} more unusable clouds)" if faults[1:] else ""
        raise ReadError(faults[0] + others)


def _next_shape(shapes: Iterator[Shape]) -> Shape | None:
    with np.errstate(all="ignore"):  # Values that overflow are dropped later, like NaN.
        return next(shapes, None)


def _cloud_of(shape: Shape, count: int | None, seed: int, attributes: bool) -> Cloud:
    if isinstance(shape, Surface):
        cloud = sample_surface(shape.blocks, count or DENSE_SAMPLES, seed, attributes=attributes)
    else:
        cloud = finite_points(shape.blocks) if count is None else clean_blocks(shape.blocks, count)
    points = cloud.points
    named = attributes_of(cloud.attributes) if attributes else {}
    if shape.up is not None:
        turn = turn_to_y_up(shape.up)
        points = points @ turn
        if "normal" in named:
            named["normal"] = named["normal"] @ turn.astype(np.float32)
    return Cloud(points, named, shape.index, upright=shape.up is not None)


def _object_of(shape: Shape, count: int) -> Mesh | Cloud:
    if isinstance(shape, Points):
        return _cloud_of(shape, count, 0, True)
    held: list[Triangles] = []
    blocks, total = iter(shape.blocks), 0
    for block in blocks:
        if len(block.corners):
            held.append(block)
        total += len(block.corners)
        if total > limits.HELD_TRIANGLES:
            return _cloud_of(replace(shape, blocks=itertools.chain(held, blocks)), count, 0, True)
    if not any(with_area(block).any() for block in held):
        raise no_surface()
    for position, block in enumerate(held):
        corners = np.ascontiguousarray(block.corners, np.float64)
        if shape.up not in (None, "y"):
            corners = (corners.reshape(-1, 3) @ turn_to_y_up(str(shape.up))).reshape(-1, 3, 3)
        held[position] = replace(block, corners=corners)
    return Mesh(held, shape.index, upright=shape.up is not None)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Turn the errors of every type that the libraries behind the readers raise into one line."""
    try:
        yield
    except (PcclassError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # A panic in Rust code is not an Exception.
        raise ReadError(_cause(error)) from error


def _cause(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory to read the file"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, OSError) and re.search("plugin|filter.*not registered", str(error)):
        return "the HDF5 data need a plugin; save them with gzip or lzf"
    if isinstance(error, EOFError) or re.search(_ENDED_EARLY, str(error)):
        return "the file is cut short"
    if re.search("(?i)bad CRC|checksum|while decompressing", str(error)):
        return "the file is damaged: its data fail their own check"
    # Nothing shows whether the fault is the file's or the reader's.
    return "the file uses a part of its format that is not supported, or does not follow the format"
