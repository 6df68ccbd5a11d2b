"""Point-SimP: Point-Sim with learned layers between its steps.

Figure 2 and Equations 1 to 7 of the Point-Sim paper, Algorithms 2024, 17(4), 158.
docs/networks.md gives our reading of what the paper leaves open.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from pcclass.models.base import Architecture, Network
from pcclass.models.layers import Dense, EdgeLayer, check_shape, classifier_head
from pcclass.ops.dispatch import working_precision
from pcclass.ops.groups import edge_geometry, geometry, max_and_mean, wave_table
from pcclass.ops.neighbours import nearest
from pcclass.ops.sampling import gather


@dataclass(frozen=True)
class PointSimPConfig:
    """The settings that shape a Point-SimP. `centres`, `widths` and `blocks` go stage by stage."""

    embedding: int
    centres: tuple[int, ...]
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    neighbours: int
    hidden_ratio: float  # Of a residual block's hidden width to its outer one.
    head: tuple[int, ...]
    dropout: float

    def __post_init__(self) -> None:
        check_shape(self.widths, self.neighbours, self.dropout)
        if not len(self.centres) == len(self.widths) == len(self.blocks):
            raise ValueError("centres, widths and blocks must each have one entry a stage")
        if list(self.centres) != sorted(self.centres, reverse=True) or self.centres[-1] < 2:
            raise ValueError("a stage needs at least 2 centres, and no more than the one before")
        if any(count < self.neighbours for count in self.centres[:-1]):
            raise ValueError(f"a stage has fewer points than its {self.neighbours} neighbours")
        if not self.embedding or min(self.widths) * self.hidden_ratio < 1:
            raise ValueError("embedding or hidden_ratio leaves a layer with no width")


class ResidualMLP(nn.Module):
    """Two layers with a shortcut."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.inner, self.outer = Dense(width, hidden, 0), Dense(hidden, width, 0)
        nn.init.constant_(self.outer.norm.weight, width**-0.5)  # The scale of a squashed input.

    def forward(self, features: Tensor) -> Tensor:
        """(..., width) -> (..., width)."""
        rows = working_precision(features.flatten(0, -2))
        return self.outer(self.inner(rows), shortcut=rows).view(features.shape)


class Stage(nn.Module):
    """Feature expansion (Equation 3), geometry extraction (4, 5), an MLP, and pooling (6)."""

    waves: Tensor

    def __init__(self, inputs: int, width: int, blocks: int, hidden: int) -> None:
        super().__init__()
        self.expansion = EdgeLayer(("centre", "neighbour"), inputs, width)
        self.mlp = nn.Sequential(*(ResidualMLP(width, hidden) for _ in range(blocks)))
        waves = torch.tensor(wave_table(width, 10, 100, interleaved=True))
        self.register_buffer("waves", waves, persistent=False)

    def forward(
        self, centres: Tensor, own: Tensor, points: Tensor, features: Tensor, index: Tensor
    ) -> Tensor:
        """Centres (B, M, 3) with their own features, points (B, N, 3) with theirs, and each
        centre's neighbours among those (B, M, k) -> (B, M, width)."""
        offsets = gather(points, index) - centres.unsqueeze(2)
        offsets = offsets * (offsets.square().mean((1, 2, 3), keepdim=True) + 1e-10).rsqrt()
        if self.expansion.factored:
            local = edge_geometry(*self.expansion.graph(own, features, index), offsets, self.waves)
        else:
            local = geometry(self.expansion.edges(own, features, index), offsets, self.waves)
        return max_and_mean(self.mlp(local)).sum(2)


class PointSimP(Network):
    """An embedding, stages over ever fewer centres, pooling and an MLP."""

    clouds_a_task = 1

    def __init__(self, config: PointSimPConfig, class_count: int) -> None:
        super().__init__()
        self.config = config
        self.sample_count = self.fewest_points = config.centres[0]
        self.embedding = Dense(3, config.embedding, 0)
        self.stages = stages_of(Stage, config)
        self.head = classifier_head(config.widths[-1], config.head, class_count, config.dropout)

    def encode(self, points: Tensor, sample: Tensor) -> Tensor:
        """See `Network`. A prefix of a farthest-point sample is one too, so one serves all."""
        features = self.embedding(points)
        centres, own = gather(points, sample), gather(features, sample)
        for stage, count in zip(self.stages, self.config.centres, strict=True):
            centres, own = centres[:, :count], own[:, :count]  # Equation 1
            index = nearest(centres, points, self.config.neighbours)  # Equation 2
            own = stage(centres, own, points, features, index)
            points, features = centres, own
        return max_and_mean(features).sum(1)  # Equation 7, and the mean as in Point-PN


def stages_of(kind: type[nn.Module], config: PointSimPConfig) -> nn.ModuleList:
    """The config's stages, each made as a `Stage` is."""
    shapes = zip((config.embedding, *config.widths), config.widths, config.blocks, strict=False)
    return nn.ModuleList(
        kind(inputs, width, blocks, round(width * config.hidden_ratio))
        for inputs, width, blocks in shapes
    )


ARCHITECTURE = Architecture(
    PointSimP,
    sizes={
        "paper": PointSimPConfig(
            embedding=36,
            centres=(512, 256, 128, 64),
            widths=(80, 144, 288, 288),
            blocks=(2, 1, 1, 1),
            neighbours=40,
            hidden_ratio=0.5,
            head=(512, 256),
            dropout=0.5,
        )
    },
    paper_recipe={
        "epochs": 300,
        "batch_size": 32,
        "optimiser": "adam",
        "rate": 1e-3,
        "weight_decay": 1e-4,
        "warmup": 0.0,
        "decay": "cosine",
        "smoothing": 0.0,
        "averaging": 0.0,
        # The paper prints a jitter of 0.1, which would bury the shape; 0.01 is the usual value.
        "augmentation": {"scale": 1.5, "jitter": 0.01, "dropout": 0.875},
    },
)
