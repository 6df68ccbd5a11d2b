"""Centring and scaling tensors of clouds, as `clouds.normalise` does arrays."""

import torch
from torch import Tensor


def normalise(points: Tensor, distinct: Tensor | None = None) -> Tensor:
    """Centre (B, N, 3) clouds on their means and fit them in the unit sphere.

    Points past each cloud's first `distinct` (B, 1) are repeats, and stay out of its mean.
    """
    if distinct is None:
        centred = points - points.mean(1, keepdim=True)
    else:
        is_distinct = torch.arange(points.shape[1], device=points.device) < distinct
        centred = points - (is_distinct / distinct.to(points.dtype))[:, None] @ points
    radii = torch.linalg.vector_norm(centred, dim=2, keepdim=True).amax(dim=1, keepdim=True)
    return centred / radii.clamp_min(torch.finfo(radii.dtype).tiny)


def normalise_raw(points: Tensor) -> Tensor:
    """`normalise` to float32, for clouds in any unit and place, whose squares may overflow."""
    points = points - points[:, :1]
    return normalise((points / points.abs().amax((1, 2), keepdim=True)).float())
