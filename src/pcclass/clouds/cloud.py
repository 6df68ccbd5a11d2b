"""Points, and what is known about each of them."""

from dataclasses import dataclass, field, replace

import numpy as np


@dataclass(frozen=True)
class Cloud:
    """The points of one object, or a block of them.

    Each attribute has a row a point: "colour" is (n, 3) sRGB from 0 to 1, "normal" (n, 3) and
    "intensity" (n,). Other fields keep their file's names.
    """

    points: np.ndarray  # (n, 3) in the file's units; float64 once read.
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    index: int | None = None  # Its position, in a file that holds many clouds.
    upright: bool = False  # The format declares its up axis, and the points were turned Y-up.

    def take(self, rows: np.ndarray) -> "Cloud":
        """The points at the indices `rows` (m,), with their attributes."""
        attributes = {name: values.take(rows, axis=0) for name, values in self.attributes.items()}
        return replace(self, points=self.points.take(rows, axis=0), attributes=attributes)
