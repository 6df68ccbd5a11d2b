"""Quarter turns: the rotations of a cube, and turning a named up axis to y."""

import itertools

import numpy as np

from pcclass.errors import UsageError

# Each is applied as `points @ turn`.
_SIGNED_PERMUTATIONS = np.array(
    [
        np.diag(signs)[:, order]
        for order in itertools.permutations(range(3))
        for signs in itertools.product((1.0, -1.0), repeat=3)
    ]
)
CUBE_ROTATIONS = _SIGNED_PERMUTATIONS[np.linalg.det(_SIGNED_PERMUTATIONS) > 0]  # (24, 3, 3)

_TO_Y_UP = {
    "y": [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    "z": [[1, 0, 0], [0, 0, -1], [0, 1, 0]],
    "x": [[0, 1, 0], [-1, 0, 0], [0, 0, 1]],
    "-y": [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
    "-z": [[1, 0, 0], [0, 0, 1], [0, -1, 0]],
    "-x": [[0, -1, 0], [1, 0, 0], [0, 0, 1]],
}


def turn_to_y_up(up: str) -> np.ndarray:
    """The (3, 3) rotation for which `points @ turn` has the axis named `up` pointing along y."""
    if up not in _TO_Y_UP:
        raise UsageError(f"the up axis must be one of auto, {', '.join(_TO_Y_UP)}, not {up!r}")
    return np.array(_TO_Y_UP[up], np.float64)
