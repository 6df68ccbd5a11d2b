"""Clouds to the named blocks of features that a bank stores."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcclass import io
from pcclass.banks.descriptors import GeometryConfig, describe
from pcclass.banks.heads.similarity import Features
from pcclass.clouds.cloud import as_cloud
from pcclass.clouds.normalise import Batch, Preprocessing, prepare
from pcclass.errors import ModelError
from pcclass.models.point_sim import PointSim, PointSimConfig
from pcclass.runtime import devices, distributed, progress, threads

if TYPE_CHECKING:
    from pcclass.datasets import Dataset, Split
    from pcclass.models.image_text.viewer import Viewer

# Geometry is stored in half precision. These vary too little about their mean for that.
_FULL_PRECISION = ("final", "stages", "size")


class PicturedBatch(NamedTuple):
    """A `Batch`, with what the image-text model saw of each object."""

    points: np.ndarray
    radii: np.ndarray
    pictures: np.ndarray  # (B, C) float32


@dataclass(frozen=True)
class BankEncoder:
    """Point-Sim alone, which is all that the vote needs, or with geometry for the ridge head.

    `pictures` is the revision of the image-text model whose vectors are joined to them, if any.
    """

    point_sim: PointSimConfig
    geometry: GeometryConfig | None
    pictures: str | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "BankEncoder":
        """The inverse of `dataclasses.asdict`."""
        geometry = stored["geometry"] and GeometryConfig(**stored["geometry"])
        return cls(PointSimConfig(**stored["point_sim"]), geometry, stored.get("pictures"))

    def batch_size(self, device: str, points: int) -> int:
        """How many clouds of `points` points to encode at once, even with no fused kernel."""
        geometry_bytes = 3 * 4 * points * points if self.geometry else 0
        return devices.batch_size(device, max(self.point_sim.plain_bytes(points), geometry_bytes))

    def viewer(self, device: str) -> "Viewer":
        """The image-text model, which must be the one that made the stored vectors."""
        from pcclass.models.image_text.installing import REVISION
        from pcclass.models.image_text.viewer import Viewer

        if self.pictures != REVISION:
            raise ModelError("the bank needs another revision of the model open: upgrade pcclass")
        return Viewer(device=device)

    @torch.no_grad()
    def encode(self, batch: Batch | PicturedBatch, device: str) -> dict[str, Tensor]:
        """Blocks (B, D) on `device`."""
        points = torch.from_numpy(batch.points).to(device)
        model = PointSim(self.point_sim)
        blocks = {"size": torch.from_numpy(batch.radii).log().float().to(device)[:, None]}
        if isinstance(batch, PicturedBatch):
            blocks["picture"] = torch.from_numpy(batch.pictures).to(device)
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

    def look(self, dataset: "Dataset", split: "Split", rows: np.ndarray) -> Features:
        """The blocks that come from whole files, with their faces and colours, not from points."""
        if not self.encoder.pictures:
            return {}
        from pcclass.models.image_text.viewer import POINTS_DRAWN

        viewer = self.encoder.viewer(self.device)

        def look_at(source: str | np.ndarray) -> np.ndarray:
            if isinstance(source, np.ndarray):
                return viewer.look(as_cloud(source)).vector
            shapes = io.read_objects(source, POINTS_DRAWN, columns=dataset.columns)
            return viewer.look(next(shapes)).vector

        own = rows[distributed.shard(len(rows))] if self.shared else rows
        vectors = []
        with progress.task("Looking at objects", len(own)) as task:
            for vector in threads.map_in_order(look_at, dataset.sources(split, own)):
                vectors.append(vector)
                task.advance()
        parts = distributed.gather(vectors) if self.shared else [vectors]
        return {"picture": torch.from_numpy(np.stack([each for part in parts for each in part]))}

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
