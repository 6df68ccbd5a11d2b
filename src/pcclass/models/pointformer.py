"""PointFormer: point multiplicative attention, over local graphs and then the whole cloud.

Figure 4 and Equations 3 to 5 of Chen et al., "PointFormer: A Dual Perception Attention-based
Network for Point Cloud Classification", ACCV 2022. docs/networks.md gives our reading of it.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcclass.errors import UsageError
from pcclass.models.base import Architecture, Network
from pcclass.models.layers import Dense, EdgeLayer, Graph, check_shape, classifier_head
from pcclass.ops.attention import attention_pool, edge_attention
from pcclass.ops.edges import SLOPE
from pcclass.ops.feature_neighbours import nearest_features

# Table 5: the terms that the first block's values see, and those of the later blocks.
ENCODINGS = {
    "A": (("centre", "difference"), ("centre", "difference")),
    "B": (("centre", "neighbour", "distance"), ("centre", "neighbour")),
    "C": (("centre", "neighbour", "difference", "distance"), ("centre", "neighbour", "difference")),
    "D": (("centre", "neighbour", "difference", "distance"), ("centre", "difference")),
}


@dataclass(frozen=True)
class PointFormerConfig:
    """The settings that shape a PointFormer."""

    widths: tuple[int, ...]  # Of the local blocks.
    global_width: int
    encoding: str
    neighbours: int
    scales: tuple[int, ...]  # GMPF's neighbour counts.
    head: tuple[int, ...]
    dropout: float

    def __post_init__(self) -> None:
        check_shape(self.widths, self.neighbours, self.dropout)
        if self.encoding not in ENCODINGS:
            raise ValueError(f"encoding must be one of {', '.join(ENCODINGS)}")
        if not self.scales or not self.global_width:
            raise ValueError("scales must not be empty, nor global_width 0")


class Attention(nn.Module):
    """The query L1 and the score L3 of Equation 3, each with batch norm and a leaky ReLU.

    Without them, the query would add the same to every neighbour and cancel in the softmax.
    """

    def __init__(self, queries: int, width: int) -> None:
        super().__init__()
        self.query = Dense(queries, width, SLOPE)
        self.direction = nn.Parameter(torch.randn(width) / math.sqrt(width))
        self.norm = nn.BatchNorm1d(1)

    def forward(self, queries: Tensor, value_scores: Tensor) -> Tensor:
        """Queries (..., C) and their values' products with `direction` (..., k) -> weights."""
        query_scores = self.query(queries) @ self.direction
        scores = value_scores.float() + query_scores.unsqueeze(-1)
        # One channel: the CPU's batch norm is quick along one long row, and a GPU's down a column.
        column = scores.view(1, 1, -1) if scores.is_cpu else scores.view(-1, 1)
        scores = self.norm(column).view(scores.shape)
        return F.leaky_relu(scores, SLOPE).softmax(-1)

    def pool(self, queries: Tensor, values: Tensor) -> Tensor:
        """Equation 3 on values (..., k, C): their weighted sum (..., C)."""
        return attention_pool(values, self.direction, functools.partial(self, queries))

    def pool_edges(self, queries: Tensor, graph: Graph) -> Tensor:
        """`pool` on the leaky ReLUs of a graph's edges."""
        return edge_attention(*graph, self.direction, functools.partial(self, queries))


class LocalBlock(nn.Module):
    """Equation 4: attention over each point's k nearest in feature space."""

    def __init__(self, terms: Sequence[str], inputs: int, width: int) -> None:
        super().__init__()
        self.value = EdgeLayer(terms, inputs, width, SLOPE)
        self.attention = Attention(inputs, width)

    def forward(self, features: Tensor, k: int) -> Tensor:
        """(B, N, inputs) -> (B, N, width)."""
        index = nearest_features(features, k)
        if self.value.factored:
            return self.attention.pool_edges(features, self.value.graph(features, features, index))
        return self.attention.pool(features, self.value.edges(features, features, index))


class PointFormer(Network):
    """Local blocks, whose outputs together feed one global block, and an MLP."""

    clouds_a_task = 1

    def __init__(self, config: PointFormerConfig, class_count: int, inputs: int = 3) -> None:
        super().__init__()
        self.config = config
        self.fewest_points = max(config.neighbours, *config.scales)
        first, later = ENCODINGS[config.encoding]
        widths = (inputs, *config.widths)
        self.blocks = nn.ModuleList(
            LocalBlock(later if block else first, widths[block], width)
            for block, width in enumerate(config.widths)
        )
        self.value = Dense(sum(config.widths), config.global_width, SLOPE)
        self.global_attention = Attention(6, config.global_width)
        self.head = classifier_head(
            config.global_width, config.head, class_count, config.dropout, SLOPE
        )

    def inputs(self, points: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        """The global block's query (B, 6), and the first block's features: the coordinates."""
        return torch.cat([points.amax(1), points.mean(1)], 1), points

    def values(self, features: Tensor, k: int) -> Tensor:
        """The local blocks on graphs of k neighbours, then the global block's L2: (B, N, D)."""
        outputs = []
        for block in self.blocks:
            features = block(features, k)
            outputs.append(features)
        return self.value(torch.cat(outputs, -1))

    def encode(self, points: Tensor, sample: Tensor) -> Tensor:
        """See `Network`. Equation 5."""
        query, features = self.inputs(points, sample)
        return self.global_attention.pool(query, self.values(features, self.config.neighbours))

    def predict_logits(
        self, points: Tensor, sample: Tensor, scales: Sequence[int] | None = None
    ) -> Tensor:
        """GMPF (section 3.6): the log of the mean softmax over graphs of each size, (B, K)."""
        scales = self.config.scales if scales is None else scales
        query, features = self.inputs(points, sample)
        if not scales or not all(1 <= k <= features.shape[1] for k in scales):
            raise UsageError(f"each scale must be from 1 to {features.shape[1]} neighbours")
        pooled = [self.global_attention.pool(query, self.values(features, k)) for k in scales]
        each = self.head(torch.cat(pooled)).float().log_softmax(-1).unflatten(0, (len(scales), -1))
        return each.logsumexp(0) - math.log(len(scales))

    def forward(self, points: Tensor, scales: Sequence[int] | None = None) -> Tensor:
        """(B, N, 3) -> logits (B, K); with `scales`, GMPF's log-probabilities."""
        if scales is None:
            return super().forward(points)
        return self.spread(functools.partial(self.predict_logits, scales=scales), points)

    def attention(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The points (B, N, 3) of the global block, and their weights (B, N), which sum to 1."""
        query, features = self.inputs(points, self.sample(points))
        values = self.values(features, self.config.neighbours)
        return points, self.global_attention(query, values @ self.global_attention.direction)


ARCHITECTURE = Architecture(
    PointFormer,
    sizes={
        "paper": PointFormerConfig(
            widths=(64, 64, 128, 256),
            global_width=1024,
            encoding="D",
            neighbours=20,
            scales=(15, 20, 28),
            head=(512, 256),
            dropout=0.5,
        )
    },
    paper_recipe={
        "epochs": 250,
        "batch_size": 36,
        "optimiser": "sgd",
        "rate": 0.1,
        "weight_decay": 1e-4,
        "warmup": 0.0,
        "decay": "cosine",
        "final_rate": 0.01,
        "averaging": 0.0,
        "augmentation": {"scale": 1.5, "shift": 0.2},
    },
)
