"""Training-free descriptors of where a cloud's surface lies and how it is shaped there.

Each descriptor ignores something different (mirroring, a turn about one axis, any turn), so that
a head can lean on the ones that suit its data. Inside this module points come last, (B, C, N),
because PyTorch is several times faster along long rows.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pcclass.ops.moments import local_moments, second_order

AXES = "xyz"
# In the unit sphere, lengths below this are noise: it keeps flat and thin clouds finite.
_THIN = 0.02
# Where each entry of a 3 x 3 matrix lies in `second_order`.
_MATRIX = [0, 3, 5, 3, 1, 4, 5, 4, 2]


@dataclass(frozen=True)
class GeometryConfig:
    """Every setting that shapes the descriptors."""

    radius: float = 0.3
    cells: int = 6


def describe(points: Tensor, config: GeometryConfig) -> dict[str, Tensor]:
    """Clouds (B, N, 3), centred in the unit sphere -> named descriptors, each (B, D)."""
    sums = local_moments(points, points, config.radius).mT.contiguous()
    points = points.mT.contiguous()
    spread, offset = _local_shape(points, sums, config.radius)
    matrix = spread[:, _MATRIX].unflatten(1, (3, 3))
    kind = _surface_kind(spread, offset)

    low, high = points.amin(2, keepdim=True) - _THIN, points.amax(2, keepdim=True) + _THIN
    in_box = _soft_cells((points - low) / (high - low), config.cells).unbind(1)
    diagonal, mixed = spread.split(3, 1)
    anisotropy = [3 * diagonal - diagonal.sum(1, keepdim=True), 3 * 2**0.5 * mixed]
    grid = _pool([*anisotropy, offset], *in_box)

    descriptors = {"radial": _radial(points, matrix, offset, kind, config.cells)}
    for axis, name in enumerate(AXES):
        descriptors[f"grid-{name}"] = _folded(grid, axis)
        descriptors[f"profile-{name}"] = _profile(points, matrix, offset, kind, in_box[axis], axis)
        descriptors[f"proportions-{name}"] = _proportions(points, axis)
    return {name: values.flatten(1) for name, values in descriptors.items()}


def _local_shape(points: Tensor, sums: Tensor, radius: float) -> tuple[Tensor, Tensor]:
    """The covariance (B, 6, N), of unit trace, and the mean offset (B, 3, N) near each point."""
    mean, squares = (sums[:, 1:] / sums[:, :1]).split([3, 6], 1)
    covariance = squares - torch.cat([mean * mean, mean * mean.roll(-1, 1)], 1)
    trace = covariance[:, :3].sum(1, keepdim=True)
    return covariance / (trace + (_THIN / 2) ** 2), (mean - points) * (5 / radius)


def _surface_kind(spread: Tensor, offset: Tensor) -> Tensor:
    """(B, 3, N), each about 0 to 1: not a line, not a plane, at an edge. None changes with pose."""
    xx, yy, zz, xy, yz, zx = spread.unbind(1)
    minors = xx * yy + yy * zz + zz * xx - xy * xy - yz * yz - zx * zx
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * zx) + zx * (xy * yz - yy * zx)
    solid = (27 * determinant + 0.01).clamp(min=0).sqrt()
    return torch.stack([3 * minors, solid, _dot(offset, offset)[:, 0].sqrt() / 1.5], 1)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    """(..., 3, N) twice -> (..., 1, N)."""
    return (first * second).sum(-2, keepdim=True)


def _soft_cells(position: Tensor, cells: int) -> Tensor:
    """Positions (..., N) from 0 to 1 -> each one's shares (..., cells, N) of equal cells."""
    centres = torch.arange(cells, device=position.device)[:, None] + 0.5
    gaps = position[..., None, :] * cells - centres
    # The floor keeps products of shares clear of denormal numbers, which are slow.
    shares = gaps.square_().mul_(-2).clamp_(min=-16).exp_()
    return shares.div_(shares.sum(-2, keepdim=True))


def _pool(attributes: list[Tensor], *shares: Tensor) -> Tensor:
    """Sum mass and attributes (B, C, N) over a grid, given each point's shares along its axes.

    Returns (B, cells, ..., cells, 1 + C), divided by the root of each cell's mass, so that thin
    parts count beside large faces.
    """
    values = torch.cat([torch.ones_like(shares[0][:, :1]), *attributes], 1)
    cells = (shares[0][:, :, None] * shares[1][:, None]).flatten(1, 2)
    for along in shares[2:]:
        values = (along[:, :, None] * values[:, None]).flatten(1, 2)
    sums = (cells @ values.mT).view(len(cells), *(along.shape[1] for along in shares), -1)
    means = sums / cells.shape[2]
    return means / (means[..., :1] + 1e-4).sqrt()


def _folded(grid: Tensor, axis: int) -> Tensor:
    """The mean and deviation of a grid over its four mirror images that keep `axis`."""
    across = [other for other in range(3) if other != axis]
    images = [grid]
    for other in across:
        signs = torch.ones(3, device=grid.device)
        signs[other] = -1
        channel_signs = torch.cat([signs.new_ones(1), second_order(signs), signs])
        images += [image.flip(1 + other) * channel_signs for image in images]
    quarter = torch.stack(images)
    for other in across:
        quarter = quarter.narrow(2 + other, 0, (grid.shape[1] + 1) // 2)
    mean = quarter.mean(0)
    return torch.cat([mean, (quarter - mean).square().mean(0).sqrt()], -1)


def _outward(points: Tensor) -> tuple[Tensor, Tensor]:
    """Each point's distance (B, N), as a share of the largest, and direction (B, 3, N)."""
    distance = _dot(points, points).sqrt()
    share = distance / (distance.amax(2, keepdim=True) + _THIN)
    return share[:, 0], points / (distance + _THIN)


def _profile(
    points: Tensor, matrix: Tensor, offset: Tensor, kind: Tensor, heights: Tensor, axis: int
) -> Tensor:
    """A grid of height along `axis` by distance from it, which a turn about `axis` leaves alone."""
    across = points.clone()
    across[:, axis] = 0
    distance, outward = _outward(across)
    stretched = _dot(matrix, outward[:, None])[:, :, 0]
    attributes = [
        3 * matrix[:, axis, axis, None] - 1,
        3 * _dot(stretched, outward) - 1,
        4 * stretched[:, axis, None],
        offset[:, axis, None],
        _dot(offset, outward),
        2 * kind - 1,
    ]
    return _pool(attributes, heights, _soft_cells(distance, heights.shape[1]))


def _radial(points: Tensor, matrix: Tensor, offset: Tensor, kind: Tensor, cells: int) -> Tensor:
    """A grid of distance from the centre by kind of surface, which any turn leaves alone."""
    distance, outward = _outward(points)
    stretch = _dot(_dot(matrix, outward[:, None])[:, :, 0], outward)
    solid, edge = _soft_cells(kind[:, 1:].clamp(0, 1), 4).unbind(1)
    attributes = [3 * stretch - 1, _dot(offset, outward)]
    return _pool(attributes, _soft_cells(distance, cells), solid, edge)


def _proportions(points: Tensor, axis: int) -> Tensor:
    """(B, 5): the logarithms of the extents along `axis` and across it, at any turn about it."""
    height, u, v = points[:, axis], points[:, axis - 1], points[:, axis - 2]
    uu, vv, uv = (u * u).mean(1), (v * v).mean(1), (u * v).mean(1)
    middle, gap = (uu + vv) / 2, torch.hypot((uu - vv) / 2, uv)
    squares = torch.stack([(height * height).mean(1), middle + gap, middle - gap], -1)
    reaches = torch.stack([(height.amax(1) - height.amin(1)) / 2, torch.hypot(u, v).amax(1)], -1)
    return (torch.cat([squares.clamp(min=0).sqrt(), reaches], -1) + _THIN).log()
