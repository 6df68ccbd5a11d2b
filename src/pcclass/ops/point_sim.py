"""Point-Sim's embedding and local stage. Equation numbers are the paper's."""

from typing import NamedTuple

import torch
from torch import Tensor

from pcclass.ops.dispatch import with_kernels
from pcclass.ops.groups import max_and_mean, res_simam, squash, trigonometric, wave_table
from pcclass.ops.sampling import gather

# Added to a spread before dividing by it.
EPSILON = 1e-5
# The same for one axis. It is larger, so that a flat object's rounding noise is not magnified.
AXIS_EPSILON = 1e-3


class StageOptions(NamedTuple):
    """How a stage treats its neighbourhoods; `models.point_sim.PointSimConfig` explains each."""

    alpha: float
    beta: float
    squash: bool
    simam: bool
    point_nn: bool


def _spread(values: Tensor, axes: tuple[int, ...]) -> Tensor:
    """The root mean square over `axes`, which never include the batch."""
    norms = torch.linalg.vector_norm(values, dim=axes[-1], keepdim=True)
    return (norms.square().mean(axes, keepdim=True) / values.shape[axes[-1]]).sqrt()


@with_kernels
def embed(points: Tensor, width: int, alpha: float, beta: float) -> Tensor:
    """Equations 10 and 11: (B, N, 3) -> (B, N, width)."""
    return trigonometric(points, points.new_tensor(wave_table(width, alpha, beta)))


@with_kernels
def pool_neighbours(
    points: Tensor, features: Tensor, centres: Tensor, neighbours: Tensor, options: StageOptions
) -> Tensor:
    """Equations 3 to 6: one stage's features (B, M, 2C).

    `centres` (B, M) and `neighbours` (B, M, k) index `points` (B, N, 3) and `features` (B, N, C).
    """
    offsets = gather(points, neighbours) - gather(points, centres)[:, :, None]
    if options.point_nn:
        offsets /= _spread(offsets, (1, 2, 3)) + EPSILON
        own = gather(features, centres)[:, :, None]
        others = gather(features, neighbours).sub_(own)
        others /= _spread(others, (1, 2, 3)) + EPSILON
    else:
        offsets /= _spread(offsets, (1, 2)) + AXIS_EPSILON
        features = features / (_spread(features, (1, 2)) + EPSILON)
        own, others = gather(features, centres)[:, :, None], gather(features, neighbours)

    local = torch.cat([others, own.expand_as(others)], 3)
    waves = wave_table(local.shape[3], options.alpha, options.beta)
    position = trigonometric(offsets, offsets.new_tensor(waves))
    local += position
    if options.point_nn:
        local *= position
    if options.squash:
        local = squash(local)
    if options.simam:
        local = res_simam(local)
    pooled = max_and_mean(local).sum(2)
    return torch.nn.functional.gelu(pooled, approximate="tanh") if options.point_nn else pooled
