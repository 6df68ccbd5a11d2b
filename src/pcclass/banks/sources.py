"""The objects that are offered to a bank: a dataset's, or single files, with their classes."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pcclass.banks.encoder import Encoding
from pcclass.banks.stored import Objects, joined_poses
from pcclass.clouds.copies import PACKED_WIDTH, cloud_digests, signatures_of
from pcclass.datasets import Dataset, Split, load_dataset
from pcclass.datasets.layouts import LabelledFile, Listing, part_of_folder, read_like_predict
from pcclass.datasets.layouts.arrays import ARRAY_SUFFIXES
from pcclass.datasets.layouts.folders import unwrapped
from pcclass.datasets.layouts.tables import TABLE_SUFFIXES
from pcclass.datasets.loading import assemble
from pcclass.datasets.splitting import loosely, object_groups, one_spelling
from pcclass.errors import UsageError
from pcclass.io import formats
from pcclass.io.walking import as_text
from pcclass.runtime.files import StrPath
from pcclass.runtime.text import some_of

log = logging.getLogger(__name__)

# Folders that say how objects are saved, not what they are. Formats' names count too.
_CONTAINERS = {"mesh", "meshes", "models", "clouds", "files", "export", "exports", "step", "fbx"}


@dataclass(frozen=True)
class Offer:
    """The n objects of a dataset that a bank may store."""

    dataset: Dataset
    split: Split
    digests: np.ndarray  # (n,) uint64
    groups: np.ndarray  # (n,) uint64, equal for copies
    is_guessed: bool = False  # The classes are the folders that single files happen to lie in.

    def signatures(self, rows: np.ndarray) -> np.ndarray:
        """(len(rows), PACKED_WIDTH); zeros for a benchmark, which is taken as it was published."""
        if self.dataset.benchmark:
            return np.zeros((len(rows), PACKED_WIDTH), np.float32)
        return signatures_of([self.split.points[row] for row in rows]).packed()

    def encoded(self, rows: np.ndarray, poses: Sequence[str], encoding: Encoding) -> Objects:
        """The objects at `rows`, for a bank whose own pose is the first of `poses`."""
        seen = encoding.look(self.dataset, self.split, rows)
        by_pose = {pose: encoding.run(self.split.points, rows, pose) | seen for pose in poses}
        # Banks are passed on, so of an absolute path only the file's name is kept.
        names = (self.split.names[row] for row in rows)
        return Objects(
            joined_poses(by_pose, poses[0]),
            self.split.labels[rows],
            self.digests[rows],
            [os.path.basename(name) if os.path.isabs(name) else name for name in names],
            self.groups[rows],
            self.signatures(rows),
        )


def offer_of(dataset: Dataset) -> Offer:
    """Everything, unless the data itself sets objects aside for testing."""
    split = dataset.everything if dataset.split_generated else dataset.train
    digests = cloud_digests(split.points)
    groups = digests if dataset.benchmark else digests[object_groups(dataset)[: len(split)]]
    return Offer(dataset, split, digests, groups)


def offers_to_add(
    sources: Sequence[StrPath], label: str | None, known: Sequence[str], points: int
) -> list[Offer]:
    """Read datasets and single files for a bank that has the classes `known`."""
    if not sources or (label is not None and not label.strip()):
        raise UsageError("the class's name is empty" if sources else "there is nothing to add")
    lists = () if label else (*TABLE_SUFFIXES, *ARRAY_SUFFIXES)
    files = [s for s in sources if os.path.isfile(s) and Path(s).suffix.lower() not in lists]
    datasets = []
    for source in (source for source in sources if source not in files):
        dataset = load_dataset(source, points=points)
        one = label or _class_of_folder(source, dataset.classes, known)
        datasets.append(_renamed(dataset, [one] * len(dataset.classes)) if one else dataset)
    if files:
        labels = [label or _class_of_file(file, known) for file in files]
        if not label:
            log.info("Going by their folders, the files are of: %s", some_of(sorted(set(labels))))
        datasets.append(load_files(files, labels, points))
    names = (as_text(name.strip()) for dataset in datasets for name in dataset.classes)
    spelling = one_spelling(names, known)
    offers = [
        offer_of(_renamed(dataset, [spelling[as_text(name.strip())] for name in dataset.classes]))
        for dataset in datasets
    ]
    if files and not label:
        offers[-1] = replace(offers[-1], is_guessed=True)
    return offers


def load_files(paths: Sequence[StrPath], labels: Sequence[str], points: int) -> Dataset:
    """Single files as a dataset. They give the points that they would give in a folder."""
    files = [
        LabelledFile(os.path.abspath(path), f"{label}/{as_text(Path(path).name)}", label, None)
        for path, label in zip(paths, labels, strict=True)
    ]
    return assemble(
        Listing(files, read_like_predict, "like predict"), Path(files[0].path), None, points, 0
    )


def _class_of_file(path: StrPath, known: Sequence[str]) -> str:
    folder = _naming_folder(Path(os.path.abspath(path)).parent, known)
    if not folder.name or (folder == Path.cwd() and not _is_among(folder.name, known)):
        raise UsageError(f"{path} is in no class's folder: name its class with --class")
    return as_text(folder.name)


def _class_of_folder(source: StrPath, found: Sequence[str], known: Sequence[str]) -> str | None:
    """The one class of all that is in `source`, if the folders `found` there are not classes.

    So `Mug/stl` and `Mug/2024` hold mugs, where a dataset's layout would find the class `stl`.
    """
    if not os.path.isdir(source) or any(_is_among(name, known) for name in found):
        return None
    given = Path(os.path.abspath(source))
    inner = unwrapped(given)
    wrappers = [inner, *(folder for folder in inner.parents if folder.is_relative_to(given))]
    folder = next((folder for folder in wrappers if _is_among(folder.name, known)), None)
    if folder is None and (all(map(_is_container, found)) or [*found] == [given.name]):
        folder = _naming_folder(inner, known)
    if folder is None or not folder.name or [*found] == [folder.name]:
        return None
    log.info("Everything in %s is taken for the class %s", source, folder.name)
    return as_text(folder.name)


def _naming_folder(folder: Path, known: Sequence[str]) -> Path:
    """The folder, `folder` or one above it, that names the class of the files there.

    Formats and splits are passed over, and so is a subfolder of a known class, as in `Mug/2024`.
    """
    nearest, *above = (
        each
        for each in (folder, *folder.parents)
        if _is_among(each.name, known) or not _is_container(each.name)
    )
    return next((each for each in (nearest, *above[:1]) if _is_among(each.name, known)), nearest)


def _is_container(name: str) -> bool:
    return (
        name.lower() in _CONTAINERS
        or formats.is_supported(f"a.{name}")
        or bool(part_of_folder(name))
    )


def _is_among(name: str, known: Sequence[str]) -> bool:
    return loosely(name) in map(loosely, known)


def _renamed(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """The dataset with these names for its classes. Classes of one name become one."""
    classes = tuple(dict.fromkeys(names))
    labels = np.array([classes.index(name) for name in names])[dataset.everything.labels]
    everything, count = replace(dataset.everything, labels=labels), len(dataset.train)
    train, test = everything.subset(slice(count)), everything.subset(slice(count, None))
    return replace(dataset, classes=classes, everything=everything, train=train, test=test)
