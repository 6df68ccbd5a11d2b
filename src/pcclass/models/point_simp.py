"""Point-SimP: Point-Sim with learned layers between its steps."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pcclass.models.base import Network
from pcclass.models.layers import Dense, EdgeLayer, classifier_head, wave_table
from pcclass.models.lite import FoldedStem, Stem
from pcclass.ops.dispatch import working_precision
from pcclass.ops.edges import edge_max
from pcclass.ops.groups import edge_geometry, geometry, max_and_mean, squash_attend
from pcclass.ops.neighbours import nearest
from pcclass.ops.sampling import gather

_POSITION_GAIN = 8  # Brings neighbours' offsets to the scale of their features' differences.


@dataclass(frozen=True)
class PointSimPConfig:
    """The settings that shape a Point-SimP. Tuples of stage settings have one entry a stage."""

    embedding: int
    stem_centres: int  # With 0, every point is embedded from its coordinates alone.
    stem_radii: tuple[float, ...]
    centres: tuple[int, ...]
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    neighbours: int
    hidden_ratio: float  # Of a residual block's hidden width to its outer one.
    pool_first: (
        bool  # Pool each neighbourhood before the other steps, which divides their cost by k.
    )
    head: tuple[int, ...]
    dropout: float
    folded_stem: bool = False

    def check(self) -> None:
        """Raise a ValueError if the settings do not go together."""
        if not len(self.centres) == len(self.widths) == len(self.blocks):
            raise ValueError("centres, widths and blocks must each have one entry a stage")
        counts = [self.stem_centres, *self.centres] if self.stem_centres else list(self.centres)
        if counts != sorted(counts, reverse=True) or counts[-1] < 2:
            raise ValueError("a stage needs at least 2 centres, and no more than the one before")
        if any(count < self.neighbours for count in counts[:-1]):
            raise ValueError(f"a stage has fewer points than its {self.neighbours} neighbours")
        if self.pool_first and not self.stem_centres:
            raise ValueError("pool_first needs stem_centres")
        if min(self.widths) * self.hidden_ratio < 1:
            raise ValueError("hidden_ratio leaves a block with no hidden width")


SIZES = {
    "paper": PointSimPConfig(
        embedding=36,
        stem_centres=0,
        stem_radii=(),
        centres=(512, 256, 128, 64),
        widths=(80, 144, 288, 288),
        blocks=(2, 1, 1, 1),
        neighbours=40,
        hidden_ratio=0.5,
        pool_first=False,
        head=(512, 256),
        dropout=0.5,
    ),
    "lite": PointSimPConfig(
        embedding=61,
        stem_centres=192,
        stem_radii=(0.12, 0.25),
        centres=(96, 32, 16),
        widths=(96, 192, 320),
        blocks=(1, 1, 1),
        neighbours=16,
        hidden_ratio=1.0,
        pool_first=True,
        head=(256,),
        dropout=0.3,
    ),
}


class Residual(nn.Module):
    """A two-layer MLP with a shortcut."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.inner, self.outer = Dense(width, hidden, 0), Dense(hidden, width, 0)
        nn.init.constant_(self.outer.norm.weight, width**-0.5)  # The scale of a squashed input.

    def forward(self, features: Tensor) -> Tensor:
        rows = working_precision(features.flatten(0, -2))
        return self.outer(self.inner(rows), shortcut=rows).view(features.shape)


class Stage(nn.Module):
    """Equations 3 to 6: expand, extract the geometry, and pool each centre's neighbourhood."""

    waves: Tensor

    def __init__(self, inputs: int, width: int, blocks: int, hidden: int) -> None:
        super().__init__()
        self.expansion = EdgeLayer(("centre", "neighbour"), inputs, width)
        self.mlp = nn.Sequential(*(Residual(width, hidden) for _ in range(blocks)))
        self.register_buffer("waves", wave_table(width, 10, 100), persistent=False)

    def forward(
        self, centres: Tensor, own: Tensor, points: Tensor, features: Tensor, index: Tensor
    ) -> Tensor:
        """Centres (B, M, 3) with their own features, points (B, N, 3) with theirs -> (B, M, C)."""
        offsets = gather(points, index) - centres.unsqueeze(2)
        offsets = offsets * (offsets.square().mean((1, 2, 3), keepdim=True) + 1e-10).rsqrt()
        if self.expansion.factored:
            local = edge_geometry(*self.expansion.graph(own, features, index), offsets, self.waves)
        else:
            local = geometry(self.expansion.edges(own, features, index), offsets, self.waves)
        return max_and_mean(self.mlp(local)).sum(2)


class PooledStage(nn.Module):
    """`Stage` with the pooling first. ResSimAM then compares a cloud's centres."""

    def __init__(self, inputs: int, width: int, blocks: int, hidden: int) -> None:
        super().__init__()
        self.expansion = EdgeLayer(("centre", "difference"), inputs + 3, width)
        self.mlp = nn.Sequential(*(Residual(width, hidden) for _ in range(blocks)))

    def forward(
        self, centres: Tensor, own: Tensor, points: Tensor, features: Tensor, index: Tensor
    ) -> Tensor:
        """See `Stage`. Coordinates join the features, so the differences hold the offsets."""
        features = torch.cat([features, working_precision(_POSITION_GAIN * points)], -1)
        own = features[:, : centres.shape[1]]
        if self.expansion.factored:
            pooled = edge_max(*self.expansion.products(own, features, index))
        else:
            edges = self.expansion.linear(self.expansion.concatenation(own, features, index))
            pooled = edges.max(2).values
        pooled = self.expansion.norm(pooled.flatten(0, 1)).view(pooled.shape)
        return self.mlp(squash_attend(pooled))


class PointSimP(Network):
    """An embedding, stages over ever fewer centres, pooling and an MLP."""

    def __init__(self, config: PointSimPConfig, class_count: int) -> None:
        super().__init__()
        self.config = config
        self.sample_count = self.fewest_points = config.stem_centres or config.centres[0]
        self.clouds_a_task = 16 if config.pool_first else 1
        self.embedding: nn.Module
        if config.stem_centres:
            stem = FoldedStem if config.folded_stem else Stem
            self.embedding = stem(config.stem_radii, config.embedding)
        else:
            self.embedding = Dense(3, config.embedding, 0)
        stage = PooledStage if config.pool_first else Stage
        shapes = zip((config.embedding, *config.widths), config.widths, config.blocks, strict=False)
        self.stages = nn.ModuleList(
            stage(inputs, width, blocks, round(width * config.hidden_ratio))
            for inputs, width, blocks in shapes
        )
        width = 2 * sum(config.widths) if config.pool_first else config.widths[-1]
        self.head = classifier_head(width, config.head, class_count, config.dropout)

    def encode(self, points: Tensor, sample: Tensor) -> Tensor:
        """See `Network`. Each stage's centres are a prefix of the one farthest-point sample."""
        centres = gather(points, sample)
        if self.config.stem_centres:
            points, features = centres, self.embedding(centres, points)
            own = features
        else:
            features = self.embedding(points)
            own = gather(features, sample)
        outputs = []
        for stage, count in zip(self.stages, self.config.centres, strict=True):
            centres = centres[:, :count]
            index = nearest(centres, points, self.config.neighbours)
            own = features = stage(centres, own[:, :count], points, features, index)
            points = centres
            outputs.append(features)
        if self.config.pool_first:
            return torch.cat([max_and_mean(output).flatten(1) for output in outputs], 1)
        return max_and_mean(features).sum(1)
