"""How a small bank tells its own classes from strangers.

A few examples cannot show which of their features most objects share. So they are set against a
backdrop of generated objects of no class: a second ridge head scores 1 for an example's class and 0
on the backdrop, and a cloud's familiarity is its highest score.
"""

import functools
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcclass.banks.encoder import BankEncoder, Encoding
from pcclass.banks.heads.examples import Examples
from pcclass.banks.heads.ridge_search import starting_weights
from pcclass.banks.heads.similarity import Features, Kernel, Memory, exponentiate

_BACKDROP = 256
_MOST_PARTS = 5
_TOTAL_WEIGHT = 2.2
_REGULARISATION = 0.05


class Gate(NamedTuple):
    """The second head, over a bank's n objects and then the b of the backdrop."""

    kernel: Kernel
    backdrop: Tensor  # (b, D) float16, embedded
    coefficients: Tensor  # (n + b, K)


class AppliedGate:
    """A gate and the features that it was fitted to, held on `device`."""

    def __init__(self, gate: Gate, features: Features, device: str = "cpu") -> None:
        self._kernel, self._coefficients = gate.kernel.to(device), gate.coefficients.to(device)
        self._memory = Memory(torch.cat([gate.kernel.embed(features), gate.backdrop]).to(device))

    def __call__(self, features: Features) -> Tensor:
        """(B,) familiarity, from about 0 to 1."""
        log_kernel = self._memory.log_kernel(self._kernel.embed(features))
        return (exponentiate(log_kernel) @ self._coefficients).amax(1)


def fit_gate(
    examples: Examples, backdrop: Features, use_size: bool, groups: np.ndarray
) -> tuple[Gate, np.ndarray, np.ndarray]:
    """The gate, and each example's (n,) familiarity twice over.

    First with its copies, those of equal (n,) `groups`, left out, as a new object of its class.
    Then with its whole class left out, as a stranger.
    """
    # Sizes like the examples' own, so that size alone makes nothing familiar.
    sizes = examples.features["size"]
    backdrop = {**backdrop, "size": sizes[torch.arange(_BACKDROP) % len(sizes)]}
    if (pictures := examples.features.get("picture")) is not None:
        # Each channel comes from another example: a vector of their kind that is like none of them.
        shape, generator = (_BACKDROP, pictures.shape[1]), torch.Generator().manual_seed(0)
        backdrop["picture"] = pictures.gather(
            0, torch.randint(len(sizes), shape, generator=generator)
        )
    weights = starting_weights(backdrop, "y" if examples.upright else None, use_size)
    total = sum(weight for name, weight in weights.items() if name != "size")
    kernel = Kernel.fit(backdrop, {name: w * _TOTAL_WEIGHT / total for name, w in weights.items()})
    embedded = kernel.embed(backdrop).half()

    vectors = torch.cat([kernel.embed(examples.features), embedded])
    gram = exponentiate(Memory(vectors).log_kernel(vectors)).double()
    inverse = torch.linalg.inv(gram.fill_diagonal_(1 + _REGULARISATION))
    targets = examples.one_hot().double()
    coefficients = inverse[:, : len(examples)] @ targets

    def leaving_out(sets: np.ndarray) -> np.ndarray:
        scores = targets.clone()
        for each in np.unique(sets):
            rows = torch.from_numpy(np.flatnonzero(sets == each))
            scores[rows] -= torch.linalg.solve(inverse[rows[:, None], rows], coefficients[rows])
        return scores.amax(1).numpy()

    gate = Gate(kernel, embedded, coefficients.float())
    return gate, leaving_out(groups), leaving_out(examples.labels.numpy())


@functools.lru_cache(4)
def backdrop_features(encoder: BankEncoder, points: int, pose: str) -> Features:
    """The features of the generated objects, which are always the same."""
    rng = np.random.RandomState(0)
    clouds = np.array([_assembly(points, rng) for _ in range(_BACKDROP)], np.float32)
    return Encoding(encoder, points, "cpu").run(clouds, np.arange(_BACKDROP), pose)


def _assembly(points: int, rng: np.random.RandomState) -> np.ndarray:
    """(points, 3) on a few boxes, tubes and ellipsoids."""
    parts = []
    for _ in range(rng.randint(1, _MOST_PARTS + 1)):
        size = np.exp(rng.uniform(-3, 0, 3))
        part, area = _part(points, size, rng)
        part = np.roll(part, rng.randint(3), axis=1)
        # A part stands on the axis, or is repeated across one or two planes, as legs are.
        mirrored = rng.randint(3)
        offset = rng.uniform(-0.6, 0.6, 3) * [mirrored > 0, 1, mirrored > 1 or rng.rand() < 0.3]
        sides = np.where([mirrored > 0, False, mirrored > 1], rng.choice([-1, 1], (points, 3)), 1)
        parts.append((part + offset * sides, area * 2**mirrored))
    clouds, areas = map(np.array, zip(*parts, strict=True))
    chosen = rng.choice(len(parts), points, p=areas / areas.sum())
    return clouds[chosen, np.arange(points)] * np.exp(rng.uniform(-0.5, 0.5, 3))


def _part(points: int, size: np.ndarray, rng: np.random.RandomState) -> tuple[np.ndarray, float]:
    """(points, 3) on a box, a tapering tube or an ellipsoid of half lengths `size`; its area."""
    faces = size.prod() / size
    kind = rng.rand()
    if kind < 0.5:
        unit = rng.uniform(-1, 1, (points, 3))
        across = rng.choice(3, points, p=faces / faces.sum())
        unit[np.arange(points), across] = rng.choice([-1, 1], points)
        return unit * size, faces.sum()
    if kind < 0.8:
        angle, height = rng.uniform(0, 2 * np.pi, points), rng.uniform(-1, 1, points)
        radius = size[0] * (1 + rng.uniform(-0.8, 0.8) * height)
        tube = np.stack([radius * np.cos(angle), size[1] * height, radius * np.sin(angle)], axis=1)
        return tube, np.pi / 2 * size[0] * size[1]
    unit = rng.normal(size=(points, 3))
    return unit / np.linalg.norm(unit, axis=1, keepdims=True) * size, faces.sum() / 2
