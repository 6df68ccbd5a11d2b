"""Seeded, stratified splits, which keep the copies of one object together."""

import hashlib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from pcclass import __version__
from pcclass.clouds.copies import cloud_digests, find_copies
from pcclass.clouds.normalise import Clouds
from pcclass.datasets.dataset import Dataset
from pcclass.runtime.files import atomic_path, cache_dir

log = logging.getLogger(__name__)


def loosely(name: str) -> str:
    """A class name without its case, Unicode form and kind of separator."""
    return re.sub(
        r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", unicodedata.normalize("NFC", name).strip()
    ).casefold()


def one_spelling(names: Iterable[str], known: Sequence[str] = ()) -> dict[str, str]:
    """For each class name, the spelling to use: one of `known`, or else the first met."""
    first = {loosely(name): name for name in reversed(known)}
    spelling = {
        name: name if name in known else first.setdefault(loosely(name), name)
        for name in dict.fromkeys(names)
    }
    for name, used in spelling.items():
        if name != used:
            log.warning("%r is taken for the class %r, which it is spelt nearly like", name, used)
    return spelling


def stratified_split(labels: np.ndarray, share: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Sorted (kept, held-out) positions in `labels` (n,), holding out `share` of each class.

    A class of two or more examples is on both sides; a class of one is kept.
    """
    labels = np.asarray(labels)
    held_out = _lowest_of_each_class(labels, np.random.default_rng(seed).random(len(labels)), share)
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def object_groups(dataset: Dataset) -> np.ndarray:
    """The `copy_groups` (n,) of `dataset.everything`, whose first rows are the training split's.

    A benchmark is taken as it was published: there only the very same points are a copy.
    """
    split = dataset.everything
    if dataset.benchmark:
        return first_alike(cloud_digests(split.points).tolist())
    return copy_groups(split.points, split.labels, split.names)


def copy_groups(clouds: Clouds, labels: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """(n,): for each (P, 3) cloud, the first row that holds the same object.

    Copies are the very same points, exports such as m4.stl and m4.obj, and one shape twice in a
    class. In two classes one shape is two objects, told apart by size, pose or handedness.
    """
    digests = cloud_digests(clouds)
    pairs = np.stack([digests, labels.astype(np.uint64)], axis=1)
    # Sorted by digest, so that the order of the rows changes nothing.
    distinct, rows, places = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
    key = hashlib.sha256(__version__.encode() + distinct.tobytes()).hexdigest()[:24]
    path = cache_dir() / "copies" / f"{key}.npy"
    try:
        shapes = np.load(path)
    except (OSError, ValueError, EOFError):
        shapes = find_copies([clouds[row] for row in rows], labels[rows])
        with suppress(OSError), atomic_path(path) as temporary, temporary.open("wb") as file:
            np.save(file, shapes)
    return first_alike(digests.tolist(), _stems(names), shapes[places.ravel()].tolist())


def stable_held_out(
    labels: np.ndarray, names: Sequence[str], contents: Sequence[Hashable], share: float, seed: int
) -> np.ndarray:
    """An (n,) mask of held-out examples that barely changes when examples come or go.

    An example's lot is drawn from its own name, so one more example moves at most one other.
    Copies count as one and stay together: equal `contents`, such as `copy_groups`, and exports.
    """
    originals = first_alike(_stems(names), contents)
    distinct = np.unique(originals)
    lots = np.array([_lot(names[row], seed) for row in distinct], np.uint64)
    held_out = np.zeros(len(labels), bool)
    held_out[distinct] = _lowest_of_each_class(labels[distinct], lots, share)
    held_out = held_out[originals]

    # A copy filed under a second class can take that class's only example with it.
    kept = Counter(labels[~held_out].tolist())
    needed = [row for row in np.flatnonzero(held_out) if not kept[labels[row]]]
    return held_out & ~np.isin(originals, originals[needed])


def first_alike(*kinds: Sequence[Hashable]) -> np.ndarray:
    """For each row, the first row that a chain of equal keys, of any kind, joins it to."""
    leaders = list(range(len(kinds[0])))

    def leader(row: int) -> int:
        while leaders[row] != row:
            leaders[row] = leaders[leaders[row]]
            row = leaders[row]
        return row

    for keys in kinds:
        first_with: dict[Hashable, int] = {}
        for row, key in enumerate(keys):
            earlier, later = sorted((leader(first_with.setdefault(key, row)), leader(row)))
            leaders[later] = earlier
    return np.array([leader(row) for row in range(len(leaders))], int)


def _stems(names: Sequence[str]) -> list[str]:
    return [re.sub(r"\.[A-Za-z]\w*(\.gz)?(?=(#\d+)?$)", "", name) for name in names]


def _lot(key: str, seed: int) -> int:
    text = f"{seed}:{key}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.sha256(text).digest()[:8], "big")


def _lowest_of_each_class(labels: np.ndarray, lots: np.ndarray, share: float) -> np.ndarray:
    order = np.lexsort((lots, labels))
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    quotas = np.minimum(np.maximum(np.round(share * sizes), share > 0), sizes - 1)
    chosen = np.empty(len(labels), bool)
    chosen[order] = np.arange(len(labels)) < np.repeat(starts + quotas, sizes)
    return chosen
