"""Point-Sim, an encoder with no parameters, and Point-NN, on which it builds.

Figure 1 of the Point-Sim paper, Algorithms 2024, 17(4), 158. Its Equations 1, 2 and 7 are here,
3 to 6 in ops/point_sim.py, 10 to 13 in ops/groups.py, and the bank's 8, 9, 14 and 15 in banks/.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from pcclass.ops.groups import max_and_mean
from pcclass.ops.neighbours import nearest
from pcclass.ops.point_sim import StageOptions, embed, pool_neighbours
from pcclass.ops.sampling import farthest_points, gather


@dataclass(frozen=True)
class PointSimConfig:
    """Every setting that shapes the features.

    width: channels of the embedding. Each stage doubles them.
    centres, neighbours: how many each stage takes, where the cloud has that many.
    alpha, beta: the embedding's frequencies fall from alpha towards alpha / beta.
    squash, simam: whether a stage applies Squash and ResSimAM.
    point_nn: use Point-NN's stage (feature differences, one scale for all three axes, a product
        with the position's embedding, GELU) and its sum of the final maximum and mean.
    """

    width: int = 24
    centres: tuple[int, ...] = (256, 128, 64, 32)
    neighbours: tuple[int, ...] = (16, 16, 32, 64)
    alpha: float = 10.0
    beta: float = 1000.0
    squash: bool = True
    simam: bool = True
    point_nn: bool = False

    def __post_init__(self) -> None:
        for name in ("centres", "neighbours"):  # JSON gives lists.
            object.__setattr__(self, name, tuple(getattr(self, name)))
        # Three axes of sines and cosines, in stages of whole vectors.
        if self.width < 24 or self.width % 24:
            raise ValueError(f"the width must be a multiple of 24, not {self.width}")
        if not self.centres or len(self.centres) != len(self.neighbours):
            raise ValueError("each stage needs a count of centres and a count of neighbours")

    def plain_bytes(self, points: int) -> int:
        """Roughly the memory that one cloud of `points` points takes with no fused kernel."""
        stages = enumerate(zip(self.centres, self.neighbours, strict=True), 1)
        largest = max(centres * k * self.width * 2**stage for stage, (centres, k) in stages)
        return 16 * largest + 24 * self.centres[0] * points


_PAPER = PointSimConfig(width=72, centres=(512, 256, 128, 64), neighbours=(90, 90, 90, 90))
CONFIGS = {
    "point-sim": PointSimConfig(),
    "point-sim-paper": _PAPER,
    "point-nn": replace(_PAPER, alpha=100.0, squash=False, simam=False, point_nn=True),
}


class PointSim(nn.Module):
    """Clouds in the unit sphere to global features. No statistic is shared between clouds."""

    def __init__(self, config: PointSimConfig) -> None:
        super().__init__()
        self.config = config
        self._options = StageOptions(*(getattr(config, name) for name in StageOptions._fields))

    @torch.no_grad()
    def stages(self, points: Tensor) -> list[tuple[Tensor, Tensor]]:
        """(B, N, 3) -> each stage's centres (B, M, 3) and their features (B, M, C)."""
        config = self.config
        features = embed(points, config.width, config.alpha, config.beta)
        order = farthest_points(points, min(config.centres[0], points.shape[1]))
        sample = gather(points, order)
        stages = []
        for count, k in zip(config.centres, config.neighbours, strict=True):
            chosen, sample = order[:, :count], sample[:, :count]
            neighbours = nearest(sample, points, min(k, points.shape[1]))
            features = pool_neighbours(points, features, chosen, neighbours, self._options)
            stages.append((sample, features))
            # A prefix of a farthest-point sample is its own sample, so one search serves all.
            points = sample
            order = torch.arange(points.shape[1], device=points.device).expand_as(chosen)
        return stages

    def pool(self, features: Tensor) -> Tensor:
        """A stage's features (B, M, C) -> (B, 2C), or (B, C) for Point-NN."""
        pooled = max_and_mean(features)
        return pooled[:, 0] + pooled[:, 1] if self.config.point_nn else pooled.flatten(1)

    def forward(self, points: Tensor) -> Tensor:
        """(B, N, 3) -> (B, D)."""
        return self.pool(self.stages(points)[-1][1])
