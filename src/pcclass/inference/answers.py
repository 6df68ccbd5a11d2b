"""What a classifier says about a cloud."""

from dataclasses import dataclass, field

import numpy as np

UNKNOWN = "unknown"


@dataclass(frozen=True)
class Guess:
    """A class and the calibrated probability that it is the right one."""

    label: str
    confidence: float


@dataclass(frozen=True)
class Answer:
    """The verdict on one cloud.

    `label` is the likeliest class, or "unknown". `confidence` is always that of the likeliest
    class, `top[0]`. `familiarity` is the share of held-out objects of the model's own classes
    that looked less familiar than this one; for `open`, the chance that it is one of the labels.
    """

    label: str
    confidence: float
    top: list[Guess]
    familiarity: float
    path: str | None
    index: int | None  # the cloud's place in a file that holds many
    points: np.ndarray = field(repr=False, compare=False)  # (n, 3), posed as the model took them
    # The (224, 224, 3) uint8 pictures that the model `open` looked at.
    views: tuple[np.ndarray, ...] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class Embedding:
    """One cloud as a (D,) vector of unit length."""

    path: str | None
    index: int | None
    vector: np.ndarray


@dataclass(frozen=True)
class Failure:
    """A source that could not be read."""

    path: str | None
    error: str
