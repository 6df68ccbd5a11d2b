"""Looking at a cloud from above one corner, for the page and the plots alike."""

from typing import NamedTuple

import numpy as np

_AZIMUTH, _ELEVATION = np.radians(35), np.radians(22)
_RIGHT = np.array([np.cos(_AZIMUTH), 0, -np.sin(_AZIMUTH)])
_TOWARDS = np.array(
    [
        np.sin(_AZIMUTH) * np.cos(_ELEVATION),
        np.sin(_ELEVATION),
        np.cos(_AZIMUTH) * np.cos(_ELEVATION),
    ]
)
_CAMERA = np.stack([_RIGHT, np.cross(_TOWARDS, _RIGHT), _TOWARDS], axis=1)
_AXES_WITH_UP_SECOND = {"y": [0, 1, 2], "z": [1, 2, 0]}


class View(NamedTuple):
    """Points in drawing order, the farthest first."""

    up: str
    positions: np.ndarray  # (n, 2) within -1 to 1, the second axis pointing up
    nearness: np.ndarray  # (n,) from 0 to 1
    order: np.ndarray  # (n,) each point's place in the cloud


def views(points: np.ndarray, y_up: bool) -> list[View]:
    """View points (n, 3) with y up, and also with z up where the up axis is not known."""
    return [_view(points, up) for up in ("y" if y_up else "yz")]


def _view(points: np.ndarray, up: str) -> View:
    seen = points[:, _AXES_WITH_UP_SECOND[up]] @ _CAMERA
    order = seen[:, 2].argsort()
    seen = seen[order] - (seen.min(axis=0) + seen.max(axis=0)) / 2
    flat, depth = seen[:, :2], seen[:, 2]
    return View(up, flat / (abs(flat).max() or 1), 0.5 + depth / (np.ptp(depth) or 1), order)
