"""What a format's reader hands on: geometry in blocks, so that a large file is never held whole."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from pcclass.clouds.cloud import Cloud

Axis = Literal["x", "y", "z"]


@dataclass(frozen=True)
class Surface:
    """Blocks of triangles, each (T, 3 corners, 3). `up` is the axis that the format declares."""

    blocks: Iterable[np.ndarray]
    up: Axis | None = None
    index: int | None = None


@dataclass(frozen=True)
class Points:
    """Blocks of points. `index` is the position in a file of many clouds."""

    blocks: Iterable[Cloud]
    up: Axis | None = None
    index: int | None = None


Shape = Surface | Points
