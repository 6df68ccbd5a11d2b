"""Random changes to a batch of clouds, on its own device, from torch's global generator."""

import math

import torch
from torch import Tensor

from pcclass.ops.normalise import normalise
from pcclass.training.recipes import Augmentation


def augment(points: Tensor, augmentation: Augmentation, count: int) -> Tensor:
    """Turn (B, P, 3) normalised clouds into (B, count, 3) changed ones, in a new point order."""
    if augmentation.jitter:  # Before points are repeated, so that repeats stay exact.
        points = points + augmentation.jitter * torch.randn_like(points)
    share = 1 - augmentation.dropout * torch.rand(len(points), 1, device=points.device)
    kept = (share * min(count, points.shape[1])).ceil().int()
    points = normalise(_resample(points, kept, count) @ _linear_maps(points, augmentation), kept)
    return points + augmentation.shift * _signed_uniform(points, 1, 3)


def mix(points: Tensor, targets: Tensor, share: float) -> tuple[Tensor, Tensor]:
    """Splice the first `share` of (B, P, 3) clouds with batch mates, across a random plane.

    The (B, K) class weights `targets` are mixed by the points that each cloud gave. Spliced
    clouds come out sorted along the plane's normal, so `augment` must follow.
    """
    count, size = round(share * len(points)), points.shape[1]
    if count == 0:
        return points, targets
    normals = torch.randn(count, 3, 1, device=points.device)
    own, mates = (
        clouds.take_along_dim((clouds @ normals).argsort(dim=1), dim=1)
        for clouds in (points[:count], points.roll(-1, 0)[:count])
    )
    kept = torch.rand(count, 1, device=points.device)
    is_own = torch.arange(size, device=points.device) < kept * size
    spliced = torch.where(is_own[..., None], own, mates)
    weights = targets.roll(-1, 0)[:count].lerp(targets[:count], kept)
    return torch.cat([spliced, points[count:]]), torch.cat([weights, targets[count:]])


def _signed_uniform(points: Tensor, *shape: int) -> Tensor:
    return points.new_empty(len(points), *shape).uniform_(-1, 1)


def _resample(points: Tensor, kept: Tensor, count: int) -> Tensor:
    """Draw `kept` (B, 1) points of each cloud, and repeat them up to `count` as inference does."""
    batch, size, device = len(points), points.shape[1], points.device
    # One permutation serves the batch: each cloud's draw is still uniform, and nothing is sorted.
    order = torch.randperm(size, device=device)
    chosen = order[torch.arange(count, device=device, dtype=torch.int32) % kept]
    rows = chosen + size * torch.arange(batch, device=device)[:, None]
    return points.flatten(0, 1).index_select(0, rows.flatten()).view(batch, count, 3)


def _linear_maps(points: Tensor, augmentation: Augmentation) -> Tensor:
    """(B, 3, 3) matrices that stretch, mirror and then turn row vectors."""
    stretch = (math.log(augmentation.scale) * _signed_uniform(points, 3)).exp()
    stretch[:, 0] *= 1 - 2 * (torch.rand(len(points), device=points.device) < augmentation.mirror)
    angle = math.radians(augmentation.turn) * _signed_uniform(points)
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    turn = torch.stack([cos, zero, -sin, zero, zero + 1, zero, sin, zero, cos], dim=1)
    return stretch[:, :, None] * turn.view(-1, 3, 3)
