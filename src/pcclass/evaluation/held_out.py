"""Choosing the test objects, so that no model is scored on what it learnt from."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from pcclass.datasets import Dataset, Split
from pcclass.datasets.loading import load_again
from pcclass.errors import DatasetError
from pcclass.inference.classifier import Classifier
from pcclass.models.provenance import cloud_digests, were_seen
from pcclass.runtime.files import StrPath

GENERATED_SPLIT_NOTE = "The data have no test split, so a seeded, stratified one is tested."


class HeldOut(NamedTuple):
    """The classifier has not learnt from `rows` (n,) of `split`."""

    classifier: Classifier
    split: Split
    rows: np.ndarray
    notes: list[str]


def hold_out(classifier: Classifier, dataset: Dataset, source: StrPath) -> HeldOut:
    """Take the test split or, where the data have none, every object that is new to the model."""
    split = dataset.everything if dataset.split_generated else dataset.test
    if classifier.info.architecture == "bank":
        from pcclass.banks import stores

        seen = stores(classifier.info, classifier.tensors, split.points)
        mostly_new = dataset.split_generated and seen.mean() < 0.5
        if seen.any() and not mostly_new:
            return _refitted(classifier, dataset)
    else:
        seen = _trained_on(classifier, source, split)
        if len(split) and seen.all():
            raise DatasetError(f"the network was trained on every object to test in {dataset.name}")

    notes = []
    if seen.any():
        notes.append(f"Objects that the model learnt from are left out: {seen.sum():,}.")
    elif dataset.split_generated:
        notes.append("The data have no test split and are new to the model, so all are tested.")
    return HeldOut(classifier, split, np.flatnonzero(~seen), notes)


def _refitted(classifier: Classifier, dataset: Dataset) -> HeldOut:
    """Unlike a network, a bank can forget its test objects."""
    from pcclass.banks import stores, without_objects

    info, tensors, split = classifier.info, classifier.tensors, dataset.test
    notes = []
    if dataset.split_generated:
        notes.append(GENERATED_SPLIT_NOTE)
    if stored := stores(info, tensors, split.points).sum():
        if np.isin(tensors["digests"], cloud_digests(split.points)).all():
            raise DatasetError(f"the bank stores nothing but the test objects of {dataset.name}")
        notes.append(
            f"The bank stores {stored:,} of the test objects, and is refitted without them."
        )
        refitted = without_objects(info, tensors, split.points)
        classifier = Classifier(*refitted, classifier.requested_device)
    return HeldOut(classifier, split, np.arange(len(split)), notes)


def _trained_on(classifier: Classifier, source: StrPath, split: Split) -> np.ndarray:
    """(n,) booleans: which objects of `split` are in a network's record of its training."""
    record = classifier.info.training.get("seen", {})
    names: set[str] = set()
    for points in map(int, record):
        is_loaded = points == split.points.shape[1]
        clouds = split if is_loaded else load_again(source, points).everything
        names.update(compress(clouds.names, were_seen(record, clouds.points)))
    return np.array([name in names for name in split.names], bool)


NO_MATCH = -1


def match_classes(classes: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    """Return each class's position in `labels`, or NO_MATCH.

    A name with no exact match may differ in case and separators ("Night Stand", "night_stand"),
    provided that only one label fits.
    """
    exact = {label: position for position, label in enumerate(labels)}
    keys = [_loosely(label) for label in labels]
    uses = Counter(keys)
    loose = {key: position for position, key in enumerate(keys) if uses[key] == 1}
    return np.array([exact.get(name, loose.get(_loosely(name), NO_MATCH)) for name in classes])


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).casefold()
