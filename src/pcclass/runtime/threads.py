"""The thread count, and loops that spread work over that many threads."""

import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from pcclass.errors import UsageError

Item = TypeVar("Item")
Result = TypeVar("Result")

_requested: int | None = None
_this_thread = threading.local()


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on; None means every core this process may use."""
    global _requested
    if count is not None and count < 1:
        raise UsageError(f"the thread count must be at least 1, not {count}")
    _requested = count


def requested_threads() -> int | None:
    """The count given to `set_threads`, if any."""
    return _requested


def thread_count() -> int:
    """How many threads work is spread over."""
    if _requested:
        return _requested
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _mark_as_worker() -> None:
    _this_thread.is_worker = True


@functools.cache
def _pool(count: int, process: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(count, "pcclass", initializer=_mark_as_worker)


def usable_threads() -> int:
    """`thread_count`, but 1 inside a loop that already has them all."""
    return 1 if getattr(_this_thread, "is_worker", False) else thread_count()


def _submit(function: Callable[..., Result], *arguments: object) -> Future[Result]:
    pool = _pool(thread_count(), os.getpid())
    return pool.submit(contextvars.copy_context().run, function, *arguments)


def map_in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on all threads, reading only a little ahead. Nested calls run on their own thread."""
    count = usable_threads()
    if count == 1:
        yield from map(function, items)
        return
    running: deque[Future[Result]] = deque()
    try:
        for item in items:
            running.append(_submit(function, item))
            if len(running) > 2 * count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()


def for_each(function: Callable[[int], object], count: int) -> None:
    """Call `function(0)` to `function(count - 1)` on all threads. It should release the GIL."""
    indices = iter(range(count))

    def take_until_done() -> None:
        for index in indices:
            function(index)

    # The caller works too, as a short job can be over before a sleeping thread has woken.
    helpers = [_submit(take_until_done) for _ in range(min(count, usable_threads()) - 1)]
    try:
        take_until_done()
    finally:
        deque(indices, maxlen=0)  # After an error or Ctrl-C, the helpers take nothing more.
        started = [helper for helper in helpers if not helper.cancel()]
    for helper in started:
        helper.result()
