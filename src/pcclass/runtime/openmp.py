"""How many threads PyTorch's operations use, set for one thread and one block at a time.

`torch.set_num_threads` would also change what the caller's other threads start with.
"""

import ctypes
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from pcclass.runtime import threads

_is_forked = False


@functools.cache
def linked(name: str) -> Any:
    """The C function `name` of the OpenMP or MKL library that PyTorch links, or None."""
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)


@contextmanager
def torch_threads(count: int | None = None) -> Iterator[None]:
    """Let this thread's PyTorch operations use `count` threads. Also a decorator.

    The default is the count given to `pcclass.set_threads`, and without one PyTorch's own.
    """
    before = torch.get_num_threads()
    count = 1 if _is_forked else count or threads.requested_threads() or before
    if count == before:
        yield
        return
    set_openmp = linked("omp_set_num_threads") or torch.set_num_threads
    set_mkl = linked("MKL_Set_Num_Threads_Local") or (lambda count: 0)
    set_openmp(count)
    mkl_before = set_mkl(count)
    try:
        yield
    finally:
        set_openmp(before)
        set_mkl(mkl_before)


def _work_alone() -> None:
    """A forked child inherits OpenMP's team but not its threads, and would wait for ever."""
    global _is_forked
    _is_forked = True
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_work_alone)
