"""The layouts in which ModelNet and ScanObjectNN are published.

Every layout of ModelNet gives the facing of its official HDF5 archive: Y-up, with the backs of
chairs towards +z. That archive swaps the meshes' y and z, which mirrors them.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Protocol

import numpy as np

from pcclass.datasets.layouts import (
    TEST,
    TRAIN,
    LabelledFile,
    Listing,
    part_named_in,
    read_like_predict,
)
from pcclass.datasets.layouts.arrays import label_names, listed_classes, listed_parts, open_labelled
from pcclass.datasets.layouts.folders import list_folder
from pcclass.errors import DatasetError, ReadError
from pcclass.io.arrays import slices

log = logging.getLogger(__name__)

_MODELNET_FILE = re.compile(r"(ply_data_)?(train|test)\d*\.h5")
_MODELNET_LISTS = ("shape_names.txt", "train_files.txt", "test_files.txt")
_SCANOBJECTNN_SPLIT_FOLDER = re.compile(r"(main_split|split\d)(_nobg)?")
_CHAIRS_COMPARED = 50


class Layout(Protocol):
    """How the files of a published dataset lie."""

    content: str  # What a copy holds, for a message.

    def needed(self, names: Sequence[PurePosixPath]) -> dict[PurePosixPath, str]:
        """Which files of a copy make up the dataset, and the path that each is kept under."""

    def listing(self, folder: Path, name: str, classes: tuple[str, ...], points: int) -> Listing:
        """The files of the copy in `folder` of the dataset with this `name` and `classes`."""


class ModelNetMeshes:
    """Z-up OFF files, in a folder for each class."""

    content = "<class>/train/*.off and <class>/test/*.off"

    def needed(self, names: Sequence[PurePosixPath]) -> dict[PurePosixPath, str]:
        return {
            name: "/".join(name.parts[-3:])
            for name in names
            if name.suffix == ".off" and len(name.parts) >= 3 and name.parts[-2] in (TRAIN, TEST)
        }

    def listing(self, folder: Path, name: str, classes: tuple[str, ...], points: int) -> Listing:
        listing = list_folder(folder)
        listing.read, listing.reading = _read_swapped, "y and z swapped"
        listing.classes = tuple(sorted({str(file.label) for file in listing.files}))
        return listing


class ModelNetClouds:
    """Numbered HDF5 files, with lists of the classes and of each split's files."""

    content = "ply_data_train0.h5, ply_data_test0.h5 and so on"

    def needed(self, names: Sequence[PurePosixPath]) -> dict[PurePosixPath, str]:
        folders = {name.parent for name in names if _MODELNET_FILE.fullmatch(name.name)}
        return {
            name: name.name
            for name in names
            if name.parent in folders and (name.suffix == ".h5" or name.name in _MODELNET_LISTS)
        }

    def listing(self, folder: Path, name: str, classes: tuple[str, ...], points: int) -> Listing:
        found = (path.name for path in sorted(folder.iterdir()))
        parts = listed_parts(folder) or dict.fromkeys(filter(_MODELNET_FILE.fullmatch, found), "")
        listing = _list_hdf5(folder, parts, name, tuple(listed_classes(folder) or classes), points)
        if _faces_backwards(listing.files):
            log.info("This copy of %s is a mirror image of the published one; negating z", name)
            listing.read, listing.reading = partial(_read_first_points, z_sign=-1), "z negated"
        return listing


class ScanObjectNN:
    """A variant's two HDF5 files. The other splits use the same names, in folders of their own."""

    def __init__(self, training: str, test: str) -> None:
        self.files = (PurePosixPath(training), PurePosixPath(test))
        self.content = f"{training} and {test}"

    def needed(self, names: Sequence[PurePosixPath]) -> dict[PurePosixPath, str]:
        return {
            name: name.name
            for name in names
            for wanted in self.files
            if name.name == wanted.name
            and (
                name.parent.name == wanted.parent.name
                or not _SCANOBJECTNN_SPLIT_FOLDER.fullmatch(name.parent.name)
            )
        }

    def listing(self, folder: Path, name: str, classes: tuple[str, ...], points: int) -> Listing:
        parts = {self.files[0].name: TRAIN, self.files[1].name: TEST}
        return _list_hdf5(folder, parts, name, classes, points)


def _list_hdf5(
    folder: Path, parts: dict[str, str], dataset: str, classes: tuple[str, ...], points: int
) -> Listing:
    files, fewest = [], points
    for name, part in parts.items():
        path = folder / name
        if not path.is_file():
            raise DatasetError(f"this copy of {dataset} lacks {name}")
        with open_labelled(path) as arrays:
            shape = arrays["data"].shape if "data" in arrays else ()
            if "label" not in arrays or len(shape) != 3 or shape[2] < 3 or not shape[1]:
                raise DatasetError(f"{path} needs data of shape (n, points, 3) and label")
            labels = label_names(arrays["label"], classes, path)
        if len(labels) != shape[0]:
            raise DatasetError(f"{path} has {shape[0]} clouds but {len(labels)} labels")
        files.append(LabelledFile(str(path), name, labels, part or part_named_in(name)))
        fewest = min(fewest, shape[1])
    if fewest < points:
        message = "This copy of %s has %d points a cloud, which are repeated to make %d"
        log.warning(message, dataset, fewest, points)
    return Listing(files, _read_first_points, "first points", classes)


def _faces_backwards(files: list[LabelledFile]) -> bool:
    """Whether nearly all chairs have their backs towards -z. In the archive, about 1% do."""
    leans: list[float] = []
    for file in (file for file in files if file.part == TRAIN and "chair" in file.label):
        rows = [row for row, label in enumerate(file.label) if label == "chair"]
        with open_labelled(file.path) as arrays:
            for row in rows[: _CHAIRS_COMPARED - len(leans)]:
                leans.append(np.cov(arrays["data"][row][:, 1:3].T)[0, 1])
        if len(leans) == _CHAIRS_COMPARED:
            return bool(np.mean(np.less(leans, 0)) >= 0.9)
    return False


def _read_first_points(path: str, count: int, z_sign: int = 1) -> Iterator[np.ndarray | ReadError]:
    """The first points of each stored cloud are a benchmark's standard input."""
    with open_labelled(path) as arrays:
        for block in slices(arrays["data"]):
            block[..., 2] *= z_sign
            for cloud in block[:, :count, :3]:
                yield cloud if np.isfinite(cloud).all() else ReadError("it has points that are NaN")


def _read_swapped(path: str, count: int) -> Iterator[np.ndarray | None]:
    for cloud in read_like_predict(path, count):
        yield None if cloud is None else cloud[:, [0, 2, 1]]
