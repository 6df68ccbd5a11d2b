"""Point-SimP's operations on groups of features, differentiable in the features.

A group is a (K, C) block: a centre's K neighbours, or a cloud's K centres. The kernels need C to
be a multiple of 16.
"""

import torch
from torch import Tensor

from pcclass.ops.dispatch import full_precision, with_kernels
from pcclass.ops.edges import edge_values

ENERGY_FLOOR = 1e-4  # SimAM's lambda.
LENGTH_FLOOR = 1e-8  # Keeps the gradient of a zero vector's length finite.


def trigonometric(points: Tensor, waves: Tensor) -> Tensor:
    """Equation 11. points (..., 3), waves (4, C): three rows of frequencies and one of phases."""
    with full_precision(points):
        return torch.sin(points @ waves[:3] + waves[3])


@with_kernels
def squash_attend(groups: Tensor) -> Tensor:
    """Algorithm 1 on (..., K, C): Squash over the channels, then ResSimAM over the K rows."""
    groups = groups.float()
    squares = (groups * groups).sum(-1, keepdim=True)
    squashed = groups * ((squares + LENGTH_FLOOR).sqrt() / (1 + squares))
    deviations = (squashed - squashed.mean(-2, keepdim=True)).square()
    variances = deviations.sum(-2, keepdim=True) / (groups.shape[-2] - 1)
    return squashed * torch.sigmoid(deviations / (4 * (variances + ENERGY_FLOOR)) + 0.5) + squashed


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
    return torch.stack([groups.max(-2).values, groups.mean(-2)], -2)
