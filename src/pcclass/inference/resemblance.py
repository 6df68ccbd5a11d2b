"""How much a cloud resembles the few examples that a network learnt, which sharpens `unknown`.

A network bends its own features towards its examples, and drops what would tell a stranger from
them. Training-free descriptors keep it.
"""

from typing import Any

import numpy as np
import torch

from pcclass.banks.descriptors import GeometryConfig, describe
from pcclass.clouds.normalise import Batch
from pcclass.models.scoring import Scorer, Scores
from pcclass.models.store import Tensors
from pcclass.runtime.openmp import torch_threads

# Stored models' answers depend on all of these. They were chosen on ModelNet40's training split.
_PREFIX = "examples/"
_LABELS = f"{_PREFIX}labels"
_GEOMETRY = GeometryConfig(radius=0.3, cells=6)
_POINTS = 1024
_VARIANCE_FLOOR = 0.3  # As a share of the block's mean: a seldom filled cell is nearly constant.
_OFFSET, _RIDGE = 10.0, 0.05
_NETWORKS_WEIGHT = 0.8

_CLOUDS_AT_ONCE = 32


def example_tensors(batch: Batch, labels: np.ndarray) -> Tensors:
    """What a model file keeps of its n examples, of the classes `labels` (n,)."""
    blocks = {name: block.astype(np.float16) for name, block in _described(batch).items()}
    return {**blocks, _LABELS: labels.astype(np.int64)}


class WithResemblance:
    """A network's scorer, whose familiarity also counts resemblance to `example_tensors`."""

    def __init__(self, scorer: Scorer, tensors: Tensors) -> None:
        self._scorer = scorer
        names = sorted(name for name in tensors if name.startswith(_PREFIX) and name != _LABELS)
        blocks = {name: tensors[name].astype(np.float64) for name in names}
        self._scales = {}
        for name, block in blocks.items():
            variance = block.var(axis=0, ddof=1)
            variance += _VARIANCE_FLOOR * variance.mean() + 1e-12
            self._scales[name] = block.mean(axis=0), np.sqrt(variance * len(variance))
        vectors, labels = self._embedded(blocks), tensors[_LABELS]
        self._classes = [
            (own, np.linalg.inv(own @ own.T + _OFFSET + _RIDGE * np.eye(len(own))))
            for own in (vectors[labels == label] for label in np.unique(labels))
        ]

    def __getattr__(self, name: str) -> Any:
        """Whatever else the network's scorer offers, such as attention."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._scorer, name)

    def features(self, batch: Batch) -> np.ndarray:
        return self._scorer.features(batch)

    def scores(self, batch: Batch) -> Scores:
        """Familiarity falls with the distance from the nearest class's span of examples."""
        logits, familiarity = self._scorer.scores(batch)
        vectors = self._embedded(_described(batch))
        products = ((vectors @ own.T + _OFFSET, inverse) for own, inverse in self._classes)
        explained = np.max([(row @ inverse * row).sum(axis=1) for row, inverse in products], axis=0)
        unexplained = np.square(vectors).sum(axis=1) + _OFFSET - explained
        return Scores(logits, _NETWORKS_WEIGHT * familiarity - np.log(unexplained))

    def _embedded(self, blocks: Tensors) -> np.ndarray:
        """(B, D): each block standardised. Only proportions keep their length."""
        parts = []
        for name, (mean, spread) in self._scales.items():
            part = (blocks[name] - mean) / spread
            if "proportions" not in name:
                part /= np.linalg.norm(part, axis=1, keepdims=True).clip(1e-12)
            parts.append(part)
        return np.concatenate(parts, axis=1) / np.sqrt(len(parts))


@torch_threads()
def _described(batch: Batch) -> Tensors:
    clouds = torch.from_numpy(np.ascontiguousarray(batch.points[:, :_POINTS]))
    parts = [describe(part, _GEOMETRY) for part in clouds.split(_CLOUDS_AT_ONCE)]
    return {_PREFIX + name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
