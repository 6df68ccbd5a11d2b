"""Clouds to the named blocks of features that a bank stores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcclass.banks.descriptors import GeometryConfig, describe
from pcclass.banks.heads.similarity import Features
from pcclass.clouds.normalise import Batch, Preprocessing, prepare
from pcclass.models.point_sim import PointSim, PointSimConfig
from pcclass.runtime import devices, distributed, progress

# Geometry is stored in half precision. These vary too little about their mean for that.
_FULL_PRECISION = ("final", "stages", "size")


@dataclass(frozen=True)
class BankEncoder:
    """Point-Sim alone, which is all that the vote needs, or with geometry for the ridge head."""

    point_sim: PointSimConfig
    geometry: GeometryConfig | None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "BankEncoder":
        """The inverse of `dataclasses.asdict`."""
        geometry = stored["geometry"] and GeometryConfig(**stored["geometry"])
        return cls(PointSimConfig(**stored["point_sim"]), geometry)

    def batch_size(self, device: str, points: int) -> int:
        """How many clouds of `points` points to encode at once, even with no fused kernel."""
        geometry_bytes = 3 * 4 * points * points if self.geometry else 0
        return devices.batch_size(device, max(self.point_sim.plain_bytes(points), geometry_bytes))

    @torch.no_grad()
    def encode(self, batch: Batch, device: str) -> dict[str, Tensor]:
        """Blocks (B, D) on `device`."""
        points = torch.from_numpy(batch.points).to(device)
        model = PointSim(self.point_sim)
        blocks = {"size": torch.from_numpy(batch.radii).log().float().to(device)[:, None]}
        if self.geometry is None:
            return {**blocks, "final": model(points)}
        *earlier, final = (model.pool(features) for _, features in model.stages(points))
        blocks.update(final=final, stages=torch.cat(earlier, 1))
        return {**blocks, **describe(points, self.geometry)}


@dataclass(frozen=True)
class Encoding:
    """How and where clouds are encoded. If `shared`, every process must make the same calls."""

    encoder: BankEncoder
    points: int
    device: str
    shared: bool = False

    def run(self, clouds: np.ndarray, rows: np.ndarray, pose: str) -> Features:
        """The features, on the CPU, of `clouds` (n, P, 3) at `rows`."""
        if not self.shared or distributed.world_size() == 1:
            return self._run_here(clouds, rows, pose)
        own = self._run_here(clouds, rows[distributed.shard(len(rows))], pose)
        parts = [part for part in distributed.gather(own) if part]
        return {name: torch.cat([part.pop(name) for part in parts]) for name in list(parts[0])}

    def _run_here(self, clouds: np.ndarray, rows: np.ndarray, pose: str) -> Features:
        features: Features = {}
        preprocessing = Preprocessing(self.points, pose)
        step = self.encoder.batch_size(self.device, self.points)
        with progress.task("Encoding objects", len(rows)) as task:
            for start in range(0, len(rows), step):
                batch = prepare(clouds[rows[start : start + step]], preprocessing)
                for name, block in self.encoder.encode(batch, self.device).items():
                    if name not in features:
                        dtype = torch.float32 if name in _FULL_PRECISION else torch.float16
                        features[name] = torch.empty(len(rows), block.shape[1], dtype=dtype)
                    features[name][start : start + step] = block
                task.advance(len(batch.points))
        return features
