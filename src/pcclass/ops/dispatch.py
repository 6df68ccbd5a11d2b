"""Choosing between an operation's plain twin and its kernels, and joining kernels to autograd.

An operation is written once, in plain PyTorch, in `ops/<topic>.py`. A function of the same name
and signature in `ops/cpu/<topic>.py` (numba) or `ops/cuda/<topic>.py` (Triton) takes over for
tensors on that device. It must exist, unless `LEFT_TO_PYTORCH` lists it.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from importlib import import_module
from typing import Any, Literal, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from pcclass.ops.cuda import triton_is_usable

Backend = Literal["plain", "cpu", "cuda"]
Operation = TypeVar("Operation", bound=Callable[..., Any])
Forward = Callable[..., tuple[Tensor, Sequence[Tensor]]]
Backward = Callable[..., Sequence[Tensor | None]]

# Operations whose twin is also the fast form there: it is built of other kernels, or of PyTorch's.
LEFT_TO_PYTORCH = {
    "cpu": {"edge_scores", "edge_mix"},
    "cuda": {"attention_pool", "batch_norm", "edge_attention", "linear"},
}

_forced: ContextVar[Backend | None] = ContextVar("backend", default=None)


@contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Run every operation inside the block on `backend`, whatever its tensors' device."""
    token = _forced.set(backend)
    try:
        yield
    finally:
        _forced.reset(token)


@functools.cache
def _implementation(twin: Callable[..., Any], backend: str) -> Callable[..., Any]:
    has_kernels = backend == "cpu" or (backend == "cuda" and triton_is_usable())
    if not has_kernels or twin.__name__ in LEFT_TO_PYTORCH[backend]:
        return twin
    topic = twin.__module__.rpartition(".")[2]
    return getattr(import_module(f"pcclass.ops.{backend}.{topic}"), twin.__name__)


def is_tracing() -> bool:
    """Whether PyTorch is recording a graph, which can hold the twins but not the kernels."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def with_kernels(twin: Operation) -> Operation:
    """Make `twin`, whose first argument is a tensor, run as its device's kernel."""

    @functools.wraps(twin)
    def dispatch(first: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return twin(first, *args, **kwargs)
        return _implementation(twin, _forced.get() or first.device.type)(first, *args, **kwargs)

    return cast(Operation, dispatch)


class _Kernels(Function):
    @staticmethod
    def forward(ctx: Any, forward: Forward, backward: Backward, *tensors: Tensor) -> Tensor:
        out, saved = forward(*tensors)
        ctx.save_for_backward(*saved)
        ctx.gradients = backward
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        return None, None, *ctx.gradients(grad.contiguous(), *ctx.saved_tensors)


def with_gradient(forward: Forward, backward: Backward, *tensors: Tensor) -> Tensor:
    """Call `forward(*tensors) -> (result, tensors to save)`, and give the result.

    `backward(contiguous gradient, *saved)` returns a gradient or None for each of `tensors`.
    """
    return _Kernels.apply(forward, backward, *tensors)


def full_precision(tensor: Tensor) -> AbstractContextManager[Any]:
    """Switch autocast off on the tensor's device: 8 bits are too few for distances and angles."""
    device = tensor.device.type
    if torch.is_autocast_enabled(device):
        return torch.autocast(device, enabled=False)
    return nullcontext()


def working_type(tensor: Tensor) -> torch.dtype:
    """Autocast's type on the tensor's device, if that is on, and else the tensor's own."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else tensor.dtype


def working_precision(tensor: Tensor) -> Tensor:
    """The tensor in its `working_type`. Cast once, it is not cast again at each use."""
    return tensor.to(working_type(tensor))
