"""What a format's reader hands on: geometry in blocks, so that a large file is never held whole."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pcclass.clouds.cloud import Cloud
from pcclass.clouds.surface import Triangles

Axis = Literal["x", "y", "z"]


@dataclass(frozen=True)
class Surface:
    """Blocks of triangles. `up` is the axis that the format declares."""

    blocks: Iterable[Triangles]
    up: Axis | None = None
    index: int | None = None


@dataclass(frozen=True)
class Points:
    """Blocks of points, with fields as the file has them. `index` counts a file's many clouds."""

    blocks: Iterable[Cloud]
    up: Axis | None = None
    index: int | None = None


Shape = Surface | Points
