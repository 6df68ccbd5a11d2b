"""HDF5 and NPZ files that hold both points and labels."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcclass.datasets.layouts import (
    COLUMNS_ADVICE,
    PART_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    LabelledFile,
    Listing,
    marked_part,
    part_named_in,
    read_lines,
    words,
)
from pcclass.errors import DatasetError, ReadError
from pcclass.io import clean_cloud
from pcclass.io.arrays import Squeezed, Stored, batch_points, whole
from pcclass.io.containers import Arrays, open_arrays, point_arrays
from pcclass.io.opening import open_file
from pcclass.io.walking import as_text

ARRAY_SUFFIXES = (".h5", ".hdf5", ".npz")
LABEL_KEYS = ("labels", "label", "y", "targets", "target", "class", "category")
CLASS_KEYS = ("classes", "classnames", "labelnames", "shapenames")
SPLIT_KEYS = ("split", "splits")
CLASS_LISTS = ("shape_names.txt", "classes.txt", "class_names.txt")
_FAULTS = (ReadError, OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class Block(NamedTuple):
    """The keys of one set of clouds. A file has several if its keys name parts, as x_train does."""

    points: str
    labels: str
    split: str | None
    part: str | None


@contextmanager
def open_labelled(path: str | Path) -> Iterator[Arrays]:
    """The arrays of an HDF5 or NPZ file. A fault in it is one of the dataset, and not skipped."""
    try:
        with open_file(path) as source, open_arrays(source) as arrays:
            yield arrays
    except _FAULTS as error:
        advice = f". {COLUMNS_ADVICE}" if "--columns" in str(error) else ""
        raise DatasetError(f"{path} cannot be read: {error}{advice}") from error


def listed_parts(folder: Path) -> dict[str, str]:
    """The part of each file named in train_files.txt and its like, whatever folder it gives."""
    lists = {"train_files.txt": TRAIN, "val_files.txt": VALIDATION, "test_files.txt": TEST}
    return {
        line.replace("\\", "/").rpartition("/")[2]: part
        for name, part in lists.items()
        for line in read_lines(folder / name)
    }


def listed_classes(folder: Path) -> list[str]:
    """The class names in a text file in `folder`, one a line; none if there is no such file."""
    return next((names for name in CLASS_LISTS if (names := read_lines(folder / name))), [])


def label_names(array: Stored, classes: Sequence[str], path: str | Path) -> list[str]:
    """Class names from (n,) or (n, 1) text or numbers, or from (n, K) one-hot rows."""
    values = np.asarray(whole(array))
    if values.ndim == 2 and values.shape[1] > 1 and _is_one_hot(values):
        values = values.argmax(axis=1)
    if values.ndim > 1 and values.size not in (len(values), values.shape[-1]):
        raise DatasetError(f"{path} has labels of shape {values.shape}, not one for each cloud")
    if values.dtype.kind in "OSU":
        return _texts(values)
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all() or (values % 1).any():
        raise DatasetError(f"{path} has labels that are neither whole numbers nor text")
    numbers = values.astype(np.int64).ravel().tolist()
    if not classes:
        return [str(number) for number in numbers]
    if outside := [number for number in numbers if not 0 <= number < len(classes)]:
        last = len(classes) - 1
        raise DatasetError(f"{path} has the label {outside[0]}, but names only classes 0 to {last}")
    return [classes[number] for number in numbers]


def has_cloud_labels(path: str) -> bool:
    """Whether an HDF5 or NPZ file has a label for each cloud, not one for each point."""
    try:
        with open_labelled(path) as arrays:
            block = _blocks(arrays, path)[0]
            labels = label_names(arrays[block.labels], [], path)
            return _clouds(arrays[block.points]).shape[0] == len(labels)
    except DatasetError:
        return False


def list_arrays(paths: Sequence[Path], folder: Path) -> Listing:
    """The clouds of the files at `paths`, which lie under `folder`."""
    parts_of_files, classes_of_folder = listed_parts(folder), listed_classes(folder)
    files = []
    for path in paths:
        name = as_text(path.relative_to(folder).as_posix())
        part = parts_of_files.get(path.name) or part_named_in(name)
        labels: list[str] = []
        parts: list[str | None] = []
        with open_labelled(path) as arrays:
            key = _first(_keys(arrays, None), CLASS_KEYS)
            classes = _texts(arrays[key]) if key else classes_of_folder
            for block in _blocks(arrays, path):
                names = label_names(arrays[block.labels], classes, path)
                marks = _texts(arrays[block.split]) if block.split else [""] * len(names)
                if len(marks) != len(names):
                    raise DatasetError(f"{path} has {len(names)} labels but {len(marks)} splits")
                labels += names
                parts += [marked_part(mark, str(path)) or block.part or part for mark in marks]
        files.append(LabelledFile(str(path), name, labels, parts))
    present = {label for file in files for label in file.label}
    numbered = all(label.isdecimal() for label in present)
    order = tuple(sorted(sorted(present), key=int)) if numbered else None
    return Listing(files, read_rows, "labelled rows", order)


def read_rows(
    path: str, count: int, columns: str | None = None
) -> Iterator[np.ndarray | ReadError]:
    """The `Reader` for these files. One bad cloud does not cost the others."""
    with open_labelled(path) as arrays:
        for block in _blocks(arrays, path):
            clouds = _clouds(arrays[block.points])
            labelled = len(label_names(arrays[block.labels], [], path))
            if clouds.shape[0] != labelled:
                raise DatasetError(f"{path} has {clouds.shape[0]} clouds but {labelled} labels")
            for points in batch_points(clouds, columns):
                try:
                    yield clean_cloud(points, count)
                except ReadError as error:
                    yield error


def _blocks(arrays: Arrays, path: str | Path) -> list[Block]:
    blocks = []
    for part in (None, TRAIN, VALIDATION, TEST):
        keys = _keys(arrays, part)
        labels, split = _first(keys, LABEL_KEYS), _first(keys, SPLIT_KEYS)
        found = point_arrays(
            {name: Squeezed(arrays[key]) for name, key in keys.items() if key != labels}
        )
        if len(found) == 1 and labels:
            blocks.append(Block(keys[found[0]], labels, split, part))
        elif found and part and not labels:
            raise DatasetError(f"{path} has no labels for {keys[found[0]]}")
    if not blocks:
        held = ", ".join(f"{key} {array.shape}" for key, array in arrays.items())[:200]
        raise DatasetError(
            f"{path} needs arrays named points (n, P, 3) and labels, but has {held or 'none'}"
        )
    return blocks


def _keys(arrays: Arrays, part: str | None) -> dict[str, str]:
    """The keys that speak of `part`, by their other words."""
    return {
        "_".join(word for word in words(key) if word not in PART_NAMES): key
        for key in arrays
        if part_named_in(key) == part
    }


def _first(keys: dict[str, str], names: tuple[str, ...]) -> str | None:
    joined = {name.replace("_", ""): key for name, key in keys.items()}
    return next((joined[name] for name in names if name in joined), None)


def _clouds(array: Stored) -> Stored:
    """The array of points with a first axis of clouds, though it may hold only one."""
    array = Squeezed(array)
    return array if len(array.shape) > (1 if array.dtype.names else 2) else whole(array)[None]


def _is_one_hot(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())


def _texts(array: Stored) -> list[str]:
    items = np.asarray(whole(array)).ravel().tolist()
    texts = (v.decode(errors="surrogateescape") if isinstance(v, bytes) else str(v) for v in items)
    return [as_text(text.strip()) for text in texts]
