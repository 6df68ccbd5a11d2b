"""Adding objects to a bank and taking them out, without encoding the others again."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import compress, count
from pathlib import PurePath

import numpy as np

from pcclass.banks.encoder import Encoding
from pcclass.banks.fit import Draft, assemble
from pcclass.banks.recipe import BankRecipe
from pcclass.banks.sources import Offer, load_files
from pcclass.banks.stored import Bank, Objects, in_pose, unpack_objects
from pcclass.clouds.copies import Signatures, cloud_digests, recognise, signatures_of
from pcclass.datasets import Dataset
from pcclass.datasets.splitting import first_alike, loosely, object_groups
from pcclass.errors import DatasetError, UsageError
from pcclass.io.walking import as_text
from pcclass.models.store import ModelInfo, Tensors
from pcclass.runtime.files import StrPath
from pcclass.runtime.openmp import torch_threads
from pcclass.runtime.text import some_of

log = logging.getLogger(__name__)


def recipe_for_adding(info: ModelInfo, asked: BankRecipe) -> BankRecipe:
    """The bank's own recipe, with the head, pose and use of size that are asked for now."""
    own = BankRecipe(**info.config["recipe"])
    fixed = asdict(replace(own, pose=info.preprocessing.pose))
    for name in ("model", "pose", "squash", "simam", "points"):
        if getattr(asked, name) not in (getattr(BankRecipe(), name), fixed[name]):
            raise UsageError(f"adding cannot change the bank's {name}: build a new bank")
    if asked.head == "ridge" and info.config["encoder"]["geometry"] is None:
        raise UsageError("this bank holds features for the vote alone: build a new bank")
    size = own.size if asked.size is None else asked.size
    return replace(own, head=asked.head or own.head, pose=asked.pose or own.pose, size=size)


def with_objects(
    bank: Bank, offers: Sequence[Offer], recipe: BankRecipe, encoding: Encoding
) -> Draft:
    """The bank, with those of the offered objects that it lacks."""
    info, objects = bank[0], unpack_objects(bank[1])
    datasets = [offer.dataset for offer in offers]
    classes = tuple(dict.fromkeys([*info.labels, *(c for each in datasets for c in each.classes)]))
    own = info.preprocessing.pose
    poses = [own, *(pose for pose in in_pose(objects.features, own) if pose != own)]
    for offer in offers:
        labels = np.array([classes.index(name) for name in offer.dataset.classes])
        relabelled = replace(offer, split=replace(offer.split, labels=labels[offer.split.labels]))
        objects = _with_offer(objects, relabelled, classes, poses, encoding)
    if empty := [name for label, name in enumerate(info.labels) if label not in objects.labels]:
        log.warning("Classes that are left with no object, and go: %s", some_of(empty, 10))
    if new := [classes[label] for label in np.unique(objects.labels) if label >= len(info.labels)]:
        log.info("New classes: %s", some_of(new, 10))

    training = {
        **info.training,
        "data": _listed(info.training["data"], *(dataset.name for dataset in datasets)),
        "terms": _listed(info.training["terms"], *(dataset.terms for dataset in datasets)),
        "skipped": sum(len(dataset.skipped) for dataset in datasets),
    }
    balanced = info.config["balanced"] or not all(dataset.benchmark for dataset in datasets)
    config = {**info.config, "recipe": asdict(recipe), "balanced": balanced}
    return _edited(replace(info, config=config, labels=classes, training=training), objects)


def _with_offer(
    old: Objects, offer: Offer, classes: Sequence[str], poses: Sequence[str], encoding: Encoding
) -> Objects:
    """A stored object that the offer puts in another class is moved there, and that is said."""
    labels, digests = offer.split.labels, offer.digests
    offered = set(zip(digests.tolist(), labels.tolist(), strict=True))
    confirmed = [pair in offered for pair in zip(old.digests.tolist(), old.labels, strict=True)]
    moved = np.isin(old.digests, digests) & ~np.array(confirmed)
    goes_to = dict(zip(digests.tolist(), labels.tolist(), strict=True))
    moves = Counter(
        (old.labels[row], goes_to[int(old.digests[row])]) for row in np.flatnonzero(moved)
    )
    for (before, after), number in moves.items():
        if offer.is_guessed and after not in old.labels:
            raise UsageError(
                f"{number} of the files are stored as {classes[before]}, but their folder is "
                f"{classes[after]}: name their class with --class"
            )
        log.warning(
            "Objects moved from the class %s to %s: %d", classes[before], classes[after], number
        )

    first = first_copies(np.r_[old.digests, digests], np.r_[old.labels, labels])
    rows = first[first >= len(old)] - len(old)
    log.info("Adding %d objects; %d are stored already", len(rows), len(labels) - len(rows))
    old = old.where(~moved)
    if not len(rows):
        return old
    new = offer.encoded(rows, poses, encoding)
    joined = old + replace(new, names=_unlike(new.names, old.names))

    # Objects that the offer holds again were aligned with the new ones; others have signatures.
    aligned = dict(zip(digests.tolist(), offer.groups.tolist(), strict=True))
    likeness = np.arange(len(joined))
    copied = _recognised(old, offer.signatures(np.arange(len(labels))))[rows]
    same_class = np.flatnonzero(copied >= 0)
    same_class = same_class[old.labels[copied[same_class]] == new.labels[same_class]]
    likeness[len(old) + same_class] = copied[same_class]
    links = [aligned.get(digest, digest) for digest in joined.digests.tolist()]
    firsts = first_alike(joined.groups.tolist(), links, likeness.tolist())
    return replace(joined, groups=joined.digests[firsts])


def without_named(bank: Bank, names: Sequence[StrPath], classes: Sequence[str]) -> Draft:
    """The bank without the objects that have these files or `names`, and without `classes`."""
    info, objects = bank[0], unpack_objects(bank[1])
    names = [names] if isinstance(names, str | os.PathLike) else names
    classes = [classes] if isinstance(classes, str) else classes
    if not names and not classes:
        raise UsageError("name an object or a class to remove")
    gone = np.isin(objects.labels, [_class_named(name, info.labels) for name in classes])
    for name in names:
        gone |= _objects_named(name, objects, info.preprocessing.points)
    log.info("Removing %d objects: %s", gone.sum(), some_of([*compress(objects.names, gone)]))
    if left := [*compress(objects.names, ~gone & np.isin(objects.groups, objects.groups[gone]))]:
        log.warning("Copies of what is removed stay in the bank: %s", some_of(left))
    if emptied := [info.labels[k] for k in np.setdiff1d(objects.labels, objects.labels[~gone])]:
        log.info("Removing the classes: %s", some_of(emptied, 10))
    return _edited(replace(info, training={**info.training, "skipped": 0}), objects.where(~gone))


def _class_named(name: str, labels: Sequence[str]) -> int:
    alike = (
        [name] if name in labels else [each for each in labels if loosely(each) == loosely(name)]
    )
    if len(alike) != 1:
        raise UsageError(f"the bank has no class {name}; it has {some_of(labels, 10)}")
    return labels.index(alike[0])


def _objects_named(name: StrPath, objects: Objects, points: int) -> np.ndarray:
    """(n,) booleans: the objects with a file's points, or else the one with that name."""
    if os.path.isfile(name):
        clouds = load_files([name], ["object"], points).everything.points
        if (found := np.isin(objects.digests, cloud_digests(clouds))).any():
            return found
    text = as_text(PurePath(name).as_posix())
    found = np.array([stored == text for stored in objects.names])
    if not found.any() and not os.path.exists(name):
        found = np.array([stored.endswith(f"/{text}") for stored in objects.names])
    if not found.any():
        raise UsageError(f"the bank holds no {name}; it has names such as {objects.names[0]}")
    if found.sum() > 1:
        alike = some_of(sorted(compress(objects.names, found)))
        raise UsageError(f"{name} could be any of {alike}: give a whole name, or the file")
    return found


def _edited(info: ModelInfo, objects: Objects) -> Draft:
    """The draft of a bank that no dataset gives any more, without its empty classes."""
    present, labels = np.unique(objects.labels, return_inverse=True)
    classes = tuple(info.labels[label] for label in present)
    info = replace(info, labels=classes, training={**info.training, "fingerprint": None})
    return Draft(info, replace(objects, labels=labels))


def stores(info: ModelInfo, tensors: Tensors, dataset: Dataset) -> np.ndarray:
    """(n,) booleans: which objects of `dataset.everything` the bank holds, or holds a copy of."""
    stored, offered = _shared_objects(unpack_objects(tensors), dataset)
    return np.isin(offered, stored)


@torch_threads()
def without_objects(info: ModelInfo, tensors: Tensors, dataset: Dataset) -> Bank:
    """The bank, fitted afresh without the test objects and their copies. It keeps its labels."""
    objects = unpack_objects(tensors)
    stored, offered = _shared_objects(objects, dataset)
    kept = ~np.isin(stored, offered[len(dataset.train) :])
    if len(np.unique(objects.labels[kept])) < 2:
        raise DatasetError(
            f"the bank stores the test objects of {dataset.name}, or copies of them, and without "
            "those it has fewer than two classes: test it on other objects"
        )
    return (info, tensors) if kept.all() else assemble(Draft(info, objects.where(kept)))


def _shared_objects(objects: Objects, dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """A number for each stored object and for each of `dataset.everything`: equal for copies."""
    clouds, own = dataset.everything.points, len(objects)
    digests = cloud_digests(clouds)
    likeness = np.arange(own + len(clouds))
    if not dataset.benchmark and not np.isin(objects.digests, digests).all():
        copied = _recognised(objects, signatures_of(clouds).packed())
        likeness[own:] = np.where(copied >= 0, copied, likeness[own:])
    groups = [*objects.groups.tolist(), *(-1 - object_groups(dataset)).tolist()]
    firsts = first_alike(np.r_[objects.digests, digests].tolist(), groups, likeness.tolist())
    return firsts[:own], firsts[own:]


def _recognised(objects: Objects, signatures: np.ndarray) -> np.ndarray:
    """For each of the packed `signatures`, the row of the stored object that it copies, or -1."""
    signed = np.flatnonzero(objects.signatures.any(axis=1))
    if not signatures.any():
        return np.full(len(signatures), -1)
    known, new = Signatures.unpacked(objects.signatures[signed]), Signatures.unpacked(signatures)
    return np.append(signed, -1)[recognise(known, new, objects.groups[signed])]


def first_copies(digests: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows whose very points are not those of an earlier object of their class."""
    pairs = np.stack([digests, labels.astype(np.uint64)], 1)
    return np.sort(np.unique(pairs, axis=0, return_index=True)[1])


def _unlike(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    """`names`, numbered where they are taken, so that each object can be removed by its name."""
    used, unlike = set(taken), []
    for name in names:
        numbered = (f"{name} ({number})" if number > 1 else name for number in count(1))
        unlike.append(next(each for each in numbered if each not in used))
        used.add(unlike[-1])
    return unlike


def _listed(*entries: str) -> str:
    return "; ".join(dict.fromkeys(part for each in entries for part in each.split("; ") if part))
