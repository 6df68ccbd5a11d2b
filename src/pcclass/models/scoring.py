"""What every kind of model gives for a batch of clouds, and how a network's outputs are read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

from pcclass.clouds.normalise import Batch

# A network for any pose has further outputs: "none of these", then for each of the upright
# object's axes the direction in which it points.
DIRECTIONS = np.concatenate([np.eye(3), -np.eye(3)])  # (6, 3)
ANY_POSE_OUTPUTS = 1 + 3 * len(DIRECTIONS)
_NONE_WEIGHT = 0.3  # Chosen on ModelNet40 classes that were left out of a training run.


class Scores(NamedTuple):
    """Uncalibrated scores of B clouds over K classes."""

    logits: np.ndarray  # (B, K)
    familiarity: np.ndarray  # (B,) in any unit; higher is more like the training data


class Scorer(Protocol):
    """A bank or a network, ready to run."""

    def scores(self, batch: Batch) -> Scores:
        """Score each cloud of `batch` on its own."""

    def features(self, batch: Batch) -> np.ndarray:
        """One (B, D) vector a cloud."""


def join_scores(parts: Iterable[Scores]) -> Scores:
    """The scores of several batches as one."""
    return Scores(*map(np.concatenate, zip(*parts, strict=True)))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """Log-probabilities over the last axis. SciPy's would add 0.2 s of imports to `predict`."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def extra_outputs(pose: str) -> int:
    """How many output columns follow the classes in a network trained for `pose`."""
    return ANY_POSE_OUTPUTS if pose == "any" else 0


class NetworkScorer(ABC):
    """A scorer over a network."""

    attends = False  # Whether it has `attention(batch)`.

    def __init__(self, class_count: int) -> None:
        self.class_count = class_count

    @abstractmethod
    def outputs(self, points: np.ndarray) -> np.ndarray:
        """(B, P, 3) normalised points to the network's (B, columns) outputs."""

    @abstractmethod
    def features(self, batch: Batch) -> np.ndarray:
        """The (B, D) vectors that enter the network's head."""

    def scores(self, batch: Batch) -> Scores:
        """Class scores. Familiarity rises with the top class and falls with "none of these"."""
        log_p = log_softmax(self.outputs(batch.points)[:, : self.class_count + 1])
        logits, none_of_these = np.split(log_p, [self.class_count], axis=1)
        return Scores(logits, logits.max(axis=1) - _NONE_WEIGHT * none_of_these.sum(axis=1))

    def axis_directions(self, batch: Batch) -> np.ndarray:
        """(B, 3, 6) log-probabilities of where the upright object's x, y and z point."""
        columns = self.outputs(batch.points)[:, self.class_count + 1 :]
        return log_softmax(columns.reshape(-1, 3, len(DIRECTIONS)))
