"""The maximum and the mean of each group's rows, in one reading of it."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pcclass.ops.cuda.launching import blocks, kernel, launch
from pcclass.ops.cuda.tiles import program
from pcclass.ops.dispatch import with_gradient

_ROWS, _CHUNK = tl.constexpr(8), tl.constexpr(32)


@triton.jit
def _columns(width: tl.tensor) -> tuple:
    """This program's group, and its channels."""
    chunks = tl.cdiv(width, _CHUNK)
    return program() // chunks, (program() % chunks).to(tl.int32) * _CHUNK + tl.arange(0, _CHUNK)


@kernel
def _pool(
    groups: tl.tensor, out: tl.tensor, winners: tl.tensor, k: tl.tensor, width: tl.tensor
) -> None:
    group, channels = _columns(width)
    used = channels < width
    best = tl.full((_ROWS, _CHUNK), -float("inf"), tl.float32)
    best_rows = tl.zeros((_ROWS, _CHUNK), tl.int32)
    sums = tl.zeros((_ROWS, _CHUNK), tl.float32)
    for start in range(0, k, _ROWS):
        rows = start + tl.arange(0, _ROWS)[:, None]
        inside = (rows < k) & used[None, :]
        places = (group * k + rows) * width + channels[None, :]
        values = tl.load(groups + places, inside, 0.0).to(tl.float32)
        is_better = inside & (values > best)
        best, best_rows = tl.where(is_better, values, best), tl.where(is_better, rows, best_rows)
        sums += values
    largest = tl.max(best, 0)
    winner = tl.min(tl.where(best == largest[None, :], best_rows, k), 0)
    tl.store(out + 2 * group * width + channels, largest, used)
    tl.store(out + (2 * group + 1) * width + channels, tl.sum(sums, 0) / k, used)
    tl.store(winners + group * width + channels, winner, used)


@kernel
def _pool_backward(
    d_groups: tl.tensor, grad: tl.tensor, winners: tl.tensor, k: tl.tensor, width: tl.tensor
) -> None:
    group, channels = _columns(width)
    channels = channels[None, :]
    used = channels < width
    d_largest = tl.load(grad + 2 * group * width + channels, used, 0.0)
    share = tl.load(grad + (2 * group + 1) * width + channels, used, 0.0) / k
    winner = tl.load(winners + group * width + channels, used, 0)
    for start in range(0, k, _ROWS):
        rows = start + tl.arange(0, _ROWS)[:, None]
        change = tl.where(rows == winner, share + d_largest, share)
        tl.store(d_groups + (group * k + rows) * width + channels, change, (rows < k) & used)


def max_and_mean(groups: Tensor) -> Tensor:
    """See `ops.groups.max_and_mean`. Groups are large, so bf16 ones are read as they are."""
    (*leading, k, width), dtype = groups.shape, groups.dtype
    programs = groups.shape[:-2].numel() * blocks(width, _CHUNK.value)

    def forward(groups: Tensor) -> Any:
        out = groups.new_empty(*leading, 2, width, dtype=torch.float32)
        winners = groups.new_empty(*leading, width, dtype=torch.int32)
        launch(_pool, programs, groups, out, winners, k, width, warps=1)
        return out, [winners]

    def backward(grad: Tensor, winners: Tensor) -> Any:
        d_groups = grad.new_empty(*leading, k, width, dtype=dtype)
        launch(_pool_backward, programs, d_groups, grad, winners, k, width, warps=1)
        return [d_groups]

    return with_gradient(forward, backward, groups.contiguous())
