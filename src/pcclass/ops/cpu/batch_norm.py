"""Batch norm with its shortcut and activation on the CPU, in two passes each way."""

import math
from collections.abc import Callable
from inspect import unwrap

import numpy as np
import torch
from torch import Tensor, nn

from pcclass.ops import batch_norm as twins
from pcclass.ops.cpu.clouds import Clouds, each_cloud, one, stored
from pcclass.ops.cpu.edges import Forward, Gradients
from pcclass.ops.cpu.jit import as_array, kernel
from pcclass.ops.cpu.vectors import LANES, fma, if_less, load, maximum, store
from pcclass.ops.dispatch import with_gradient

_MOST_BLOCKS = 32  # Each has its own sums, so that no result depends on the thread count.
_FEWEST_VALUES = 2**17  # Below this, the calls cost more than the passes that they save.


@kernel
def _sums(blocks: Clouds, origin: np.ndarray) -> None:
    """Of the rows' offsets from `origin`, and of their squares."""
    for block in range(len(blocks[0])):
        rows, sums = one(blocks, block)
        count, width = rows.shape
        for row in range(count):
            for c in range(0, width, LANES):
                offset = load(rows, row * width + c) - load(origin, c)
                store(sums, c, load(sums, c) + offset)
                store(sums, width + c, fma(offset, offset, load(sums, width + c)))


@kernel
def _apply(blocks: Clouds, terms: np.ndarray, slope: float, has_shortcut: bool) -> None:
    for block in range(len(blocks[0])):
        rows, shortcut, out = one(blocks, block)
        count, width = rows.shape
        for row in range(count):
            for c in range(0, width, LANES):
                at = row * width + c
                value = fma(load(rows, at), load(terms, c), load(terms, width + c))
                if has_shortcut:
                    value += load(shortcut, at)
                store(out, at, maximum(value, value * slope))


@kernel
def _gradient_sums(blocks: Clouds, mean: np.ndarray, slope: float) -> None:
    """Of the gradient before the activation, and of its products with the centred rows."""
    for block in range(len(blocks[0])):
        rows, out, grad, sums = one(blocks, block)
        count, width = rows.shape
        for row in range(count):
            for c in range(0, width, LANES):
                at = row * width + c
                passed = load(grad, at) * if_less(0.0, load(out, at), 1.0, slope)
                store(sums, c, load(sums, c) + passed)
                product = fma(passed, load(rows, at) - load(mean, c), load(sums, width + c))
                store(sums, width + c, product)


@kernel
def _gradients(blocks: Clouds, terms: np.ndarray, slope: float, has_shortcut: bool) -> None:
    for block in range(len(blocks[0])):
        rows, out, grad, d_rows, d_shortcut = one(blocks, block)
        count, width = rows.shape
        for row in range(count):
            for c in range(0, width, LANES):
                at = row * width + c
                passed = load(grad, at) * if_less(0.0, load(out, at), 1.0, slope)
                pull = fma(load(rows, at), load(terms, width + c), load(terms, 2 * width + c))
                store(d_rows, at, fma(passed, load(terms, c), pull))
                if has_shortcut:
                    store(d_shortcut, at, passed)


def batch_norm(
    rows: Tensor, norm: nn.BatchNorm1d, slope: float | None, shortcut: Tensor | None = None
) -> Tensor:
    """See `ops.batch_norm.batch_norm`."""
    count, width = rows.shape
    joined = LANES // math.gcd(LANES, width)  # So many rows, end to end, make whole vectors.
    is_usual = norm.training and norm.momentum is not None
    if not is_usual or count % joined or rows.numel() < _FEWEST_VALUES:
        return unwrap(twins.batch_norm)(rows, norm, slope, shortcut)
    blocks = math.gcd(count // joined, _MOST_BLOCKS)
    leak, has_shortcut = np.float32(1 if slope is None else slope), shortcut is not None

    def in_blocks(*tensors: Tensor) -> list[Tensor]:
        return [tensor.view(blocks, -1, joined * width) for tensor in tensors]

    def table(*terms: Tensor) -> np.ndarray:
        return np.concatenate([array for array in map(as_array, terms) for _ in range(joined)])

    def summed(function: Callable[..., None], tensors: list[Tensor], *shared: object) -> Tensor:
        sums = np.zeros((blocks, 2, joined, width), np.float32)
        each_cloud(function, [*in_blocks(*tensors), torch.from_numpy(sums)], *shared)
        return torch.from_numpy(sums.sum(0, np.float64).sum(1))

    def forward(rows: Tensor, shortcut: Tensor, *parameters: Tensor) -> Forward:
        # Sums about one of the rows lose nothing to a mean that dwarfs the spread.
        origin, out = rows[0].float(), torch.empty_like(rows)
        offset, square = summed(_sums, [rows], table(origin)) / count
        mean, variance = (origin + offset).float(), (square - offset * offset).clamp_min(0).float()
        twins.track(norm, mean, variance, count)
        scale, shift = twins.affine(norm, mean, variance)
        each_cloud(_apply, in_blocks(rows, shortcut, out), table(scale, shift), leak, has_shortcut)
        return out, [rows, out, mean, scale, (variance + norm.eps).rsqrt()]

    def backward(grad: Tensor, *saved: Tensor) -> Gradients:
        rows, out, mean, scale, sharpness = saved
        d_bias, product = summed(_gradient_sums, [rows, out, grad], table(mean), leak).float()
        d_weight = product * sharpness
        pull = scale * sharpness * d_weight / -count
        terms = table(scale, pull, scale * d_bias / -count - pull * mean)
        d_rows = torch.empty_like(rows)
        d_shortcut = torch.empty_like(rows) if has_shortcut else d_rows
        tensors = in_blocks(rows, out, grad, d_rows, d_shortcut)
        each_cloud(_gradients, tensors, terms, leak, has_shortcut)
        return [d_rows, d_shortcut if has_shortcut else None, d_weight, d_bias]

    rows = stored(rows)
    shortcut = rows.detach() if shortcut is None else shortcut.to(rows.dtype).contiguous()
    return with_gradient(forward, backward, rows, shortcut, norm.weight, norm.bias)
