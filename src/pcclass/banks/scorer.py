"""The other frames that a cloud might have been given.

A cloud's own frame orders its axes by extent, so two chairs that are about as wide as they are deep
can end up a quarter turn apart.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import torch

from pcclass.banks.encoder import BankEncoder
from pcclass.banks.heads import AppliedHead
from pcclass.banks.heads.similarity import Features, Memory
from pcclass.banks.stored import unpack_head, unpack_objects
from pcclass.clouds.normalise import Batch
from pcclass.models.scoring import Scores
from pcclass.models.store import ModelInfo, Tensors

_CLOSE_RATIO = 1.35


def close_frames(batch: Batch) -> Iterator[tuple[np.ndarray, Batch]]:
    """For each other order of the axes, the rows of the clouds that nearly took it, so turned."""
    squares = np.square(batch.points)
    extent = np.sqrt(squares.mean(axis=1))
    skew = (squares * batch.points).mean(axis=1) / (extent**2 + 1e-3) ** 1.5
    for order in list(itertools.permutations(range(3)))[1:]:
        swapped = [(a, b) for a, b in itertools.combinations(order, 2) if a > b]
        close = [extent[:, b] < _CLOSE_RATIO * extent[:, a] for a, b in swapped]
        rows = np.flatnonzero(np.all(close, axis=0))
        if len(rows):
            # An odd order would mirror the cloud; the axis of weakest skew undoes that.
            signs = np.ones((len(rows), 3), np.float32)
            signs[np.arange(len(rows)), np.abs(skew[rows]).argmin(axis=1)] = (-1) ** len(swapped)
            turned = (batch.points[rows] * signs[:, None]).take(order, axis=2)
            yield rows, Batch(turned, batch.radii[rows])


class BankScorer:
    """A bank, ready to run on `device`."""

    def __init__(self, info: ModelInfo, tensors: Tensors, device: str) -> None:
        self._labels, self._device = info.labels, device
        self._in_own_frame = info.preprocessing.pose == "any"
        self._encoder = BankEncoder.from_dict(info.config["encoder"])
        self._objects = unpack_objects(tensors)
        self._head = unpack_head(info.config, tensors)
        self._applied = AppliedHead(self._head, self._objects.features, device)

    def scores(self, batch: Batch) -> Scores:
        """Familiarity is the similarity to the nearest stored object."""
        return Scores(*(part.cpu().numpy() for part in self._applied(self._best_view(batch))))

    def features(self, batch: Batch) -> np.ndarray:
        """(B, D) vectors, in the space where the bank measures distance."""
        return self._applied.kernel.embed(self._encode(batch)).cpu().numpy()

    def nearest(self, batch: Batch, count: int) -> list[list[tuple[str, str, float]]]:
        """Each cloud's `count` most similar stored objects, as (name, label, similarity)."""
        kernel, objects = self._applied.kernel, self._objects
        log_kernel = self._every_object.log_kernel(kernel.embed(self._best_view(batch)))
        values, indices = log_kernel.topk(min(count, len(objects)))
        return [
            [
                (objects.names[row], self._labels[objects.labels[row]], similarity)
                for row, similarity in zip(rows, similarities, strict=True)
            ]
            for rows, similarities in zip(
                indices.tolist(), kernel.similarity(values).tolist(), strict=True
            )
        ]

    @functools.cached_property
    def _every_object(self) -> Memory:
        if len(self._head.support) == len(self._objects):
            return self._applied.memory
        return Memory(self._head.kernel.embed(self._objects.features).to(self._device))

    def _best_view(self, batch: Batch) -> Features:
        """Each cloud's features, in whichever of its likely frames looks most familiar."""
        features = self._encode(batch)
        others = list(close_frames(batch)) if self._in_own_frame else []
        if others:
            best = self._applied(features)[1]
        for rows, turned in others:
            places, view = torch.from_numpy(rows).to(self._device), self._encode(turned)
            familiarity = self._applied(view)[1]
            better = familiarity > best[places]
            best[places[better]] = familiarity[better]
            for name, block in features.items():
                block[places[better]] = view[name][better]
        return features

    def _encode(self, batch: Batch) -> Features:
        step = self._encoder.batch_size(self._device, batch.points.shape[1])
        parts = [
            self._encoder.encode(Batch(*(v[start : start + step] for v in batch)), self._device)
            for start in range(0, len(batch.points), step)
        ]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
