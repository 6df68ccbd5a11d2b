"""The layouts in which ModelNet and ScanObjectNN are published."""

import logging
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

import numpy as np

from pcclass.datasets.layouts import (
    TEST,
    TRAIN,
    LabelledFile,
    Listing,
    part_named_in,
    read_like_predict,
)
from pcclass.datasets.layouts.arrays import (
    label_names,
    listed_classes,
    listed_parts,
    open_arrays,
    rows_of,
)
from pcclass.datasets.layouts.folders import list_folder
from pcclass.datasets.named.catalogue import DATASETS, NamedDataset
from pcclass.errors import DatasetError, ReadError

log = logging.getLogger(__name__)

MODELNET_FILE = re.compile(r"(ply_data_)?(train|test)\d*\.h5")
MODELNET_LISTS = ("shape_names.txt", "train_files.txt", "test_files.txt")
SCANOBJECTNN_SPLIT_FOLDER = re.compile(r"(main_split|split\d)(_nobg)?")


def needed_files(dataset: NamedDataset, names: Iterable[PurePosixPath]) -> dict[PurePosixPath, str]:
    """Which files of a copy make up `dataset`, and the relative path that each is kept under."""
    if dataset.layout == "modelnet-mesh":
        return {
            name: "/".join(name.parts[-3:])
            for name in names
            if name.suffix == ".off" and len(name.parts) >= 3 and name.parts[-2] in (TRAIN, TEST)
        }
    if dataset.layout == "modelnet-hdf5":
        names = list(names)
        folders = {name.parent for name in names if MODELNET_FILE.fullmatch(name.name)}
        return {
            name: name.name
            for name in names
            if name.parent in folders and (name.suffix == ".h5" or name.name in MODELNET_LISTS)
        }
    # ScanObjectNN's other splits use the same file names, in folders of their own.
    return {
        name: name.name
        for name in names
        for wanted in map(PurePosixPath, dataset.files)
        if name.name == wanted.name
        and (
            name.parent.name == wanted.parent.name
            or not SCANOBJECTNN_SPLIT_FOLDER.fullmatch(name.parent.name)
        )
    }


def expected_files(dataset: NamedDataset) -> str:
    """What a copy of `dataset` holds, for a message."""
    return {
        "modelnet-hdf5": "ply_data_train0.h5, ply_data_test0.h5 and so on",
        "modelnet-mesh": "<class>/train/*.off and <class>/test/*.off",
        "scanobjectnn": " and ".join(dataset.files),
    }[dataset.layout]


def recognise(folder: Path) -> NamedDataset | None:
    """The HDF5 benchmark that `folder` is a copy of, if any."""
    names = [PurePosixPath(folder.name, path.name) for path in folder.glob("*.h5")]
    modelnet = DATASETS["modelnet40"]
    if needed_files(modelnet, names):
        # People also put their own classes in this layout.
        classes, known = set(listed_classes(folder)), set(modelnet.classes)
        is_named = "modelnet40" in folder.name.lower() and (folder / "ply_data_train0.h5").exists()
        return modelnet if classes == known or (classes <= known and is_named) else None
    variants = [dataset for dataset in DATASETS.values() if dataset.files]
    return next((v for v in variants if len(needed_files(v, names)) == len(v.files)), None)


def list_benchmark(dataset: NamedDataset, folder: Path, points: int = 1) -> Listing:
    """The files of the copy of `dataset` in `folder`, of whose clouds `points` will be used."""
    if dataset.layout == "modelnet-mesh":
        listing = list_folder(folder)
        listing.read = read_z_up
        listing.classes = tuple(sorted({str(file.label) for file in listing.files}))
    else:
        listing = _list_hdf5(dataset, folder, points)

    counts = tuple(
        sum(
            1 if isinstance(f.label, str) else len(f.label) for f in listing.files if f.part == part
        )
        for part in (TRAIN, TEST)
    )
    if not all(counts):
        raise DatasetError(f"a copy of {dataset.name} needs {expected_files(dataset)}")
    if counts not in dataset.counts:
        message = "This copy of %s has %d training and %d test objects; the published has %d and %d"
        log.warning(message, dataset.name, *counts, *dataset.counts[0])
    return listing


def _list_hdf5(dataset: NamedDataset, folder: Path, points: int) -> Listing:
    names = [PurePosixPath(file).name for file in dataset.files] or [
        path.name for path in sorted(folder.iterdir()) if MODELNET_FILE.fullmatch(path.name)
    ]
    parts = {} if dataset.files else listed_parts(folder)
    classes = tuple(dataset.classes if dataset.files else listed_classes(folder) or dataset.classes)
    files, fewest = [], points
    for name in parts or names:
        path = folder / name
        if not path.is_file():
            raise DatasetError(f"this copy of {dataset.name} lacks {name}")
        with open_arrays(path) as arrays:
            shape = np.shape(arrays.get("data", []))
            if "label" not in arrays or len(shape) != 3 or shape[2] < 3 or not shape[1]:
                raise DatasetError(f"{path} needs data of shape (n, points, 3) and label")
            labels = label_names(arrays["label"], classes, path)
        if len(labels) != shape[0]:
            raise DatasetError(f"{path} has {shape[0]} clouds but {len(labels)} labels")
        files.append(LabelledFile(str(path), name, labels, parts.get(name) or part_named_in(name)))
        fewest = min(fewest, shape[1])
    if fewest < points:
        message = "This copy of %s has %d points a cloud, which are repeated to make %d"
        log.warning(message, dataset.name, fewest, points)
    return Listing(files, read_first_points, classes)


def read_first_points(path: str, count: int) -> Iterator[np.ndarray | ReadError]:
    """The `Reader` for HDF5 benchmarks, whose first points are the standard input."""
    with open_arrays(path) as arrays:
        for stored in rows_of(arrays["data"]):
            cloud = stored[:count, :3]
            yield cloud if np.isfinite(cloud).all() else ReadError("it has points that are NaN")


def read_z_up(path: str, count: int) -> Iterator[np.ndarray | None]:
    """The `Reader` for ModelNet's meshes, which it turns from Z-up to Y-up."""
    for cloud in read_like_predict(path, count):
        yield None if cloud is None else cloud[:, [0, 2, 1]] * (1, 1, -1)
