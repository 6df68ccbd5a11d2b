"""Reading a stream of files and arrays in order: as batches of clouds, or as what is seen."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from pcclass import io
from pcclass.clouds.cleaning import clean_blocks
from pcclass.clouds.cloud import Cloud
from pcclass.clouds.surface import Mesh, sample_mesh
from pcclass.errors import PcclassError, ReadError
from pcclass.inference.answers import Failure
from pcclass.io.arrays import channels_first, point_rows
from pcclass.io.columns import parse_columns
from pcclass.io.fields import attributes_of
from pcclass.runtime import threads
from pcclass.runtime.files import StrPath

if TYPE_CHECKING:
    from pcclass.models.image_text.viewer import Sight, Viewer

Source = StrPath | BinaryIO | np.ndarray | Cloud
# Finished clouds wait no longer than this, in seconds, for a slow one to fill their batch.
_PATIENCE = 0.05
# Each reader may hold a large file's working set, and more would only queue for the GIL.
_MOST_READERS = 4


@dataclass(frozen=True)
class ReadOptions:
    """How sources are read: up to `count` points a cloud, and the user's options."""

    count: int
    format: str | None = None
    columns: str | None = None
    seed: int = 0


@dataclass(frozen=True)
class Reading:
    """One object of a source. `sight` is there if it was looked at."""

    path: str | None
    cloud: Cloud
    sight: "Sight | None" = None


Items = Iterator[Reading | Failure]


def read_batches(
    sources: Iterable[Source], options: ReadOptions, size: int
) -> Iterator[list[Reading | Failure]]:
    """Read clouds in batches of at most `size`."""
    pool = ThreadPoolExecutor(min(threads.thread_count(), _MOST_READERS))

    def start(source: Source) -> Future[Items] | Items:
        # An array or a stream is copied at once, as its owner may go on to reuse or close it.
        items = _clouds(source, options)
        return pool.submit(_read_ahead, items) if _path(source) is not None else _read_ahead(items)

    try:
        for group in _groups(map(start, sources), size):
            batch: list[Reading | Failure] = []
            for started in group:
                if isinstance(started, Future) and batch and not wait([started], _PATIENCE).done:
                    yield batch
                    batch = []
                for item in started.result() if isinstance(started, Future) else started:
                    batch.append(item)
                    if len(batch) == size:
                        yield batch
                        batch = []
            if batch:
                yield batch
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def read_and_look(
    sources: Iterable[Source], viewer: Callable[[], "Viewer"], options: ReadOptions, up: str | None
) -> Items:
    """Read each object with its surface and colours, and show it to the `viewer` of the moment.

    Looking takes far longer than reading, so one thread reads, and all look.
    """
    from pcclass.models.image_text.viewer import POINTS_DRAWN

    def shapes(source: Any) -> Iterator[Mesh | Cloud | Failure]:
        try:
            if _is_file(source):
                yield from io.read_objects(
                    source, POINTS_DRAWN, format=options.format, columns=options.columns
                )
            else:
                yield _in_memory(_with_colour(source, options.columns), POINTS_DRAWN, options)
        except PcclassError as error:
            yield Failure(_path(source), str(error))

    def look(job: tuple[str | None, Mesh | Cloud | Failure, "Viewer"]) -> Reading | Failure:
        path, shape, seeing = job
        if isinstance(shape, Failure):
            return shape
        try:
            return Reading(path, _bare_points(shape, options), seeing.look(shape, up))
        except (ReadError, ValueError, IndexError, MemoryError) as error:
            which = "the object" if shape.index is None else f"cloud {shape.index}"
            return Failure(path, f"{which} cannot be drawn: {error}")

    jobs = ((_path(source), shape, viewer()) for source in sources for shape in shapes(source))
    return threads.map_in_order(look, jobs)


def _bare_points(shape: Mesh | Cloud, options: ReadOptions) -> Cloud:
    if isinstance(shape, Mesh):
        with np.errstate(all="ignore"):  # Faces that are not finite are left out.
            return sample_mesh(shape, options.count, options.seed, attributes=False)
    return replace(shape, points=io.clean_cloud(shape.points, options.count), attributes={})


def _with_colour(source: Any, columns: str | None) -> Any:
    """An array whose columns or fields name a colour, as a `Cloud`; anything else as it is."""
    if not isinstance(source, np.ndarray) or not (columns or source.dtype.names):
        return source
    points = point_rows(source, columns)
    if names := source.dtype.names:
        records = source.ravel()
        fields = {name: records[name] for name in names}
    else:
        rows = source.squeeze() if source.ndim > 2 else source
        rows = rows.T if channels_first(rows.shape, columns) else rows
        fields = {name: rows[:, k] for name, k in parse_columns(str(columns)).fields.items()}
    colour = attributes_of(fields).get("colour")
    return source if colour is None else Cloud(points, {"colour": colour})


def _groups(items: Iterable[Any], largest: int) -> Iterator[list[Any]]:
    """Groups that start at one item and double while the items come quickly."""
    group: list[Any] = []
    size, began = 1, time.monotonic()
    for item in items:
        group.append(item)
        slow = time.monotonic() - began > _PATIENCE
        if slow or len(group) == size:
            yield group
            size = min(len(group) if slow else 2 * size, largest)
            group, began = [], time.monotonic()
    if group:
        yield group


def _path(source: Source) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def _read_ahead(items: Items) -> Items:
    """Finish a file of one cloud now; leave the rest of a file of many until it is wanted."""
    return itertools.chain(list(itertools.islice(items, 2)), items)


def _is_file(source: Source) -> bool:
    return _path(source) is not None or hasattr(source, "read")


def _clouds(source: Any, options: ReadOptions) -> Items:
    path, count = _path(source), options.count
    try:
        if not _is_file(source):
            yield Reading(None, _in_memory(source, count, options))
            return
        for cloud in io.read_clouds(
            source, count, format=options.format, columns=options.columns, seed=options.seed
        ):
            yield Reading(path, cloud)
    except PcclassError as error:
        yield Failure(path, str(error))


def _in_memory(source: Any, count: int, options: ReadOptions) -> Cloud:
    if not isinstance(source, Cloud):
        return Cloud(io.clean_cloud(source, count, columns=options.columns))
    points, colour = np.asarray(source.points), source.attributes.get("colour")
    colours = {} if colour is None else {"colour": np.array(colour)}
    if any(each.shape != (len(points), 3) for each in (points, *colours.values())):
        raise ReadError("a Cloud's points, and any colour, must have the shape (n, 3)")
    if any(each.dtype.kind not in "fiu" for each in (points, *colours.values())):
        raise ReadError("a Cloud's points, and any colour, must be numbers")
    if np.any(np.greater(colours.get("colour", 0), 1.01)):
        raise ReadError("a Cloud's colour must lie from 0 to 1")
    return replace(
        clean_blocks([Cloud(points, colours)], count), index=source.index, upright=source.upright
    )
