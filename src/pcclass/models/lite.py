"""Our own designs, which are in neither paper: the `lite` size of each network.

Both start from a stem (stems.py), and Point-SimP also pools first. With `stem_centres=0` the
settings describe the paper's network, so each architecture here has both sizes.
"""

from dataclasses import asdict, dataclass, replace

import torch
from torch import Tensor, nn

from pcclass.models import point_simp, pointformer
from pcclass.models.base import Network
from pcclass.models.layers import EdgeLayer, classifier_head
from pcclass.models.stems import FoldedStem, Stem
from pcclass.ops.dispatch import working_precision
from pcclass.ops.edges import edge_max
from pcclass.ops.groups import max_and_mean, squash_attend
from pcclass.ops.neighbours import nearest
from pcclass.ops.sampling import gather

_POSITION_GAIN = 8  # Brings neighbours' offsets to the scale of their features' differences.


@dataclass(frozen=True, kw_only=True)
class StemConfig:
    """The settings that both lite networks add to their paper's."""

    embedding: int = 3
    stem_centres: int = 0
    stem_radii: tuple[float, ...] = ()
    folded_stem: bool = False
    # For weights that learnt from a mirror image of the data that they now serve.
    mirror_z: bool = False

    def stem(self) -> nn.Module:
        return (FoldedStem if self.folded_stem else Stem)(self.stem_radii, self.embedding)

    def as_learnt(self, points: Tensor) -> Tensor:
        """Points (B, N, 3), mirrored if the weights need that."""
        return torch.cat([points[..., :2], -points[..., 2:]], -1) if self.mirror_z else points


@dataclass(frozen=True, kw_only=True)
class LitePointSimPConfig(point_simp.PointSimPConfig, StemConfig):
    """A Point-SimP's settings, with or without a stem."""

    # Pool each neighbourhood before the other steps, which divides their cost by k.
    pool_first: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.pool_first or self.mirror_z) and not self.stem_centres:
            raise ValueError("pool_first and mirror_z need stem_centres")
        if 0 < self.stem_centres < max(self.centres[0], self.neighbours):
            raise ValueError("centres and neighbours must not exceed stem_centres")


class PooledStage(nn.Module):
    """Point-SimP's `Stage` with the pooling first. ResSimAM then compares a cloud's centres."""

    def __init__(self, inputs: int, width: int, blocks: int, hidden: int) -> None:
        super().__init__()
        self.expansion = EdgeLayer(("centre", "difference"), inputs + 3, width)
        self.mlp = nn.Sequential(*(point_simp.ResidualMLP(width, hidden) for _ in range(blocks)))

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


class LitePointSimP(Network):
    """A stem, and stages over ever fewer of its centres. Pooled stages all feed the head."""

    def __init__(self, config: LitePointSimPConfig, class_count: int) -> None:
        super().__init__()
        self.config = config
        self.sample_count = self.fewest_points = config.stem_centres
        self.clouds_a_task = 16 if config.pool_first else 1
        self.embedding = config.stem()
        stage = PooledStage if config.pool_first else point_simp.Stage
        self.stages = point_simp.stages_of(stage, config)
        width = 2 * sum(config.widths) if config.pool_first else config.widths[-1]
        self.head = classifier_head(width, config.head, class_count, config.dropout)

    def encode(self, points: Tensor, sample: Tensor) -> Tensor:
        """See `Network`."""
        cloud = self.config.as_learnt(points)
        points = gather(cloud, sample)
        features, outputs = self.embedding(points, cloud), []
        for stage, count in zip(self.stages, self.config.centres, strict=True):
            centres = points[:, :count]
            index = nearest(centres, points, self.config.neighbours)
            points, features = centres, stage(centres, features[:, :count], points, features, index)
            outputs.append(features)
        if self.config.pool_first:
            return torch.cat([max_and_mean(output).flatten(1) for output in outputs], 1)
        return max_and_mean(features).sum(1)


@dataclass(frozen=True, kw_only=True)
class LitePointFormerConfig(pointformer.PointFormerConfig, StemConfig):
    """A PointFormer's settings, with or without a stem."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.embedding or (self.mirror_z and not self.stem_centres):
            raise ValueError("embedding must be at least 1, and mirror_z needs stem_centres")
        if 0 < self.stem_centres < max(self.neighbours, *self.scales):
            raise ValueError("neighbours and scales must not exceed stem_centres")


class LitePointFormer(pointformer.PointFormer):
    """PointFormer's blocks on a stem's centres."""

    config: LitePointFormerConfig
    clouds_a_task = 32

    def __init__(self, config: LitePointFormerConfig, class_count: int) -> None:
        super().__init__(config, class_count, inputs=config.embedding)
        self.sample_count = self.fewest_points = config.stem_centres
        self.stem = config.stem()

    def inputs(self, points: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        """The query (B, 6), and the stem's features (B, M, embedding)."""
        query, cloud = super().inputs(self.config.as_learnt(points), sample)
        return query, self.stem(gather(cloud, sample), cloud)

    def attention(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The stem's centres (B, M, 3), and their weights (B, M)."""
        return gather(points, self.sample(points)), super().attention(points)[1]


def _point_simp(config: LitePointSimPConfig, class_count: int) -> Network:
    if config.stem_centres:
        return LitePointSimP(config, class_count)
    return point_simp.PointSimP(config, class_count)


def _pointformer(config: LitePointFormerConfig, class_count: int) -> Network:
    if config.stem_centres:
        return LitePointFormer(config, class_count)
    return pointformer.PointFormer(config, class_count)


POINT_SIMP = replace(
    point_simp.ARCHITECTURE,
    build=_point_simp,
    sizes={
        "lite": LitePointSimPConfig(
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
        "paper": LitePointSimPConfig(**asdict(point_simp.ARCHITECTURE.sizes["paper"])),
    },
    any_pose_settings={"folded_stem": True},
)

POINTFORMER = replace(
    pointformer.ARCHITECTURE,
    build=_pointformer,
    sizes={
        "lite": LitePointFormerConfig(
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
        "paper": LitePointFormerConfig(**asdict(pointformer.ARCHITECTURE.sizes["paper"])),
    },
    any_pose_settings={"folded_stem": True},
)
