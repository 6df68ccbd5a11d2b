"""Running kernels on PyTorch's own OpenMP threads.

Between its operations those threads spin, so threads of ours would have to share cores with them.
"""

import ctypes
import functools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import torch

from pcclass.runtime import openmp, threads

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def _start_team() -> Any:
    """`GOMP_parallel(task, data, threads, flags)`, if PyTorch links a runtime that has it."""
    start = openmp.linked("GOMP_parallel")
    if start is not None:
        start.argtypes = [_Task, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
        start.restype = None
    return start


def for_each(function: Callable[[int], object], count: int) -> None:
    """`threads.for_each`, for a function that runs kernels, not PyTorch operations."""
    size = torch.get_num_threads()
    if min(count, size) < 2 or size != threads.usable_threads() or _start_team() is None:
        return threads.for_each(function, count)
    indices = iter(range(count))
    errors: list[BaseException] = []

    def take_until_done() -> Iterator[None]:
        try:
            yield
            for index in indices:
                function(index)
        except BaseException as error:  # None can pass through C, not even Ctrl-C.
            errors.append(error)
            deque(indices, maxlen=0)

    # Ctrl-C can strike on entering a function, before any `try`. So each thread resumes a generator
    # that already waits inside one, and gets there through built-ins alone.
    members = [take_until_done() for _ in range(size)]
    deque(map(next, members), maxlen=0)
    _start_team()(_Task(functools.partial(next, map(next, members))), None, size, 0)
    if errors:
        raise errors[0]
