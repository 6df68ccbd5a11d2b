"""Choosing the test objects, so that no model is scored on what it learnt from."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from pcclass.clouds.copies import cloud_digests
from pcclass.datasets import Dataset, Split
from pcclass.datasets.loading import load_again
from pcclass.datasets.splitting import loosely, object_groups
from pcclass.errors import DatasetError
from pcclass.evaluation.own_models import OwnModel
from pcclass.inference.classifier import Classifier
from pcclass.models.provenance import point_counts, were_seen
from pcclass.runtime.files import StrPath

GENERATED_SPLIT_NOTE = "The data have no test split, so a seeded, stratified one is tested."
NO_MATCH = -1


class HeldOut(NamedTuple):
    """`model` has not learnt from `rows` (n,) of `split`, or else they have `recorded` answers."""

    model: Classifier | OwnModel
    split: Split
    rows: np.ndarray
    notes: list[str]
    # From an object's name to the class and the confidence that cross-validation gave it.
    recorded: dict[str, tuple[int, float]] | None = None


def hold_out(model: Classifier | OwnModel, dataset: Dataset, source: StrPath) -> HeldOut:
    """Take the test split or, where the data have none, every object that is new to the model."""
    if isinstance(model, OwnModel):
        notes = [GENERATED_SPLIT_NOTE] if dataset.split_generated else []
        notes.append("pcclass cannot check that this model has not learnt from the test objects.")
        return HeldOut(model, dataset.test, np.arange(len(dataset.test)), notes)

    split = dataset.everything if dataset.split_generated else dataset.test
    if model.info.architecture == "bank":
        from pcclass.banks import stores

        seen = stores(model.info, model.tensors, dataset)[len(dataset.everything) - len(split) :]
        mostly_new = dataset.split_generated and seen.mean() < 0.5
        if seen.any() and not mostly_new:
            return _refitted(model, dataset)
    else:
        seen = _trained_on(model, dataset, source, split)
        if len(split) and seen.all():
            return _cross_validated(model, dataset, source, split)

    notes = []
    if seen.any():
        notes.append(f"Objects that the model learnt from are left out: {seen.sum():,}.")
    elif dataset.split_generated:
        notes.append("The data have no test split and are new to the model, so all are tested.")
    return HeldOut(model, split, np.flatnonzero(~seen), notes)


def _refitted(classifier: Classifier, dataset: Dataset) -> HeldOut:
    """Unlike a network, a bank can forget its test objects."""
    from pcclass.banks import stores, without_objects

    info, tensors, split = classifier.info, classifier.tensors, dataset.test
    notes = []
    if dataset.split_generated:
        notes.append(GENERATED_SPLIT_NOTE)
    if stored := stores(info, tensors, dataset)[len(dataset.train) :].sum():
        notes.append(
            f"The bank stores {stored:,} of the test objects, and is refitted without them."
        )
        refitted = without_objects(info, tensors, dataset)
        classifier = type(classifier)(*refitted, classifier.requested_device)
    return HeldOut(classifier, split, np.arange(len(split)), notes)


def _trained_on(network: Classifier, dataset: Dataset, source: StrPath, split: Split) -> np.ndarray:
    """(n,) booleans: which objects of `split` are in a network's record of its training."""
    record = network.info.training.get("seen", {})
    names: set[str] = set()
    for points in point_counts(record):
        loaded = _at_point_count(dataset, source, points)
        clouds = loaded.everything
        names.update(
            compress(clouds.names, were_seen(record, clouds.points, object_groups(loaded)))
        )
    return np.array([name in names for name in split.names], bool)


def _cross_validated(
    network: Classifier, dataset: Dataset, source: StrPath, split: Split
) -> HeldOut:
    """The answers that `train` recorded for the objects of a network that learnt them all."""
    recorded = {}
    if record := network.info.training.get("cross_validation"):
        clouds, answers = (
            _at_point_count(dataset, source, record["points"]).everything,
            record["answers"],
        )
        digests = zip(clouds.names, map(str, cloud_digests(clouds.points)), strict=True)
        recorded = {name: answers[digest] for name, digest in digests if digest in answers}
    rows = np.flatnonzero([name in recorded for name in split.names])
    if not len(rows):
        raise DatasetError(f"the network was trained on every object to test in {dataset.name}")
    notes = [
        "The network learnt from all these objects, so the answers are those of its"
        " cross-validation: each is from a run of the same recipe without that object."
    ]
    if missing := len(split) - len(rows):
        notes.append(f"Objects that were not cross-validated are left out: {missing:,}.")
    return HeldOut(network, split, rows, notes, recorded)


def _at_point_count(dataset: Dataset, source: StrPath, points: int) -> Dataset:
    return dataset if points == dataset.everything.points.shape[1] else load_again(source, points)


def match_classes(classes: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """Return each class's position in `labels`, or NO_MATCH.

    A name with no exact match may differ in case and separators ("Night Stand", "night_stand"),
    provided that only one label fits.
    """
    exact = {label: position for position, label in enumerate(labels)}
    keys = [loosely(label) for label in labels]
    uses = Counter(keys)
    loose = {key: position for position, key in enumerate(keys) if uses[key] == 1}
    return np.array([exact.get(name, loose.get(loosely(name), NO_MATCH)) for name in classes])
