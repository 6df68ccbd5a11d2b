"""A stored bank, ready to score clouds."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pcclass.banks.encoder import BankEncoder
from pcclass.banks.heads import AppliedHead
from pcclass.banks.heads.examples import Head
from pcclass.banks.heads.similarity import Features, Memory
from pcclass.banks.stored import in_pose, unpack_fallback, unpack_heads, unpack_objects
from pcclass.banks.strangers import AppliedGate, Gate
from pcclass.clouds.frames import extent_and_skew
from pcclass.clouds.normalise import Batch, Preprocessing, prepare
from pcclass.models.scoring import Scores
from pcclass.models.store import ModelInfo, Tensors
from pcclass.runtime.openmp import torch_threads

_CLOSE_RATIO = 1.35
# Only a cloud that is less familiar than this share of the examples is tried with the fallback.
_DOUBTFUL_RANK = 0.5


class BankScorer:
    """A bank, ready to run on `device`."""

    @torch_threads()
    def __init__(self, info: ModelInfo, tensors: Tensors, device: str) -> None:
        self._info, self._device = info, device
        self._objects, pose = unpack_objects(tensors), info.preprocessing.pose
        encoder = BankEncoder.from_dict(info.config["encoder"])
        by_pose = in_pose(self._objects.features, pose)
        self._own = _Judge(
            encoder, pose, *unpack_heads(info.config, tensors), by_pose[pose], device
        )
        self._fallback = fallback = unpack_fallback(info.config, tensors)
        if fallback:
            pose, head, gate = fallback[:3]
            self._plain = _Judge(encoder, pose, head, gate, by_pose[pose], device)

    @torch_threads()
    def scores(self, batch: Batch) -> Scores:
        """A cloud that is more familiar with pose and size ignored is scored with them ignored."""
        scores = self._own.scores(self._own.best_view(batch))
        if not self._fallback:
            return scores
        pose, _, _, its_calibration, margin = self._fallback
        rows = np.flatnonzero(self._info.calibration.rank(scores.familiarity) < _DOUBTFUL_RANK)
        if not len(rows):
            return scores
        doubtful = _rows_of(batch, rows)
        if pose != self._info.preprocessing.pose:
            turned = prepare(doubtful.points, Preprocessing(batch.points.shape[1], pose))
            doubtful = doubtful._replace(points=turned.points)
        # In one view, as the stored objects were when the margin was set.
        familiarity = self._plain.scores(self._plain.encode(doubtful)).familiarity
        breaks = familiarity > scores.familiarity[rows] + margin
        if breaks.any():
            plain = self._plain.scores(self._plain.best_view(_rows_of(doubtful, breaks)))
            converted = self._info.calibration.converted(plain, its_calibration)
            for own, other in zip(scores, converted, strict=True):
                own[rows[breaks]] = other
        return scores

    @torch_threads()
    def features(self, batch: Batch) -> np.ndarray:
        """(B, D) vectors, in the space where the bank measures distance."""
        return self._own.head.kernel.embed(self._own.encode(batch)).cpu().numpy()

    @torch_threads()
    def nearest(self, batch: Batch, count: int) -> list[list[tuple[str, str, float]]]:
        """Each cloud's `count` most similar stored objects, as (name, label, similarity)."""
        kernel, objects = self._own.head.kernel, self._objects
        log_kernel = self._every_object.log_kernel(kernel.embed(self._own.best_view(batch)))
        values, indices = log_kernel.topk(min(count, len(objects)))
        return [
            [
                (objects.names[row], self._info.labels[objects.labels[row]], similarity)
                for row, similarity in zip(rows, similarities, strict=True)
            ]
            for rows, similarities in zip(
                indices.tolist(), kernel.similarity(values).tolist(), strict=True
            )
        ]

    @functools.cached_property
    def _every_object(self) -> Memory:
        head = self._own.head
        if len(head.memory) == len(self._objects):
            return head.memory
        return Memory(head.kernel.to("cpu").embed(self._objects.features).to(self._device))


class _Judge:
    """A head, and its gate if it has one, for clouds in one pose."""

    def __init__(
        self,
        encoder: BankEncoder,
        pose: str,
        head: Head,
        gate: Gate | None,
        features: Features,
        device: str,
    ) -> None:
        self._encoder, self._pose, self._device = encoder, pose, device
        self.head = AppliedHead(head, features, device)
        self._gate = AppliedGate(gate, features, device) if gate else None

    def scores(self, features: Features) -> Scores:
        """Without a gate, familiarity is the similarity to the nearest stored object."""
        logits, similarity = self.head(features)
        familiarity: Tensor = self._gate(features) if self._gate else similarity
        return Scores(logits.cpu().numpy(), familiarity.cpu().numpy())

    def best_view(self, batch: Batch) -> Features:
        """Each cloud's features, in whichever of its likely frames is nearest a stored object."""
        features = self.encode(batch)
        others = list(_close_frames(batch)) if self._pose == "any" else []
        if others:
            best = self.head(features)[1]
        for rows, turned in others:
            places, view = torch.from_numpy(rows).to(self._device), self.encode(turned)
            similarity = self.head(view)[1]
            better = similarity > best[places]
            best[places[better]] = similarity[better]
            for name, block in features.items():
                block[places[better]] = view[name][better]
        return features

    def encode(self, batch: Batch) -> Features:
        step = self._encoder.batch_size(self._device, batch.points.shape[1])
        parts = [
            self._encoder.encode(_rows_of(batch, slice(start, start + step)), self._device)
            for start in range(0, len(batch.points), step)
        ]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _close_frames(batch: Batch) -> Iterator[tuple[np.ndarray, Batch]]:
    """For each other order of the axes, the rows of the clouds that nearly took it, so turned.

    A cloud's own frame orders its axes by extent, so two chairs that are about as wide as they are
    deep can end up a quarter turn apart.
    """
    extent, skew = extent_and_skew(batch.points)
    for order in list(itertools.permutations(range(3)))[1:]:
        swapped = [(a, b) for a, b in itertools.combinations(order, 2) if a > b]
        close = [extent[:, b] < _CLOSE_RATIO * extent[:, a] for a, b in swapped]
        rows = np.flatnonzero(np.all(close, axis=0))
        if len(rows):
            # An odd order would mirror the cloud; the axis of weakest skew undoes that.
            signs = np.ones((len(rows), 3), np.float32)
            signs[np.arange(len(rows)), np.abs(skew[rows]).argmin(axis=1)] = (-1) ** len(swapped)
            turned = (batch.points[rows] * signs[:, None]).take(order, axis=2)
            yield rows, _rows_of(batch, rows)._replace(points=turned)


def _rows_of(batch: Batch, rows: np.ndarray | slice) -> Batch:
    return type(batch)(*(values[rows] for values in batch))
