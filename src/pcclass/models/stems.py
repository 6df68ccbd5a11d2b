"""The stems that make the `lite` networks cheap: a few centres stand for the whole cloud."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pcclass.models.layers import Dense
from pcclass.ops.dispatch import full_precision
from pcclass.ops.groups import trigonometric, wave_table
from pcclass.ops.moments import local_moments, second_order


def patches(centres: Tensor, points: Tensor, radius: float) -> tuple[Tensor, Tensor, list[Tensor]]:
    """The ball round each centre (B, M, 3) among points (B, N, 3), in terms of about unit size.

    Gives its mean's offset (B, 3, M), its covariance over its trace (B, 6, M), and its spread and
    density, each (B, 1, M). Channels go first, so that the arithmetic runs along the centres.
    """
    sums = local_moments(centres, points, radius).transpose(1, 2)
    mass = sums[:, :1]
    mean = sums[:, 1:4] / mass
    covariance = (sums[:, 4:] / mass - second_order(mean, 1)) / radius**2
    spread = covariance[:, :3].sum(1, keepdim=True).relu() + 0.04
    density = (mass / (points.shape[1] * radius**2)).log()
    offset = 3 * (mean - centres.transpose(1, 2)) / radius
    return offset, covariance / spread, [2 * spread.sqrt(), density / 2]


class Stem(nn.Module):
    """A few centres, each described by the surface around it.

    The balls have fixed radii and hold shares of the cloud, so that a description depends neither
    on the number of points nor on repeats.
    """

    waves: Tensor

    def __init__(self, radii: Sequence[float], width: int) -> None:
        super().__init__()
        self.radii = radii
        waves = torch.tensor(wave_table(24, 16, 16, interleaved=True))
        self.register_buffer("waves", waves, persistent=False)
        self.mlp = nn.Sequential(Dense(27 + 11 * len(radii), width, 0), Dense(width, width, 0))

    def forward(self, centres: Tensor, points: Tensor) -> Tensor:
        """Centres (B, M, 3) among points (B, N, 3) -> (B, M, width)."""
        parts = [centres.transpose(1, 2), trigonometric(centres, self.waves).transpose(1, 2) / 2]
        for radius in self.radii:
            offset, shape, sizes = patches(centres, points, radius)
            parts += [offset, 2 * shape, *sizes]
        return self.mlp(torch.cat(parts, 1).transpose(1, 2).contiguous())


class FoldedStem(nn.Module):
    """`Stem`, with further terms that stay the same when an axis is reversed or the cloud turned.

    A network could learn these from signed terms alone, but takes many more epochs to.
    """

    def __init__(self, radii: Sequence[float], width: int) -> None:
        super().__init__()
        self.radii = radii
        self.mlp = nn.Sequential(Dense(34 + 21 * len(radii), width, 0), Dense(width, width, 0))

    def forward(self, centres: Tensor, points: Tensor) -> Tensor:
        """Centres (B, M, 3) among points (B, N, 3) -> (B, M, width)."""
        with full_precision(points):
            # Channels go first here, so that the arithmetic runs along the centres.
            position = centres.transpose(1, 2).contiguous()
            parts, side, outward = _place(position)
            for radius in self.radii:
                offset, shape, sizes = patches(centres, points, radius)
                parts += [*_patch(offset, shape, side, outward), *sizes]
        return self.mlp(torch.cat(parts, 1).transpose(1, 2).contiguous())


def _place(position: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
    """Where (B, 3, M) centres lie in the object, as 34 channels of about unit size.

    Also gives each centre's side of the bounding box (-1 to 1) and its direction from the middle.
    """
    low, high = position.amin(2, keepdim=True), position.amax(2, keepdim=True)
    half = (high - low) / 2 + 0.02
    in_box = (position - (high + low) / 2) / half
    near_face = (-12 * half * (1.02 - in_box.abs())).exp()
    angle = torch.pi * in_box
    squares = position * position
    distance = (squares.sum(1, keepdim=True) + 1e-4).sqrt()
    deviation = (squares.mean(2, keepdim=True) + 1e-3).sqrt()
    skew = (squares * position).mean(2, keepdim=True) / deviation**3
    whole = torch.cat([half.log(), 4 * deviation / half - 2, 2 * skew.abs()], 1)
    parts = [2 * position, in_box, 0.7 * angle.sin(), 3 * position.abs() - 1, 4 * distance - 2]
    parts += [angle.cos(), 0.7 * (2 * angle).cos(), near_face, (2 * in_box * skew).tanh()]
    parts += [whole.expand(-1, -1, position.shape[2])]
    return parts, (3 * in_box).clamp(-1, 1), position / distance


def _patch(offset: Tensor, shape: Tensor, side: Tensor, outward: Tensor) -> list[Tensor]:
    """A patch's mean offset (B, 3, M) and covariance of unit trace (B, 6, M), as 19 channels."""
    diagonal, mixed = shape[:, :3], shape[:, 3:]
    xx, yy, zz, xy, yz, zx = shape.split(1, 1)
    volume = xx * (yy * zz - yz * yz) - yy * zx * zx - zz * xy * xy + 2 * xy * yz * zx
    straightness = (diagonal * diagonal + 2 * mixed * mixed).sum(1, keepdim=True)
    along = second_order(outward, 1) * shape
    radial = (along[:, :3] + 2 * along[:, 3:]).sum(1, keepdim=True)
    next_side = torch.cat([side[:, 1:], side[:, :1]], 1)
    signed = [offset, 3 * mixed]
    folded = [offset * side, 3 * diagonal - 1, 3 * mixed * side * next_side]
    turned = [(100 * volume.relu() + 0.01).sqrt(), 4 * straightness - 1, 3 * radial - 1]
    return [*signed, *folded, *turned, (offset * outward).sum(1, keepdim=True)]
