"""Adding objects to a bank and taking them out, without encoding the others again."""

import logging
import os
from dataclasses import asdict, replace

import numpy as np

from pcclass.banks.encoder import Encoding
from pcclass.banks.fit import Bank, Draft, assemble
from pcclass.banks.recipe import BankRecipe
from pcclass.banks.stored import Objects, unpack_objects
from pcclass.datasets import Dataset, Split
from pcclass.errors import UsageError
from pcclass.models.provenance import cloud_digests
from pcclass.models.store import ModelInfo, Tensors

log = logging.getLogger(__name__)


def stores(info: ModelInfo, tensors: Tensors, clouds: np.ndarray) -> np.ndarray:
    """(n,) booleans: which of `clouds` (n, P, 3), as a dataset gives them, the bank holds."""
    return np.isin(cloud_digests(clouds), tensors["digests"])


def without_objects(info: ModelInfo, tensors: Tensors, clouds: np.ndarray) -> Bank:
    """The bank, fitted afresh without any of `clouds`. It keeps its pose and its labels."""
    kept = ~np.isin(tensors["digests"], cloud_digests(clouds))
    if kept.all():
        return info, tensors
    return assemble(_draft(info, unpack_objects(tensors).where(kept)))


def recipe_for_adding(info: ModelInfo, asked: BankRecipe) -> BankRecipe:
    """The bank's own recipe, with the head and use of size that are asked for now."""
    own = BankRecipe(**info.config["recipe"])
    fixed = asdict(replace(own, pose=info.preprocessing.pose))
    for name in ("model", "pose", "squash", "simam", "points"):
        if getattr(asked, name) not in (getattr(BankRecipe(), name), fixed[name]):
            raise UsageError(f"adding cannot change the bank's {name}: build a new bank")
    if asked.head == "ridge" and info.config["encoder"]["geometry"] is None:
        raise UsageError("this bank holds features for the vote alone: build a new bank")
    size = own.size if asked.size is None else asked.size
    return replace(own, head=asked.head or own.head, size=size)


def with_objects(bank: Bank, dataset: Dataset, recipe: BankRecipe, encoding: Encoding) -> Draft:
    """The bank, with those of the dataset's objects that it lacks.

    An object that the dataset puts in another class than the bank does is moved there.
    """
    info, tensors = bank
    old, split = unpack_objects(tensors), split_to_store(dataset)
    classes = (*info.labels, *(name for name in dataset.classes if name not in info.labels))
    labels = np.array([classes.index(name) for name in dataset.classes])[split.labels]
    digests = cloud_digests(split.points)

    offered = set(zip(digests.tolist(), labels.tolist(), strict=True))
    confirmed = [pair in offered for pair in zip(old.digests.tolist(), old.labels, strict=True)]
    moved = np.isin(old.digests, digests) & ~np.array(confirmed)
    first = first_copies(np.r_[old.digests, digests], np.r_[old.labels, labels])
    rows = first[first >= len(old)] - len(old)
    log.info("Adding %d objects; %d are stored already", len(rows), len(split) - len(rows))

    objects = old
    if moved.any():
        log.info("Stored objects that change class: %d", moved.sum())
        objects = old.where(~moved)
    if len(rows):
        features = encoding.run(split.points, rows, info.preprocessing.pose)
        objects += Objects(features, labels[rows], digests[rows], stored_names(split, rows))

    present, renumbered = np.unique(objects.labels, return_inverse=True)
    training = {
        **info.training,
        "data": _listed(info.training["data"], dataset.name),
        "terms": _listed(info.training["terms"], dataset.terms),
        "fingerprint": None,
        "skipped": len(dataset.skipped),
    }
    balanced = info.config["balanced"] or not dataset.benchmark
    info = replace(
        info,
        config={**info.config, "recipe": asdict(recipe), "balanced": balanced},
        labels=tuple(classes[label] for label in present),
        training=training,
    )
    return _draft(info, replace(objects, labels=renumbered))


def _listed(earlier: str, new: str) -> str:
    return "; ".join(dict.fromkeys(filter(None, [*earlier.split("; "), *new.split("; ")])))


def _draft(info: ModelInfo, objects: Objects) -> Draft:
    recipe = info.config["recipe"]
    return Draft(info, objects, recipe["head"], recipe["size"])


def split_to_store(dataset: Dataset) -> Split:
    """Everything, unless the data itself sets objects aside for testing."""
    return dataset.everything if dataset.split_generated else dataset.train


def stored_names(split: Split, rows: np.ndarray) -> list[str]:
    """Banks are passed on, so of an absolute path only the file's name is kept."""
    names = (split.names[row] for row in rows)
    return [os.path.basename(name) if os.path.isabs(name) else name for name in names]


def first_copies(digests: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows that repeat no earlier object of their class. Copies would flatter leave-one-out."""
    pairs = np.stack([digests, labels.astype(np.uint64)], 1)
    return np.sort(np.unique(pairs, axis=0, return_index=True)[1])
