"""What a layout says about its files, before any points are read."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcclass import io
from pcclass.datasets.dataset import Skipped
from pcclass.errors import DatasetError, ReadError
from pcclass.io.walking import as_text

COLUMNS_FILE = "columns.txt"
COLUMNS_ADVICE = f"For a dataset, write the columns' names in a file {COLUMNS_FILE} at its top"
TRAIN, VALIDATION, TEST = "train", "validation", "test"
PART_NAMES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}
_PART_FOLDERS = {**PART_NAMES, "eval": VALIDATION, "evaluation": VALIDATION, "holdout": TEST}


class LabelledFile(NamedTuple):
    """A file of clouds. A label or part holds for them all, or is given for each."""

    path: str
    name: str
    label: str | Sequence[str]
    part: str | Sequence[str | None] | None


# Given a path and a point count, yields each cloud of the file as (n <= count, 3), or what is
# wrong with it. None keeps the place of a cloud that the error raised at the end speaks of.
# Those for users' own data also take `columns=`.
Reader = Callable[..., Iterator[np.ndarray | ReadError | None]]


@dataclass
class Listing:
    """The files of a dataset. `classes` is given where the layout fixes their order.

    `reading` says what `read` does, so that clouds that were read otherwise are not reused.
    """

    files: list[LabelledFile]
    read: Reader
    reading: str
    classes: tuple[str, ...] | None = None
    skipped: list[Skipped] = field(default_factory=list)
    columns: str | None = None


def part_of_folder(name: str) -> str | None:
    """The part that a folder such as "Train" or "test_set" holds; None for "test_tube"."""
    return _PART_FOLDERS.get(re.sub(r"[ _-]?(dataset|data|set|split)$", "", name.lower()))


def part_named_in(name: str) -> str | None:
    """The part that a name such as "ply_data_train0" or "x_test" speaks of."""
    parts = {PART_NAMES[word] for word in words(name) if word in PART_NAMES}
    return parts.pop() if len(parts) == 1 else None


def words(name: str) -> list[str]:
    """The runs of letters in a name, in lower case."""
    return re.findall(r"[a-z]+", name.lower())


def marked_part(mark: str, where: str) -> str | None:
    """The part that a cell of a split column names; None if it is empty."""
    mark = mark.strip().lower()
    if mark and mark not in PART_NAMES:
        raise DatasetError(f"{where}: the split {mark!r} is none of train, val and test")
    return PART_NAMES.get(mark)


def read_text(path: Path) -> str:
    """The text of a list that a user may have written."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise DatasetError(f"{path} is not UTF-8 text; save it as UTF-8 (CSV UTF-8)") from None


def read_lines(path: Path) -> list[str]:
    """The lines of a list that are not blank; none if there is no such file."""
    lines = read_text(path).split("\n") if path.is_file() else []
    return [as_text(line.strip()) for line in lines if line.strip()]


def read_like_predict(
    path: str, count: int, columns: str | None = None
) -> Iterator[np.ndarray | None]:
    """The `Reader` for 3D files. Its seed is fixed: banks know objects by their points."""
    expected = 0
    for cloud in io.read_clouds(path, count, columns=columns):
        index = expected if cloud.index is None else cloud.index
        yield from [None] * (index - expected)
        yield cloud.points
        expected = index + 1
