"""Turning clouds to stand and face as an upright model's own data did.

Every candidate turn gets log-odds, in four steps:

1. Files are mostly saved Y-up or Z-up, facing forwards or backwards.
2. A cheap first look at the cloud settles the up axis of most.
3. The default model looks again at the rest, and adds the turns of a tilted cloud's own frame.
4. The model itself scores the likeliest turn. Where that looks unfamiliar, it tries the next two.

Both looks know only ModelNet40's pose. `training["facing"]` says how a model's data lie beside it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pcclass.clouds.frames import settle_axes
from pcclass.clouds.normalise import Batch, Preprocessing, prepare, prepare_in_own_frame
from pcclass.clouds.rotations import CUBE_ROTATIONS, turn_to_y_up
from pcclass.inference.scorers import open_scorer
from pcclass.models import registry
from pcclass.models.scoring import DIRECTIONS, NetworkScorer, Scores, log_softmax
from pcclass.models.store import ModelInfo, open_model

# The numbers of all four steps were chosen on held-out objects of ModelNet40's training split.
_ALIGNED_ODDS = 8.0  # For any turn of the file's own axes; the next three add to it.
_UP_ODDS = {"y": 3.0, "z": 2.5}
_FORWARDS_ODDS, _BACKWARDS_ODDS = 3.5, 2.5
_SETTLED = 0.9  # How sure of the up axis the first look must be.
_TILTED = 0.35  # From this chance that no quarter turn will do, the cloud's own frame is found.
_SHARPNESS = 30.0  # How quickly its evidence fades for an axis that points beside a direction.
_TRIED = 3
_FAMILIARITY_RANGE, _FAMILIARITY_WEIGHT = (0.01, 0.3), 2.0

_HALF_TURN = np.diag([-1.0, 1, -1])
_UP_AXES = CUBE_ROTATIONS[:, :, 1]  # (24, 3): what each turn takes to y.
_KEEPS_UP = _UP_AXES[:, 1] == 1
# (24, 24): which single turn is one turn followed by another.
_PRODUCTS = np.einsum("aij,bjk,cik->abc", *[CUBE_ROTATIONS] * 3).argmax(axis=2)
# For a model with no record: either of ModelNet40's two facings, or seldom sideways.
_UNKNOWN_FACING = (_KEEPS_UP * np.where(CUBE_ROTATIONS[:, 0, 0], 0.45, 0.05)).tolist()


class Posed(NamedTuple):
    """(n, 3) clouds as a model takes them, and its scores for them."""

    clouds: list[np.ndarray]
    scores: Scores


def find_pose(
    clouds: Sequence[np.ndarray],
    info: ModelInfo,
    score: Callable[[Sequence[np.ndarray]], Scores],
    up: str | None = None,
) -> Posed:
    """Pose (n, 3) clouds for the model of `info` and `score`.

    If the user gave `up`, the clouds have been stood on the y axis, and only turn about it.
    """
    if up == "y" and "facing" not in info.training:  # Models stored before the record did so.
        return Posed(list(clouds), score(clouds))
    facing = info.training.get("facing", _UNKNOWN_FACING)
    turns, odds = _likely_turns(clouds, facing, standing=up is not None)

    def doubt(scores: Scores) -> np.ndarray:
        ranks = info.calibration.rank(scores.familiarity).clip(*_FAMILIARITY_RANGE)
        return _FAMILIARITY_WEIGHT * np.log(_FAMILIARITY_RANGE[1] / ranks)

    posed = [cloud @ turn for cloud, turn in zip(clouds, turns[:, 0], strict=True)]
    scores = score(posed)
    best = odds[:, 0] - doubt(scores)
    # Only these other turns can still win.
    rows, others = np.argwhere(odds[:, 1:] > best[:, None]).T.tolist()
    if rows:
        tried = [clouds[row] @ turns[row, 1 + k] for row, k in zip(rows, others, strict=True)]
        rivals = score(tried)
        merits = odds[:, 1:][rows, others] - doubt(rivals)
        for index, row in enumerate(rows):
            if merits[index] > best[row]:
                best[row], posed[row] = merits[index], tried[index]
                for kept, rival in zip(scores, rivals, strict=True):
                    kept[row] = rival[index]
    return Posed(posed, scores)


def _likely_turns(
    clouds: Sequence[np.ndarray], facing: Sequence[float], standing: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Steps 1 to 3: each cloud's likeliest turns (B, _TRIED, 3, 3), and their falling log-odds."""
    from pcclass.models.first_look import first_look  # It imports torch.

    # Along the second axis are the file's own axes, and then the cloud's own frame.
    frames = np.tile(np.eye(3), (len(clouds), 2, 1, 1))
    odds = np.full((len(clouds), 2, len(CUBE_ROTATIONS)), -np.inf)
    first = first_look(clouds)
    odds[:, 0] = _as_model_faces(first, facing) + _file_odds()
    is_tilted = np.exp(-np.logaddexp.reduce(first, axis=1, initial=0)) > _TILTED
    up_chances = np.exp(log_softmax(odds[:, 0])) @ (_UP_AXES @ DIRECTIONS.T == 1)
    is_settled = (up_chances.max(axis=1) > _SETTLED) & ~is_tilted
    if standing:
        odds[:, :, ~_KEEPS_UP] = -np.inf
    elif rows := np.flatnonzero(~is_settled).tolist():
        batch, frames[rows, 1] = _framed([clouds[row] for row in rows], is_tilted[rows])
        both = _second_look(batch, frames[rows]) + np.stack(
            [first[rows], first_look(batch.points)], axis=1
        )
        odds[rows] = _as_model_faces(both, facing)
        odds[rows, 0] += _file_odds()
        # A frame along the file's axes only repeats their turns.
        odds[np.abs(frames[:, 1]).max(axis=2).min(axis=1) > 0.99, 1] = -np.inf

    flat = odds.reshape(len(clouds), -1)
    best = np.argsort(-flat, axis=1, kind="stable")[:, :_TRIED]
    frame, turn = np.divmod(best, len(CUBE_ROTATIONS))
    every = np.arange(len(clouds))[:, None]
    return frames[every, frame] @ CUBE_ROTATIONS[turn], flat[every, best]


@functools.cache
def _file_odds() -> np.ndarray:
    """(24,) log-odds of each quarter turn of a file's axes, before any look."""
    odds = np.full(len(CUBE_ROTATIONS), _ALIGNED_ODDS)
    for up, up_odds in _UP_ODDS.items():
        usual = turn_to_y_up(up)
        odds += up_odds * (usual[:, 1] == _UP_AXES).all(axis=1)
        for turn, turn_odds in (usual, _FORWARDS_ODDS), (usual @ _HALF_TURN, _BACKWARDS_ODDS):
            odds += turn_odds * (turn == CUBE_ROTATIONS).all(axis=(1, 2))
    return odds


def _as_model_faces(odds: np.ndarray, facing: Sequence[float]) -> np.ndarray:
    """Log-odds (..., 24) that each turn gives ModelNet40's pose, to those for the model's."""
    best = odds.max(axis=-1, keepdims=True)
    return np.log((np.exp(odds - best)[..., _PRODUCTS] * facing).sum(axis=-1) + 1e-30) + best


def _framed(clouds: list[np.ndarray], is_tilted: np.ndarray) -> tuple[Batch, np.ndarray]:
    """`prepare_in_own_frame`, sparing clouds that lie along their axes the search for a frame."""
    count = _default_model()[1]
    batch = prepare(clouds, Preprocessing(count))
    frames = np.stack([settle_axes(points.T) for points in batch.points])
    if is_tilted.any():
        tilted = [clouds[row] for row in np.flatnonzero(is_tilted)]
        frames[is_tilted] = prepare_in_own_frame(tilted, count)[1]
    return Batch(batch.points @ frames.astype(np.float32), batch.radii), frames


def _second_look(batch: Batch, frames: np.ndarray) -> np.ndarray:
    """(B, 2, 24) log-odds of the turns of frames (B, 2, 3, 3). `batch` lies in the second."""
    beliefs = np.exp(_default_model()[0].axis_directions(batch))[:, None, None]
    # The default model learnt from a copy of ModelNet40 that faced the other way.
    turns = frames[:, :, None] @ CUBE_ROTATIONS @ _HALF_TURN
    cosines = turns.swapaxes(3, 4) @ frames[:, 1, None, None] @ DIRECTIONS.T  # (B, 2, 24, 3, 6)
    return np.log((beliefs * np.exp(_SHARPNESS * (cosines - 1))).sum(axis=4)).sum(axis=3)


@functools.cache
def _default_model() -> tuple[NetworkScorer, int]:
    path = registry.find(registry.DEFAULT).path
    assert path is not None
    info, tensors = open_model(path)
    scorer = open_scorer(info, tensors, "cpu")
    assert isinstance(scorer, NetworkScorer)
    return scorer, info.preprocessing.points
