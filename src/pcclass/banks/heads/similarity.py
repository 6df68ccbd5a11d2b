"""How alike two objects are, from several named blocks of features.

Both heads score a cloud as `exp(log_kernel(cloud, stored)) @ coefficients`. With one block of unit
length and weight gamma, the kernel is the paper's exp(-gamma (1 - cosine)).
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

Features = dict[str, Tensor]  # Each block is (n, D).

_POINT_SIM_BLOCKS = ("final", "stages")
# Logarithms of lengths keep their distances. In other blocks each channel is standardised, and only
# the direction counts.
_LENGTH_BLOCKS = ("size", "proportions-x", "proportions-y", "proportions-z")
# Lengths that vary less than this vary by sampling noise, which must not be magnified.
_LEAST_SPREAD = 0.05
_VALUES_AT_ONCE = 1 << 22
# Lower values give denormal numbers, which slow matrix products a hundredfold.
_LEAST_EXPONENT = -30.0


@dataclass(frozen=True)
class Kernel:
    """A weight for each block, and the (D,) shift and scale that give it a spread of 1."""

    weights: Mapping[str, float]
    means: Features
    scales: Features

    @classmethod
    def fit(cls, features: Features, weights: Mapping[str, float]) -> "Kernel":
        """Measure the blocks named in `weights`."""
        means, scales = {}, {}
        for name in weights:
            block = features[name]
            parts = list(row_blocks(*block.shape))
            mean = torch.stack([block[rows].double().sum(0) for rows in parts]).sum(0) / len(block)
            squares = torch.stack([(block[rows] - mean).square().sum(0) for rows in parts])
            variance = squares.sum(0) / len(block)
            means[name], scales[name] = mean.float(), _scale(name, variance, len(block)).float()
        return cls(weights, means, scales)

    def to(self, device: str) -> "Kernel":
        """The same kernel, for features on `device`."""
        means = {name: mean.to(device) for name, mean in self.means.items()}
        scales = {name: scale.to(device) for name, scale in self.scales.items()}
        return Kernel(self.weights, means, scales)

    def standardise(self, name: str, block: Tensor) -> Tensor:
        """(n, D) -> (n, D), of mean squared length about 1."""
        scaled = (block - self.means[name]) / self.scales[name]
        return scaled if name in _LENGTH_BLOCKS else torch.nn.functional.normalize(scaled)

    def embed(self, features: Features) -> Tensor:
        """(n, D) vectors whose squared distances are the weighted sum of the blocks'."""
        widths = [len(self.means[name]) for name in self.weights]
        first = features[next(iter(self.weights))]
        vectors = first.new_empty((len(first), sum(widths)), dtype=torch.float32)
        for name, part in zip(self.weights, vectors.split(widths, 1), strict=True):
            for rows in row_blocks(*part.shape):
                part[rows] = (
                    self.standardise(name, features[name][rows]) * self.weights[name] ** 0.5
                )
        return vectors

    def similarity(self, log_kernel: Tensor) -> Tensor:
        """From 0 to 1, whatever the kernel's sharpness. Near 1 it is the cosine."""
        return (log_kernel / sum(self.weights.values())).exp()


def _scale(name: str, variance: Tensor, count: int) -> Tensor:
    if name in _LENGTH_BLOCKS:
        return variance.sum().sqrt().clamp(min=_LEAST_SPREAD).repeat(len(variance))
    # A channel can be nearly constant: by chance among few objects, or in a seldom filled cell.
    floor = variance.median() / count if name in _POINT_SIM_BLOCKS else 0.3 * variance.mean()
    return (variance + floor + 1e-12).sqrt()


class Memory:
    """Embedded objects (n, D), ready to be compared with others."""

    def __init__(self, vectors: Tensor) -> None:
        self.vectors = vectors
        self._half_squares = torch.linalg.vector_norm(vectors, dim=1).square() / 2

    def __len__(self) -> int:
        return len(self.vectors)

    def log_kernel(self, queries: Tensor, columns: slice = slice(None)) -> Tensor:
        """(B, D) -> (B, n): minus half the squared distance to each object."""
        values = torch.addmm(-self._half_squares[columns], queries, self.vectors[columns].T)
        return values.sub_(queries.square().sum(1, keepdim=True) / 2).clamp_(max=0)


def exponentiate(log_kernel: Tensor) -> Tensor:
    """Turn logarithms into kernel values, in place."""
    return log_kernel.clamp_(min=_LEAST_EXPONENT).exp_()


def row_blocks(count: int, width: int) -> Iterator[slice]:
    """Cut `count` rows of `width` values into slices that take little memory."""
    step = max(_VALUES_AT_ONCE // width, 64)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def take(features: Features, rows: Tensor | slice, names: Iterable[str] = ()) -> Features:
    """Some rows of every block, or of the named ones."""
    return {name: features[name][rows] for name in names or features}
