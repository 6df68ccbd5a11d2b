"""PointFormer: point multiplicative attention, over local graphs and then the whole cloud."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pcclass.errors import UsageError
from pcclass.models.base import Network
from pcclass.models.layers import Dense, EdgeLayer, Graph, classifier_head
from pcclass.models.lite import FoldedStem, Stem
from pcclass.ops.attention import attention_pool, edge_attention
from pcclass.ops.edges import SLOPE
from pcclass.ops.feature_neighbours import nearest_features
from pcclass.ops.sampling import gather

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

    embedding: int
    stem_centres: int  # With 0, the first block takes every point's coordinates.
    stem_radii: tuple[float, ...]
    widths: tuple[int, ...]
    global_width: int
    encoding: str
    neighbours: int
    scales: tuple[int, ...]  # GMPF's neighbour counts.
    head: tuple[int, ...]
    dropout: float
    folded_stem: bool = False

    def check(self) -> None:
        """Raise a ValueError if the settings do not go together."""
        if self.encoding not in ENCODINGS:
            raise ValueError(f"encoding must be one of {', '.join(ENCODINGS)}")
        if not self.scales or not self.global_width:
            raise ValueError("scales must not be empty, nor global_width 0")
        if 0 < self.stem_centres < max(self.neighbours, *self.scales):
            raise ValueError("neighbours and scales must not exceed stem_centres")


SIZES = {
    "paper": PointFormerConfig(
        embedding=3,
        stem_centres=0,
        stem_radii=(),
        widths=(64, 64, 128, 256),
        global_width=1024,
        encoding="D",
        neighbours=20,
        scales=(15, 20, 28),
        head=(512, 256),
        dropout=0.5,
    ),
    "lite": PointFormerConfig(
        embedding=96,
        stem_centres=64,
        stem_radii=(0.14, 0.3),
        widths=(64, 64, 96, 128),
        global_width=512,
        encoding="A",
        neighbours=16,
        scales=(12, 16, 22),
        head=(256,),
        dropout=0.3,
    ),
}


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

    def __init__(self, config: PointFormerConfig, class_count: int) -> None:
        super().__init__()
        self.config = config
        self.sample_count = config.stem_centres
        self.fewest_points = max(config.stem_centres, config.neighbours, *config.scales)
        self.clouds_a_task = 32 if config.stem_centres else 1
        stem = FoldedStem if config.folded_stem else Stem
        self.stem = stem(config.stem_radii, config.embedding) if config.stem_centres else None
        first, later = ENCODINGS[config.encoding]
        inputs = (config.embedding if self.stem else 3, *config.widths)
        self.blocks = nn.ModuleList(
            LocalBlock(later if block else first, inputs[block], width)
            for block, width in enumerate(config.widths)
        )
        self.value = Dense(sum(config.widths), config.global_width, SLOPE)
        self.global_attention = Attention(6, config.global_width)
        self.head = classifier_head(
            config.global_width, config.head, class_count, config.dropout, SLOPE
        )

    def _embed(self, points: Tensor, sample: Tensor) -> Tensor:
        return self.stem(gather(points, sample), points) if self.stem else points

    def _query_and_values(self, points: Tensor, features: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """The local blocks, then the global block's query (B, 6) and values (B, M, D)."""
        outputs = []
        for block in self.blocks:
            features = block(features, k)
            outputs.append(features)
        values = self.value(torch.cat(outputs, -1))
        return torch.cat([points.amax(1), points.mean(1)], 1), values

    def _attend(self, points: Tensor, features: Tensor, k: int) -> Tensor:
        """Equation 5: features (B, D)."""
        return self.global_attention.pool(*self._query_and_values(points, features, k))

    def encode(self, points: Tensor, sample: Tensor) -> Tensor:
        """See `Network`."""
        return self._attend(points, self._embed(points, sample), self.config.neighbours)

    def multiscale(self, points: Tensor, sample: Tensor, scales: Sequence[int]) -> Tensor:
        """GMPF: the log of the mean softmax over graphs of each size, (B, K)."""
        embedded = self._embed(points, sample)
        if not scales or not all(1 <= k <= embedded.shape[1] for k in scales):
            raise UsageError(f"each scale must be from 1 to {embedded.shape[1]} neighbours")
        logits = self.head(torch.cat([self._attend(points, embedded, k) for k in scales]))
        each = logits.float().log_softmax(-1).unflatten(0, (len(scales), -1))
        return each.logsumexp(0) - math.log(len(scales))

    def forward(self, points: Tensor, scales: Sequence[int] | None = None) -> Tensor:
        """(B, N, 3) -> logits (B, K); with `scales`, GMPF's log-probabilities."""
        if scales is None:
            return super().forward(points)
        return self.spread(lambda part, sample: self.multiscale(part, sample, scales), points)

    def attention(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The global block's centres (B, M, 3) and their weights (B, M), which sum to 1."""
        sample = self.sample(points)
        query, values = self._query_and_values(
            points, self._embed(points, sample), self.config.neighbours
        )
        weights = self.global_attention(query, values @ self.global_attention.direction)
        return gather(points, sample) if self.stem else points, weights
