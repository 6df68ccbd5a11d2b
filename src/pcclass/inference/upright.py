"""Finding the upright pose, for models that were trained on upright objects."""

import functools
from collections.abc import Sequence

import numpy as np

from pcclass.clouds.normalise import prepare_in_own_frame
from pcclass.clouds.rotations import CUBE_ROTATIONS, turn_to_y_up
from pcclass.inference.scorers import open_scorer
from pcclass.models import registry
from pcclass.models.scoring import DIRECTIONS, NetworkScorer
from pcclass.models.store import open_model

# How quickly a direction's evidence fades for an axis that points beside it.
_SHARPNESS = 30.0
# Log-odds for how files are really saved: along their own axes, mostly Y-up or Z-up, and then
# mostly facing the usual way. Chosen on the validation split.
_ALIGNED_ODDS = 0.5
_USUAL_UP_ODDS = 2.5
_USUAL_POSE_ODDS = 2.0


@functools.cache
def _finder() -> tuple[NetworkScorer, int]:
    path = registry.find(registry.DEFAULT).path
    assert path is not None
    info, tensors = open_model(path)
    scorer = open_scorer(info, tensors, "cpu")
    assert isinstance(scorer, NetworkScorer)
    return scorer, info.preprocessing.points


def stand_upright(clouds: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Turn each (n, 3) cloud to stand on the y axis, facing as ModelNet40's objects do.

    The candidates are the quarter turns of the file's axes, and those of the cloud's own frame.
    """
    finder, count = _finder()
    batch, frames = prepare_in_own_frame(clouds, count)
    beliefs = np.exp(finder.axis_directions(batch))  # (B, 3, 6)

    of_frames = frames[:, None] @ CUBE_ROTATIONS
    turns = np.concatenate([np.broadcast_to(CUBE_ROTATIONS, of_frames.shape), of_frames], axis=1)
    cosines = turns.swapaxes(2, 3) @ frames[:, None] @ DIRECTIONS.T  # (B, 48, 3, 6)
    odds = np.log((beliefs[:, None] * np.exp(_SHARPNESS * (cosines - 1))).sum(axis=3)).sum(axis=2)
    odds[:, : len(CUBE_ROTATIONS)] += _file_odds()
    best = turns[np.arange(len(clouds)), odds.argmax(axis=1)]
    return [cloud @ turn for cloud, turn in zip(clouds, best, strict=True)]


def _file_odds() -> np.ndarray:
    """(24,) log-odds of each quarter turn of a file's axes."""
    odds = np.full(len(CUBE_ROTATIONS), _ALIGNED_ODDS)
    for usual in (turn_to_y_up("y"), turn_to_y_up("z")):
        same_axes = (usual == CUBE_ROTATIONS).all(axis=1)
        odds += _USUAL_UP_ODDS * same_axes[:, 1] + _USUAL_POSE_ODDS * same_axes.all(axis=1)
    return odds
