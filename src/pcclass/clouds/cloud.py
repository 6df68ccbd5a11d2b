"""Points, and what is known about each of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

GREY = 0.7  # The colour of whatever has none, in an object that has some.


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
        if self.points.flags.c_contiguous:
            points = self.points.take(rows, axis=0)
        else:  # Points that lie axis by axis in memory stay so: numpy reduces them faster.
            points = self.points.T.take(rows, axis=1).T
        return Cloud(points, attributes, self.index, self.upright)


def join(blocks: Sequence[Cloud]) -> Cloud:
    """One or more blocks as one cloud. A block that lacks an attribute gets grey, or zeros."""
    examples = {name: values for block in blocks for name, values in block.attributes.items()}

    def values_of(block: Cloud, name: str) -> np.ndarray:
        if name in block.attributes:
            return block.attributes[name]
        shape = len(block.points), *examples[name].shape[1:]
        return np.full(shape, GREY if name == "colour" else 0, examples[name].dtype)

    attributes = {name: np.concatenate([values_of(b, name) for b in blocks]) for name in examples}
    points = np.concatenate([block.points.T for block in blocks], axis=1).T
    return Cloud(points, attributes, blocks[0].index, blocks[0].upright)


def as_cloud(points: np.ndarray) -> Cloud:
    """(n, 3) points, without the repeats that pad them, as a `Cloud`."""
    return Cloud(np.unique(np.asarray(points, np.float64), axis=0))
