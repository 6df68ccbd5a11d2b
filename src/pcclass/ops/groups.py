"""What Point-Sim and Point-SimP do to groups of features. Equation numbers are their paper's.

A group is a (K, C) block: a centre's K neighbours, or a cloud's K centres. The kernels need C to
be a multiple of 16, and are differentiable in the features.
"""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from pcclass.ops.dispatch import full_precision, with_kernels
from pcclass.ops.edges import edge_values

SIMAM_LAMBDA = 1e-4
LENGTH_FLOOR = 1e-8  # Keeps the kernels' gradient of a zero vector's length finite.


@functools.cache
def wave_table(width: int, alpha: float, beta: float, interleaved: bool = False) -> np.ndarray:
    """Equations 10 and 11 as (4, width): each channel's frequency along x, y and z, and its phase.

    An axis has a third of the channels, sines and cosines in turn from frequency alpha down.
    With `interleaved` the axes take turns, so the width need not be a multiple of 6.
    """
    channel = np.arange(width)
    axis, place = np.divmod(channel, 3)[::-1] if interleaved else np.divmod(channel, width // 3)
    frequency = alpha / beta ** (place // 2 / math.ceil(width / 6))
    return np.array([*np.eye(3)[:, axis] * frequency, place % 2 * np.pi / 2], np.float32)


def trigonometric(points: Tensor, waves: Tensor) -> Tensor:
    """The embedding of points (..., 3) by a `wave_table` (4, C): (..., C)."""
    with full_precision(points):
        return (points @ waves[:3]).add_(waves[3]).sin_()


def squash(groups: Tensor) -> Tensor:
    """Shrink each row of (..., K, C) to a length under 1."""
    length = torch.linalg.vector_norm(groups, dim=-1, keepdim=True)
    return groups * (length / (1 + length * length))


def res_simam(groups: Tensor) -> Tensor:
    """Equations 12 and 13: strengthen the rows of (..., K, C) that stand out in a channel."""
    deviations = (groups - groups.mean(-2, keepdim=True)).square_()
    variances = deviations.sum(-2, keepdim=True) / max(groups.shape[-2] - 1, 1)
    gates = deviations.div_(4 * (variances + SIMAM_LAMBDA)).add_(0.5).sigmoid_()
    return torch.addcmul(groups, groups, gates)


@with_kernels
def squash_attend(groups: Tensor) -> Tensor:
    """Algorithm 1 on (..., K, C)."""
    return res_simam(squash(groups.float()))


def geometry(expanded: Tensor, offsets: Tensor, waves: Tensor) -> Tensor:
    """Equation 4 on expanded features (B, M, k, C) and their points' offsets (B, M, k, 3)."""
    return squash_attend(expanded.relu() + trigonometric(offsets, waves))


@with_kernels
def edge_geometry(
    centre: Tensor, neighbour: Tensor, index: Tensor, offsets: Tensor, waves: Tensor
) -> Tensor:
    """`geometry` of a graph's edges (see `ops.edges`), with no gradient for offsets or waves."""
    return geometry(edge_values(centre, neighbour, index), offsets, waves)


@with_kernels
def max_and_mean(groups: Tensor) -> Tensor:
    """(..., K, C) -> (..., 2, C). The first of equal maxima gets the gradient."""
    # `amax` is quicker, but shares the gradient between equal maxima.
    largest = groups.max(-2).values if groups.requires_grad else groups.amax(-2)
    return torch.stack([largest, groups.mean(-2)], -2)
