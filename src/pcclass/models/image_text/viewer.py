"""Looking at an object: one good picture, and more only while that leaves doubt."""

from typing import NamedTuple

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.clouds.rendering import CloudSubject, MeshSubject, Subject, camera
from pcclass.clouds.rotations import turn_to_y_up
from pcclass.clouds.surface import Mesh, sample_mesh
from pcclass.models.image_text.installing import install
from pcclass.models.image_text.names import Names
from pcclass.models.image_text.posing import further_angles, good_angles, up_turns
from pcclass.models.image_text.siglip import PICTURE, picture_tokens
from pcclass.models.image_text.towers import companion, open_tower, unit
from pcclass.models.scoring import log_softmax

POINTS_DRAWN = 60_000  # More would not show in a picture.
SAMPLE = 1024
LOGIT_SCALE = 117.3  # SigLIP's own, from cosines to logits.
_SPARSE = 8192
_SURE = 0.8
_WORTH_A_LOOK = 0.03  # The least chance that another way is up.
_MOST_TURNS = 3


class Sight(NamedTuple):
    """What was seen of one object."""

    vector: np.ndarray  # (C,) of unit length
    pictures: tuple[np.ndarray, ...]  # each (224, 224, 3) uint8; the likeliest way up first
    points: np.ndarray  # (n, 3), at most 1,024, standing as in the first picture
    is_sparse: bool  # a cloud of few points and no colour, which makes a poor picture


class _Look(NamedTuple):
    turn: np.ndarray
    angles: tuple[float, float]
    chance: float
    picture: np.ndarray
    vector: np.ndarray
    weight: float


class Viewer:
    """Sees objects on `device`. It is in doubt while none of `names` stands out."""

    def __init__(self, names: Names | None = None, device: str = "cpu", threads: int = 1) -> None:
        self._tower = open_tower(install(), "vision_model", device, threads)
        self._names = names or Names()

    def look(self, shape: Mesh | Cloud, up: str | None = None) -> Sight:
        """`up` names the up axis where the file's format does not. Threads may call at once."""
        subject, points = _subject_and_sample(shape)
        is_cloud = isinstance(shape, Cloud)
        is_sparse = (
            isinstance(shape, Cloud) and len(shape.points) <= _SPARSE and not _has_colour(shape)
        )
        # Discs look like clay, which would favour the names of things made of it.
        shift = companion()["cloud_shift"] if is_cloud and not is_sparse else 0

        def seen(turn: np.ndarray, angles: tuple[float, float], chance: float) -> _Look:
            view = camera(*angles) @ turn.T
            picture = subject.draw(view, PICTURE)
            if picture.min() == 255:  # Faces thinner than a pixel leave the paper blank.
                picture = CloudSubject(Cloud(points)).draw(view, PICTURE)
            vector = unit(self._tower(picture_tokens(picture, companion()["unlikeness"])) + shift)
            return _Look(turn, angles, chance, picture, vector, chance * self._certainty(vector))

        if shape.upright or up is not None:
            turns, chances = turn_to_y_up("y" if shape.upright else str(up))[None], np.ones(1)
        else:
            turns, chances = up_turns(points, companion())
        looks: list[_Look] = []
        for turn, chance in zip(turns[:_MOST_TURNS], chances, strict=False):
            if not looks or (chance > _WORTH_A_LOOK and not self._is_sure(looks)):
                looks.append(seen(turn, good_angles(points @ turn), chance))
        looks.sort(key=lambda look: -look.weight)
        best = looks[0]
        for angles in () if is_sparse else further_angles(*best.angles):
            if not self._is_sure(looks):
                looks.append(seen(best.turn, angles, best.chance))
        pictures = tuple(look.picture for look in looks)
        return Sight(_joined(looks), pictures, points @ best.turn, is_sparse)

    def _certainty(self, vector: np.ndarray) -> float:
        logits = LOGIT_SCALE * self._names.similarities(vector) + self._names.log_priors
        return float(np.exp(log_softmax(logits).max()))

    def _is_sure(self, looks: list[_Look]) -> bool:
        return self._certainty(_joined(looks)) >= _SURE


def _joined(looks: list[_Look]) -> np.ndarray:
    return unit(np.sum([look.weight * look.vector for look in looks], axis=0)).astype(np.float32)


def _subject_and_sample(shape: Mesh | Cloud) -> tuple[Subject, np.ndarray]:
    if isinstance(shape, Mesh):
        with np.errstate(all="ignore"):  # Faces that are not finite are left out.
            points = sample_mesh(shape, SAMPLE, attributes=False).points
            return MeshSubject(shape, points), points
    # An order that does not depend on the file's.
    shape = shape.take(np.lexsort(shape.points.T))
    shape = shape.take(np.random.default_rng(0).permutation(len(shape.points)))
    if not _has_colour(shape):
        shape = Cloud(shape.points)
    return CloudSubject(shape), shape.points[:SAMPLE]


def _has_colour(cloud: Cloud) -> bool:
    """Many writers fill the colour fields with black or white, which says nothing."""
    colours = cloud.attributes.get("colour")
    return colours is not None and bool(np.ptp(colours) > 0)
