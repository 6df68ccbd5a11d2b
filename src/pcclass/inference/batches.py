"""Reading a stream of files and arrays into batches of clouds, in order."""

import functools
import itertools
import os
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from pcclass import io
from pcclass.errors import PcclassError
from pcclass.inference.answers import Failure
from pcclass.runtime import threads
from pcclass.runtime.files import StrPath

Source = StrPath | BinaryIO | np.ndarray
# Finished clouds wait no longer than this, in seconds, for a slow one to fill their batch.
_PATIENCE = 0.05
# Each reader may hold a large file's working set, and more would only queue for the GIL.
_MOST_READERS = 4


@dataclass(frozen=True)
class Reading:
    """One cloud of a source."""

    path: str | None
    cloud: io.Cloud


Items = Iterator[Reading | Failure]


def read_batches(
    sources: Iterable[Source],
    count: int,
    size: int,
    *,
    format: str | None,
    columns: str | None,
    seed: int,
) -> Iterator[list[Reading | Failure]]:
    """Read up to `count` points a cloud, in batches of at most `size` clouds."""
    read = functools.partial(_read, count=count, format=format, columns=columns, seed=seed)
    pool = ThreadPoolExecutor(min(threads.thread_count(), _MOST_READERS))

    def start(source: Source) -> Future[Items] | Items:
        # An array or a stream is copied at once, as its owner may go on to reuse or close it.
        items = read(source)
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


def _read(source: Any, count: int, format: str | None, columns: str | None, seed: int) -> Items:
    path = _path(source)
    try:
        if path is not None or hasattr(source, "read"):
            for cloud in io.read_clouds(source, count, format=format, columns=columns, seed=seed):
                yield Reading(path, cloud)
        else:
            yield Reading(None, io.Cloud(io.clean_cloud(source, count)))
    except PcclassError as error:
        yield Failure(path, str(error))
