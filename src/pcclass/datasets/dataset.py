"""What every kind of data becomes once it is loaded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pcclass.errors import DatasetError


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled clouds, which torch's `DataLoader` takes as they are.

    points: (n, P, 3) float32 in the file's units, about each cloud's centre. It may be mapped
        from disk. A cloud of fewer than P points is padded with repeats.
    labels: (n,) int64 positions in the dataset's classes.
    names: where each cloud came from, as "chair/12.off" or "clouds.h5#7".
    """

    points: np.ndarray
    labels: np.ndarray
    names: Sequence[str]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.int64]:
        """A copy of one cloud's points (P, 3), and its label."""
        return np.array(self.points[index]), self.labels[index]

    def subset(self, indices: slice | Sequence[int] | np.ndarray) -> "Split":
        """The clouds at `indices`. A slice shares its points; positions or a mask copy them."""
        if isinstance(indices, slice):
            return Split(self.points[indices], self.labels[indices], self.names[indices])
        rows = np.arange(len(self))[np.asarray(indices) if len(indices) else slice(0)]
        return Split(self.points[rows], self.labels[rows], [self.names[row] for row in rows])


class Skipped(NamedTuple):
    """A file, or one cloud of a file, that could not be used."""

    name: str
    cause: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """A training split and a test split over the same classes.

    everything: `train` followed by `test`, which are views of it.
    fingerprint: changes whenever the clouds, their labels or the split do.
    benchmark: a named dataset, whose clouds are Y-up.
    split_generated: the data had no test split, so a seeded, stratified one was made.
    files: by its name, the path of each object of your own data that has a file to itself.
    columns: the names to read those files' tables with, as for `--columns`.
    """

    name: str
    classes: tuple[str, ...]
    train: Split
    test: Split
    fingerprint: str
    terms: str
    benchmark: bool
    split_generated: bool
    everything: Split
    skipped: tuple[Skipped, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict, repr=False)
    columns: str | None = None

    def sources(self, split: Split, rows: Iterable[int]) -> Iterator[str | np.ndarray]:
        """For each of the `rows` of `split`, its own file if it has one, or else its points."""
        return (self.files.get(split.names[row]) or split[row][0] for row in rows)

    def require_two_classes(self) -> None:
        """Refuse data whose training split leaves nothing to tell apart."""
        if len(present := np.unique(self.train.labels)) < 2:
            raise DatasetError(
                f"a model needs at least two classes, but all of {self.name} to learn from is of "
                f"the class {self.classes[present[0]]}; give a folder with a folder for each class"
            )
