"""From encoded objects to a bank: choosing pose, size and head, fitting, and calibrating.

Every choice and figure comes from leave-one-out among distinct objects. The heads are then fitted
to all of them, copies included.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcclass.banks.encoder import BankEncoder
from pcclass.banks.heads import AppliedHead
from pcclass.banks.heads.examples import Examples, Head, HeldOut, even_sample, gain
from pcclass.banks.heads.ridge import fit_ridge
from pcclass.banks.heads.ridge_search import choose_settings
from pcclass.banks.heads.similarity import take
from pcclass.banks.heads.vote import fit_vote, vote_shares
from pcclass.banks.stored import Bank, Fallback, Objects, in_pose, joined_poses, pack
from pcclass.banks.strangers import Gate, backdrop_features, fit_gate
from pcclass.errors import DatasetError
from pcclass.models.calibration import (
    DEFAULT_THRESHOLD,
    Calibration,
    fit_calibration,
    refusing_strangers,
    threshold_for,
)
from pcclass.models.scoring import Scores
from pcclass.models.store import ModelInfo

# Head, pose and size are chosen on at most this many objects.
CHOICE_SAMPLE = 1000
# Strong evidence for pose or size: a gain in squared error that leaves the plain fit no better than
# a guess, or a gain of so many standard errors that also mends so many answers.
_DECISIVE_GAIN = 0.35
_STRONG_ERRORS, _STRONG_MENDED = 3, 4
# So many held-out objects show a steady gain even where few answers are wrong, and a lead's tail.
_AMPLE = 150
# The fallback answers where it leads in familiarity by this, and by more than for most of examples.
_LEAST_MARGIN, _LEAD_QUANTILE = 0.05, 0.995
# A class of one object in so many files shows how its files vary, as repeated scans do.
_MANY_COPIES = 4
_FULL_CLASS = 5
_MOST_GATED = 2000
_LENIENCE = 0.1


class Draft(NamedTuple):
    """Encoded objects, whose own pose is `info`'s. What `info`'s recipe leaves open is chosen."""

    info: ModelInfo
    objects: Objects


class Fit(NamedTuple):
    """A head fitted to examples that were encoded in `pose`."""

    pose: str
    examples: Examples
    head: Head
    held_out: HeldOut

    @property
    def uses_size(self) -> bool:
        return "size" in self.head.kernel.weights

    @property
    def labels(self) -> Tensor:
        """(m,) the classes of the held-out objects."""
        return self.examples.labels[self.held_out.rows]

    @property
    def mistakes(self) -> Tensor:
        """(m,) 1 where a held-out object was given the wrong class, else 0."""
        return (self.held_out.logits.argmax(1) != self.labels).float()

    @property
    def importance(self) -> Tensor:
        return self.examples.importance(self.held_out.rows)


class _Finished(NamedTuple):
    """A head for every object, and what makes its scores into answers."""

    head: Head
    gate: Gate | None
    calibration: Calibration
    familiarity: np.ndarray  # (m,) of held-out objects


def assemble(draft: Draft) -> Bank:
    """Fit the bank, and record its settings, calibration and cross-validated accuracy."""
    info, objects = draft
    if len(np.unique(objects.labels)) < 2:
        raise DatasetError("the bank would be left with objects of fewer than two classes")
    recipe, distinct = info.config["recipe"], distinct_rows(objects.labels, objects.groups)
    by_pose = in_pose(objects.features, info.preprocessing.pose)
    poses = [recipe["pose"]] if recipe["pose"] else sorted(by_pose)  # "any" comes first.

    def examples(pose: str, rows: np.ndarray) -> Examples:
        labels, balanced = torch.from_numpy(objects.labels), info.config["balanced"]
        every = Examples(by_pose[pose], labels, len(info.labels), balanced, pose == "upright")
        return every if len(rows) == len(every) else every.subset(torch.from_numpy(rows))

    if len(poses) == 1 and recipe["head"] and recipe["size"] is not None:
        best = plain = fit_head(
            examples(poses[0], distinct), poses[0], recipe["head"], recipe["size"]
        )
    else:
        sample = choice_sample(objects.labels, objects.groups)
        fits = choose({p: examples(p, sample) for p in poses}, recipe["head"], recipe["size"])
        if not np.array_equal(sample, distinct):
            fits = [
                fit_head(examples(f.pose, distinct), f.pose, f.head.name, f.uses_size) for f in fits
            ]
        best, plain = fits[0], fits[-1]

    every = np.arange(len(objects))
    head, gate, calibration, familiarity = _finished(best, examples(best.pose, every), draft)
    fallback = None
    if plain is not best:
        other = _finished(plain, examples(plain.pose, every), draft)
        margin = _margin(other.familiarity, familiarity)
        fallback = Fallback(plain.pose, other.head, other.gate, other.calibration, margin)
    if len(objects) > CHOICE_SAMPLE:  # A small bank keeps both poses, to choose again as it grows.
        by_pose = {fit.pose: by_pose[fit.pose] for fit in (best, plain)}
    objects = replace(objects, features=joined_poses(by_pose, best.pose))
    settings, tensors = pack(objects, head, gate, fallback)
    return replace(
        info,
        config={**info.config, **settings},
        preprocessing=replace(info.preprocessing, pose=best.pose),
        calibration=calibration,
        training={
            **info.training,
            **_figures(best),
            "objects": len(objects),
            "distinct": len(distinct),
        },
    ), tensors


def distinct_rows(labels: np.ndarray, groups: np.ndarray, many: float = np.inf) -> np.ndarray:
    """The first row of each of the (n,) `groups` in each class.

    A class that is one object in `many` files or more keeps them all.
    """
    pairs = np.stack([groups.astype(np.uint64), labels.astype(np.uint64)], 1)
    firsts = np.unique(pairs, axis=0, return_index=True)[1]
    whole = (np.bincount(labels[firsts]) == 1) & (np.bincount(labels) >= many)
    return np.union1d(firsts, np.flatnonzero(whole[labels]))


def choice_sample(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The rows on which head, pose and size are chosen.

    Where each class is one object, only its copies can show that classes differ in size alone.
    """
    rows = distinct_rows(labels, groups, many=2)
    return rows[even_sample(torch.from_numpy(labels[rows]), CHOICE_SAMPLE).numpy()]


def choose(by_pose: Mapping[str, Examples], head: str | None, size: bool | None) -> list[Fit]:
    """The best fit and then, if that relies on pose or size, the plain one that does not.

    The examples are the same in each pose, and the first pose is the plain one.
    """
    plain, *others = (
        fit_head(examples, pose, head or "ridge", use_size)
        for use_size in ((False, True) if size is None else (size,))
        for pose, examples in by_pose.items()
    )
    best = plain
    for other in others:
        if _is_strongly_better(other, plain) and _is_better(other, best):
            best = other
    fits = [best] if best is plain else [best, plain]
    if head is None:
        vote = fit_head(best.examples, best.pose, "vote", best.uses_size)
        gained, error = gain(best.mistakes, vote.mistakes, best.importance)
        fits[0] = vote if gained > 2 * error else best
    return fits


def fit_head(examples: Examples, pose: str, head: str, use_size: bool) -> Fit:
    """Fit one head, choosing its own settings by leave-one-out."""
    if head == "vote":
        return Fit(pose, examples, *fit_vote(examples, use_size))
    return Fit(pose, examples, *fit_ridge(examples, *choose_settings(examples, use_size)))


def _is_better(fit: Fit, other: Fit) -> bool:
    gained, error = gain(other.held_out.losses, fit.held_out.losses, fit.importance)
    no_worse = gain(other.mistakes, fit.mistakes, fit.importance)[0] > -1e-6
    return gained > 2 * error and (
        gained > _DECISIVE_GAIN or (bool(other.mistakes.any()) and no_worse)
    )


def _is_strongly_better(fit: Fit, plain: Fit) -> bool:
    # Unweighted: a class of two objects is two objects' worth of evidence.
    alike = torch.ones(len(fit.labels)) / len(fit.labels)
    gained, error = gain(plain.held_out.losses, fit.held_out.losses, alike)
    mended = plain.mistakes.sum() - fit.mistakes.sum()
    is_ample = bool(mended >= _STRONG_MENDED) or len(alike) >= _AMPLE
    return gained > _DECISIVE_GAIN or (gained > _STRONG_ERRORS * error and is_ample)


def _finished(fit: Fit, every: Examples, draft: Draft) -> _Finished:
    head, (info, objects) = fit.head, draft
    if len(every) > len(fit.examples) and head.regularisation is not None:
        head = fit_ridge(every, head.kernel, head.regularisation)[0]
    elif len(every) > len(fit.examples):
        head = head._replace(support=torch.arange(len(every)), coefficients=vote_shares(every))

    scores = Scores(fit.held_out.logits.numpy(), _lenient_familiarity(fit).numpy())
    calibration = fit_calibration(scores, fit.labels.numpy())
    if len(every) > _MOST_GATED or not info.config["balanced"]:
        return _Finished(head, None, calibration, fit.held_out.familiarity.numpy())

    labels = objects.labels
    rows = distinct_rows(labels, objects.groups, _MANY_COPIES)
    is_whole = np.bincount(labels[rows]) > np.bincount(fit.examples.labels.numpy())
    groups = np.where(is_whole[labels], objects.digests, objects.groups)
    encoder = BankEncoder.from_dict(info.config["encoder"])
    backdrop = backdrop_features(encoder, info.preprocessing.points, fit.pose)
    gate, known, strange = fit_gate(every, backdrop, fit.uses_size, groups)
    tested = rows[np.bincount(labels[rows])[labels[rows]] > 1]
    # Two or three examples understate how a class varies, so fewer objects are given up.
    usual = np.median(np.unique(labels[rows], return_counts=True)[1])
    share = threshold_for(len(fit.examples)) * min(1, float(usual / _FULL_CLASS) ** 2)
    calibration = refusing_strangers(
        calibration, known[tested], labels[tested], strange[rows], share
    )
    return _Finished(head, gate, calibration, known[tested])


def _lenient_familiarity(fit: Fit) -> Tensor:
    """Held-out similarity (m,), its low tail moved towards that of an object of another class.

    Very alike examples would otherwise make any slight variation `unknown`.
    """
    head, examples, familiarity = fit.head, fit.examples, fit.held_out.familiarity
    tail = familiarity.argsort()[: 2 + int(2 * DEFAULT_THRESHOLD * len(familiarity))]
    rows = fit.held_out.rows[tail]
    queries = head.kernel.embed(take(examples.features, rows))
    log_kernel = AppliedHead(head, examples.features).memory.log_kernel(queries)
    log_kernel[examples.labels[rows, None] == examples.labels[head.support]] = -torch.inf
    stranger = head.kernel.similarity(log_kernel.amax(1))
    return familiarity.index_put((tail,), familiarity[tail].lerp(stranger, _LENIENCE))


def _margin(plain: np.ndarray, own: np.ndarray) -> float:
    """A lead of the plain head that few held-out objects show, from their (m,) familiarities."""
    # The vote and ridge may leave out unlike samples of a large bank.
    leads = plain - own if len(plain) == len(own) else plain - np.median(own)
    if len(leads) < _AMPLE:
        return _LEAST_MARGIN
    return max(float(np.quantile(leads, _LEAD_QUANTILE)), _LEAST_MARGIN)


def _figures(fit: Fit) -> dict[str, float | None]:
    labels, right = fit.labels.numpy(), 1 - fit.mistakes.numpy().astype(np.float64)
    by_class = [right[labels == label].mean() for label in np.unique(labels)]
    return {
        "validation_objects": len(right),
        "validation_accuracy": float(right.mean()) if by_class else None,
        "validation_mean_class_accuracy": float(np.mean(by_class)) if by_class else None,
    }
