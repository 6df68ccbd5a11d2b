"""HDF5 and NPZ files that hold both points and labels."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pcclass.datasets.layouts import (
    PART_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    LabelledFile,
    Listing,
    as_text,
    marked_part,
    part_named_in,
    read_lines,
    words,
)
from pcclass.errors import DatasetError, ReadError
from pcclass.io import clean_cloud
from pcclass.runtime import limits

ARRAY_SUFFIXES = (".h5", ".hdf5", ".npz")
POINT_KEYS = ("points", "data", "xyz", "clouds", "pointclouds", "pointcloud", "pos", "x")
LABEL_KEYS = ("labels", "label", "y", "targets", "target", "class", "category")
CLASS_KEYS = ("classes", "classnames", "labelnames", "shapenames")
SPLIT_KEYS = ("split", "splits")
CLASS_LISTS = ("shape_names.txt", "classes.txt", "class_names.txt")
BLOCK_VALUES = 2_000_000
_FAULTS = (ReadError, OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)

Arrays = Mapping[str, Any]


class Block(NamedTuple):
    """The keys of one set of clouds. A file has several if its keys name parts, as x_train does."""

    points: str
    labels: str
    split: str | None
    part: str | None


@contextmanager
def open_arrays(path: str | Path) -> Iterator[Arrays]:
    """The arrays of an HDF5 or NPZ file by key, each read only when it is used."""
    try:
        size = os.path.getsize(path)
        if str(path).lower().endswith(".npz"):
            with zipfile.ZipFile(path) as packed:
                unpacked = sum(member.file_size for member in packed.infolist())
            limits.check_expansion(unpacked, size, limits.LOADED_BYTES)
            with open(path, "rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
                yield archive
        else:
            import h5py

            with h5py.File(path, "r", locking=False) as file:
                keys: list[str] = []
                file.visit(keys.append)
                arrays = {key: file[key] for key in keys if isinstance(file[key], h5py.Dataset)}
                if any(array.is_virtual or array.external for array in arrays.values()):
                    raise ReadError("its arrays are stored in other files")
                limits.check_expansion(sum(array.nbytes for array in arrays.values()), size)
                yield arrays
    except _FAULTS as error:
        raise DatasetError(f"{path} cannot be read: {error}") from error


def rows_of(clouds: Any) -> Iterator[np.ndarray]:
    """Each cloud of an (n, N, C) array, reading a few megabytes at a time."""
    step = max(1, BLOCK_VALUES // max(1, clouds.shape[1] * clouds.shape[2]))
    for start in range(0, len(clouds), step):
        yield from clouds[start : start + step]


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


def label_names(values: Any, classes: Sequence[str], path: str | Path) -> list[str]:
    """Class names from (n,) or (n, 1) text or numbers, or from (n, K) one-hot rows."""
    values = np.asarray(values)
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
        with open_arrays(path) as arrays:
            blocks = _blocks(arrays, path)
            return len(_clouds(arrays, blocks[0], path)) == len(
                label_names(arrays[blocks[0].labels], [], path)
            )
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
        with open_arrays(path) as arrays:
            key = _key(arrays, CLASS_KEYS, None)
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
    return Listing(files, read_rows, tuple(sorted(sorted(present), key=int)) if numbered else None)


def read_rows(path: str, count: int) -> Iterator[np.ndarray | ReadError]:
    """The `Reader` for these files. One bad cloud does not cost the others."""
    with open_arrays(path) as arrays:
        for block in _blocks(arrays, path):
            clouds = _clouds(arrays, block, path)
            if len(clouds) != (labelled := len(label_names(arrays[block.labels], [], path))):
                raise DatasetError(f"{path} has {len(clouds)} clouds but {labelled} labels")
            for cloud in rows_of(clouds):
                try:
                    yield clean_cloud(cloud, count)
                except ReadError as error:
                    yield error


def _blocks(arrays: Arrays, path: str | Path) -> list[Block]:
    blocks = []
    for part in (None, TRAIN, VALIDATION, TEST):
        points, labels = _key(arrays, POINT_KEYS, part), _key(arrays, LABEL_KEYS, part)
        if points and labels:
            blocks.append(Block(points, labels, _key(arrays, SPLIT_KEYS, part), part))
        elif points and part:
            raise DatasetError(f"{path} has no labels for {points}")
    if not blocks:
        raise DatasetError(
            f"{path} needs arrays named points and labels, but has {', '.join(arrays) or 'none'}"
        )
    return blocks


def _key(arrays: Arrays, names: tuple[str, ...], part: str | None) -> str | None:
    """The key that is one of `names` once the word for `part` is taken out."""
    keys = {
        "".join(word for word in words(key) if word not in PART_NAMES): key
        for key in arrays
        if part_named_in(key) == part
    }
    return next((keys[name] for name in names if name in keys), None)


def _clouds(arrays: Arrays, block: Block, path: str) -> Any:
    clouds = arrays[block.points]
    if clouds.ndim not in (2, 3):
        raise DatasetError(f"{path}: {block.points} has shape {clouds.shape}, not (n, points, 3)")
    return clouds if clouds.ndim == 3 else np.asarray(clouds)[None]


def _is_one_hot(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())


def _texts(values: Any) -> list[str]:
    items = np.asarray(values).ravel().tolist()
    texts = (v.decode(errors="surrogateescape") if isinstance(v, bytes) else str(v) for v in items)
    return [as_text(text.strip()) for text in texts]
