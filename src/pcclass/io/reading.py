"""Reading a file of any supported format as clouds of a bounded size."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from pcclass.clouds.cleaning import clean_blocks
from pcclass.clouds.cloud import Cloud
from pcclass.clouds.rotations import turn_to_y_up
from pcclass.clouds.surface import sample_surface
from pcclass.errors import PcclassError, ReadError, UsageError
from pcclass.io import formats
from pcclass.io.layouts import point_rows
from pcclass.io.opening import open_file
from pcclass.io.shapes import Points, Shape
from pcclass.runtime.files import StrPath
from pcclass.runtime.limits import in_blocks


def read_clouds(
    source: StrPath | IO[bytes],
    count: int,
    *,
    format: str | None = None,
    columns: str | None = None,
    seed: int = 0,
) -> Iterator[Cloud]:
    """Yield each object in a file or a binary stream.

    A mesh gives `count` samples of its surface; a cloud gives at most `count` distinct points.
    Unusable clouds in a file of many raise their `ReadError` after the others were yielded.
    """
    if count < 1:
        raise UsageError(f"the count of points must be at least 1, not {count}")
    name = source if isinstance(source, str | os.PathLike) else str(getattr(source, "name", ""))
    spelt = formats.checked_format(format) if format else formats.extension(name)
    faults = []
    with _plain_errors(), open_file(source) as opened:
        reader = formats.choose_reader(opened.peek(formats.HEAD_BYTES), spelt)
        shapes = import_module(f"pcclass.io.formats.{reader}").read(
            replace(opened, columns=columns)
        )
        while shape := _next_shape(shapes):
            try:
                points = _points_of(shape, count, seed)
            except ReadError as error:
                if shape.index is None:
                    raise
                faults.append(f"cloud {shape.index}: {error}")
                continue
            if shape.index is None:
                _next_shape(shapes)  # A reader checks the file's end last, and may yet refuse it.
            yield Cloud(points, index=shape.index, upright=shape.up is not None)
    if faults:
        others = f" (and {len(faults) - 1:,} more unusable clouds)" if faults[1:] else ""
        raise ReadError(faults[0] + others)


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
    for cloud in read_clouds(path, count, format=format, columns=columns, seed=seed):
        if index is None and cloud.index is not None:
            raise ReadError("the file holds many clouds; choose one with index=")
        if (cloud.index or 0) == (index or 0):
            return np.resize(cloud.points, (count, 3))
    raise ReadError(f"the file holds no cloud with index {index}")


def _next_shape(shapes: Iterator[Shape]) -> Shape | None:
    with np.errstate(all="ignore"):  # Values that overflow are dropped later, like NaN.
        return next(shapes, None)


def _points_of(shape: Shape, count: int, seed: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        if isinstance(shape, Points):
            points = clean_blocks((block.points for block in shape.blocks), count)
        else:
            points = sample_surface(shape.blocks, count, seed)
    return points if shape.up is None else points @ turn_to_y_up(shape.up)


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (PcclassError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except MemoryError as error:
        raise ReadError("there is not enough memory to read the file") from error
    except BaseException as error:  # A panic in Rust code is not an Exception.
        if isinstance(error, OSError) and error.errno:
            raise ReadError(os.strerror(error.errno).lower()) from error
        if isinstance(error, OSError) and re.search("plugin|filter.*not registered", str(error)):
            raise ReadError("the HDF5 data need a plugin; save them with gzip or lzf") from error
        # The libraries behind the readers raise errors of every type on a damaged file.
        detail = " ".join(f"{type(error).__name__}: {error}".split())[:160]
        raise ReadError(f"the file is damaged or cut short ({detail})") from error


def clean_cloud(array: ArrayLike, count: int) -> np.ndarray:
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
    return clean_blocks(in_blocks(point_rows(array)), count)
