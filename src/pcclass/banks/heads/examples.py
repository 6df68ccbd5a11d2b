"""What the heads are fitted to, what they give, and how two fits are compared."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from pcclass.banks.heads.similarity import Features, Kernel, take


@dataclass(frozen=True)
class Examples:
    """Labelled features.

    balanced: every class counts alike, however few objects it has.
    upright: the objects are known to stand on the y axis.
    """

    features: Features
    labels: Tensor  # (n,)
    class_count: int
    balanced: bool = True
    upright: bool = False

    def __len__(self) -> int:
        return len(self.labels)

    def subset(self, rows: Tensor) -> "Examples":
        return replace(self, features=take(self.features, rows), labels=self.labels[rows])

    def class_sizes(self) -> Tensor:
        """(n,): how many objects share each one's class."""
        return torch.bincount(self.labels)[self.labels]

    def one_hot(self, balance: float = 0) -> Tensor:
        """(n, K) labels; if balanced, times (mean class size / this class's size) ** balance."""
        sizes = self.class_sizes()
        values = (len(self) / len(self.labels.unique()) / sizes) ** (balance * self.balanced)
        targets = torch.zeros(len(self), self.class_count)
        return targets.scatter_(1, self.labels[:, None], values[:, None])

    def testable(self, limit: int) -> Tensor:
        """Up to `limit` rows that can be left out: their class has another object."""
        rows = (self.class_sizes() > 1).nonzero()[:, 0]
        return rows[_shuffled(len(rows))[:limit]].sort().values

    def importance(self, rows: Tensor) -> Tensor:
        """(len(rows),) shares of a loss. Rare classes count for more, but not for everything."""
        labels = self.labels[rows]
        shares = torch.bincount(labels)[labels] ** (-0.5 * self.balanced)
        return shares / shares.sum()


class HeldOut(NamedTuple):
    """Leave-one-out results for m of the examples."""

    rows: Tensor  # (m,)
    logits: Tensor  # (m, K)
    familiarity: Tensor  # (m,)
    losses: Tensor  # (m,) squared error of the class scores


class Head(NamedTuple):
    """A fitted head. It compares a cloud with the examples at `support`."""

    name: str
    kernel: Kernel
    support: Tensor  # (s,)
    coefficients: Tensor  # (s, K)
    regularisation: float | None = None


def even_sample(labels: Tensor, limit: int) -> Tensor:
    """Up to `limit` sorted rows, taken from each class in turn, so small classes are kept whole."""
    shuffled = _shuffled(len(labels))
    by_class = shuffled[labels[shuffled].argsort(stable=True)]
    turn = torch.arange(len(labels)) - torch.searchsorted(labels[by_class], labels[by_class])
    # Two at a time, because an object that is alone in its class cannot be tested.
    return by_class[(turn // 2).argsort(stable=True)[:limit]].sort().values


def gain(before: Tensor, after: Tensor, importance: Tensor) -> tuple[float, float]:
    """How much lower the (m,) losses `after` are on average, and that figure's standard error."""
    differences = before - after
    mean = differences @ importance
    return float(mean), float(((differences - mean) * importance).norm())


def squared_errors(scores: Tensor, labels: Tensor) -> Tensor:
    """(m, K) class scores -> (m,) squared distances from the one-hot labels."""
    return scores.square().sum(1) - 2 * scores.gather(1, labels[:, None])[:, 0] + 1


def _shuffled(count: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))
