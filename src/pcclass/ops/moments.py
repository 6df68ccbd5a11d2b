"""The shape of the surface around a centre, as weighted moments of the points near it."""

import torch
from torch import Tensor

from pcclass.ops.dispatch import full_precision, with_kernels


def second_order(vectors: Tensor, axis: int = -1) -> Tensor:
    """Along an axis, x, y, z -> xx, yy, zz, xy, yz, zx."""
    x, y, z = vectors.unbind(axis)
    return torch.stack([x * x, y * y, z * z, x * y, y * z, z * x], axis)


@with_kernels
def local_moments(centres: Tensor, points: Tensor, radius: float) -> Tensor:
    """Sum 1, p and `second_order(p)` over the points p, weighted by (1 - d^2 / radius^2)^2.

    centres (B, M, 3), points (B, N, 3) -> (B, M, 10). A point further than `radius` from the
    centre has no weight, so no neighbour search is needed. Not differentiable.
    """
    ones = torch.ones_like(points[..., :1])
    powers = torch.cat([ones, points, second_order(points)], -1)
    squares = (centres * centres).sum(-1, keepdim=True)
    left = torch.cat([radius**2 - squares, 2 * centres, -torch.ones_like(centres)], -1)
    with full_precision(points):
        closeness = ((left / radius**2) @ powers[..., :7].transpose(1, 2)).relu()
        return (closeness * closeness) @ powers
