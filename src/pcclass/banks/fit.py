"""Working out from the data which head suits it, and whether pose and size tell classes apart."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pcclass.banks.heads import AppliedHead
from pcclass.banks.heads.examples import Examples, Head, HeldOut, even_sample, gain
from pcclass.banks.heads.ridge import fit_ridge
from pcclass.banks.heads.ridge_search import choose_settings
from pcclass.banks.heads.similarity import take
from pcclass.banks.heads.vote import fit_vote
from pcclass.banks.stored import Objects, pack
from pcclass.errors import DatasetError
from pcclass.models.calibration import DEFAULT_THRESHOLD, fit_calibration
from pcclass.models.scoring import Scores
from pcclass.models.store import ModelInfo, Tensors

# A gain in squared error this large means that the plainer fit was right only by luck.
_DECISIVE_GAIN = 0.25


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
    def mistakes(self) -> Tensor:
        """(m,) 1 where a held-out object was given the wrong class, else 0."""
        return (self.held_out.logits.argmax(1) != self.examples.labels[self.held_out.rows]).float()


def fit_head(examples: Examples, pose: str, head: str, use_size: bool) -> Fit:
    """Fit one head, choosing its own settings by leave-one-out."""
    if head == "vote":
        return Fit(pose, examples, *fit_vote(examples, use_size))
    return Fit(pose, examples, *fit_ridge(examples, *choose_settings(examples, use_size)))


def best_fit(by_pose: Mapping[str, Examples], head: str | None, size: bool | None) -> Fit:
    """The best of the poses, and of whatever is None. The examples are the same in each pose.

    The first pose, no size and ridge are kept unless another choice is clearly better: a bank
    that ignores pose and size is still right about files saved another way.
    """
    sizes = (False, True) if size is None else (size,)
    best, *others = (
        fit_head(examples, pose, head or "ridge", use_size)
        for use_size in sizes
        for pose, examples in by_pose.items()
    )
    for other in others:
        best = other if _knows_more(other, best) else best
    if head is None:
        vote = fit_head(best.examples, best.pose, "vote", best.uses_size)
        gained, error = gain(best.mistakes, vote.mistakes, _importance(best))
        best = vote if gained > 2 * error else best
    return best


def _knows_more(fit: Fit, plainer: Fit) -> bool:
    importance = _importance(fit)
    gained, error = gain(plainer.held_out.losses, fit.held_out.losses, importance)
    no_worse = gain(plainer.mistakes, fit.mistakes, importance)[0] > -1e-6
    has_room = bool(plainer.mistakes.any())
    return gained > 2 * error and (gained > _DECISIVE_GAIN or (has_room and no_worse))


def _importance(fit: Fit) -> Tensor:
    return fit.examples.importance(fit.held_out.rows)


# Head, pose and size are chosen on at most this many objects.
CHOICE_SAMPLE = 1000
_LENIENCE = 0.1

Bank = tuple[ModelInfo, Tensors]


class Draft(NamedTuple):
    """Encoded objects. A `head` or `size` of None is yet to be chosen; `fit` may be at hand."""

    info: ModelInfo
    objects: Objects
    head: str | None
    size: bool | None
    fit: Fit | None = None


def _fit(draft: Draft) -> Fit:
    info, objects, head, size, _ = draft
    if len(np.unique(objects.labels)) < 2:
        raise DatasetError("the bank would be left with objects of fewer than two classes")
    pose = info.preprocessing.pose
    labels, balanced = torch.from_numpy(objects.labels), info.config["balanced"]
    examples = Examples(objects.features, labels, len(info.labels), balanced, pose == "upright")
    if head is None or size is None:
        fit = best_fit({pose: examples.subset(even_sample(labels, CHOICE_SAMPLE))}, head, size)
        if len(fit.examples) == len(examples):
            return fit
        head, size = fit.head.name, fit.uses_size
    return fit_head(examples, pose, head, size)


def _lenient_familiarity(fit: Fit) -> torch.Tensor:
    """Held-out familiarity (m,), its low tail moved towards that of an object of another class.

    A few very alike examples would otherwise make any slight variation `unknown`.
    """
    head, examples, familiarity = fit.head, fit.examples, fit.held_out.familiarity
    tail = familiarity.argsort()[: 2 + int(2 * DEFAULT_THRESHOLD * len(familiarity))]
    rows = fit.held_out.rows[tail]
    queries = head.kernel.embed(take(examples.features, rows))
    log_kernel = AppliedHead(head, examples.features).memory.log_kernel(queries)
    log_kernel[examples.labels[rows, None] == examples.labels[head.support]] = -torch.inf
    stranger = head.kernel.similarity(log_kernel.amax(1))
    return familiarity.index_put((tail,), familiarity[tail].lerp(stranger, _LENIENCE))


def assemble(draft: Draft) -> Bank:
    """Fit the head, and record its settings, calibration and cross-validated accuracy."""
    info, objects, fit = draft.info, draft.objects, draft.fit or _fit(draft)
    settings, tensors = pack(objects, fit.head)
    held_out, right = fit.held_out, 1 - fit.mistakes.numpy().astype(np.float64)
    labels = objects.labels[held_out.rows.numpy()]
    scores = Scores(held_out.logits.numpy(), _lenient_familiarity(fit).numpy())
    calibration = fit_calibration(scores, labels)
    by_class = [right[labels == label].mean() for label in np.unique(labels)]
    training = {
        **info.training,
        "objects": len(objects),
        "validation_objects": len(right),
        "validation_accuracy": float(right.mean()) if by_class else None,
        "validation_mean_class_accuracy": float(np.mean(by_class)) if by_class else None,
    }
    config = {**info.config, **settings}
    return replace(info, config=config, calibration=calibration, training=training), tensors
