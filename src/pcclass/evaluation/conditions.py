"""What is done to the test clouds before the model sees them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcclass.clouds import damage
from pcclass.errors import ReadError, UsageError
from pcclass.io import clean_cloud


class Corruption(NamedTuple):
    kind: str
    amount: float | None

    @classmethod
    def parse(cls, text: str) -> "Corruption":
        """Read "KIND" or "KIND:AMOUNT"."""
        kind, colon, number = text.partition(":")
        try:
            amount = float(number) if colon else damage.DEFAULT_AMOUNTS.get(kind)
        except ValueError:
            raise UsageError(f"the amount in {text!r} is not a number") from None
        damage.check_corruption(kind, amount)
        return cls(kind, amount)

    def __str__(self) -> str:
        return self.kind if self.amount is None else f"{self.kind}:{self.amount:g}"


@dataclass(frozen=True)
class Conditions:
    """Applied in this order: fewer points, each corruption in turn, the rotation."""

    rotate: str = "none"
    corruptions: tuple[Corruption, ...] = ()
    points: int | None = None
    seed: int = 0

    @classmethod
    def parse(
        cls, rotate: str, corrupt: str | Sequence[str], points: int | None, seed: int
    ) -> "Conditions":
        """Check a caller's options, before any long job starts."""
        damage.check_rotation(rotate)
        if points is not None and points < 1:
            raise UsageError(f"points must be positive, not {points}")
        texts = [corrupt] if isinstance(corrupt, str) else corrupt
        return cls(rotate, tuple(map(Corruption.parse, texts)), points, seed)

    @property
    def change_clouds(self) -> bool:
        return self != Conditions(seed=self.seed)

    def apply(self, clouds: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Return clouds (B, N, 3) as the model is to see them: B arrays (n, 3), n <= N."""
        if self.points is not None and self.points > clouds.shape[1]:
            raise UsageError(f"the model reads {clouds.shape[1]} points, not {self.points}")
        if not self.corruptions and self.points is None:
            return list(damage.rotate(clouds, self.rotate, rng))
        return [self._damaged(cloud, rng) for cloud in clouds]

    def _damaged(self, cloud: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        # Repeats would shield a short cloud from dropout, and noise would turn them into points.
        cloud = rng.permutation(_distinct(cloud))[: self.points]
        for kind, amount in self.corruptions:
            cloud = _distinct(damage.corrupt(cloud[None], kind, rng, amount)[0])
        if len(cloud) < 2:
            raise UsageError(f"too little is left of an object with {self}")
        cloud = damage.rotate(cloud[None], self.rotate, rng)[0]
        # A scan would pass through predict's cleaning. One too sparse for that still counts.
        with suppress(ReadError):
            cloud = clean_cloud(cloud, len(cloud))
        return cloud

    def summary(self) -> dict[str, object]:
        return {
            "rotate": self.rotate,
            "corrupt": [str(corruption) for corruption in self.corruptions],
            "points": self.points,
            "seed": self.seed,
        }

    def __str__(self) -> str:
        parts = [f"{self.points} points"] if self.points is not None else []
        parts += map(str, self.corruptions)
        parts += [f"rotation {self.rotate}"] if self.rotate != "none" else []
        return ", ".join([*parts, f"seed {self.seed}"]) if parts else "as saved"


def _distinct(cloud: np.ndarray) -> np.ndarray:
    """The distinct rows of (n, 3). As raw bytes they sort much faster than with axis=0."""
    rows = np.ascontiguousarray(cloud).view(f"V{3 * cloud.itemsize}")
    return np.unique(rows).view(cloud.dtype).reshape(-1, 3)
