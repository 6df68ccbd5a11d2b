"""Running a kernel on each cloud of a batch of tensors."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from pcclass.ops.cpu.team import for_each
from pcclass.ops.cpu.vectors import LANES
from pcclass.runtime.threads import thread_count

Clouds = tuple[np.ndarray, ...]  # Arrays whose first axis is a run of clouds.


def _one(typing: Any, clouds: Any, cloud: Any) -> Any:
    """`tuple(array[cloud] for array in clouds)`, which numba cannot compile as written."""
    rows = [array.copy(ndim=array.ndim - 1) for array in clouds]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = zip(rows, clouds, cgutils.unpack_tuple(builder, values[0]), strict=True)
        items = [
            context.get_function(operator.getitem, row(kind, cloud))(builder, (array, values[1]))
            for row, kind, array in arrays
        ]
        return context.make_tuple(builder, signature.return_type, items)

    return types.Tuple(rows)(clouds, cloud), emit


one: Any = intrinsic(_one)


def each_cloud(function: Callable[..., None], tensors: Sequence[Tensor], *shared: Any) -> None:
    """Call `function(clouds, *shared)` on one run of the contiguous tensors' rows a thread.

    A call for each cloud would leave the threads queueing for the GIL.
    """
    arrays = [_bits(tensor.detach()).numpy() for tensor in tensors]
    count = len(arrays[0])
    runs = min(count, thread_count())

    def call(run: int) -> None:
        rows = slice(run * count // runs, (run + 1) * count // runs)
        function(tuple(array[rows] for array in arrays), *shared)

    for_each(call, runs)


def _bits(tensor: Tensor) -> Tensor:
    return tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor


def channels(tensor: Tensor) -> Tensor:
    """A tensor whose last axis is whole vectors, as kernels need."""
    if tensor.shape[-1] % LANES:
        raise ValueError(f"the width must be a multiple of {LANES}, not {tensor.shape[-1]}")
    return tensor


def stored(tensor: Tensor) -> Tensor:
    """`floats`, but bfloat16 stays so, for kernels that only `load` and `store` it."""
    return tensor.contiguous() if tensor.dtype == torch.bfloat16 else floats(tensor)


def floats(tensor: Tensor) -> Tensor:
    """A tensor as contiguous float32, copied only if it must be."""
    return tensor.to(torch.float32).contiguous()
