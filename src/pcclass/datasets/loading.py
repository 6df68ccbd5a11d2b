"""Loading a dataset by name or path: finding its layout, reading its files, and splitting it."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pcclass.datasets.cache import Sampled, open_cache
from pcclass.datasets.dataset import Dataset, Skipped, Split
from pcclass.datasets.layouts import (
    COLUMNS_ADVICE,
    COLUMNS_FILE,
    TEST,
    VALIDATION,
    LabelledFile,
    Listing,
    read_lines,
)
from pcclass.datasets.layouts.arrays import ARRAY_SUFFIXES, has_cloud_labels, list_arrays
from pcclass.datasets.layouts.folders import list_folder, unwrapped
from pcclass.datasets.layouts.tables import TABLE_SUFFIXES, list_table
from pcclass.datasets.named.catalogue import DATASETS, NamedDataset, find_named, recognise
from pcclass.datasets.named.installing import download
from pcclass.datasets.splitting import copy_groups, one_spelling, stable_held_out
from pcclass.errors import DatasetError, UsageError
from pcclass.io.columns import parse_columns
from pcclass.io.walking import LABEL_TABLE, as_text
from pcclass.runtime.files import StrPath
from pcclass.runtime.text import some_of

log = logging.getLogger(__name__)

MOST_POINTS = 1_000_000
TEST_SHARE = 0.2
OWN_DATA_TERMS = "those of the data's owner"


def load_dataset(name_or_path: StrPath, *, points: int = 1024, seed: int = 0) -> Dataset:
    """Load a named dataset, fetching it if need be, or the labelled data at a path.

    Every cloud has `points` points. `seed` draws the test split of data that has none, and
    has no effect on how a file is sampled.
    """
    if not 1 <= points <= MOST_POINTS:
        raise UsageError(f"the point count must be from 1 to {MOST_POINTS:,}, not {points}")
    if not os.fspath(name_or_path):
        raise UsageError("the dataset's name or path is empty")
    source = Path(os.path.abspath(os.path.expanduser(name_or_path)))
    benchmark = find_named(name_or_path) if isinstance(name_or_path, str) else None
    if benchmark and (name_or_path in DATASETS or not source.exists()):
        if source.exists():
            log.info("Using the dataset named %s; for the folder, write ./%s", *[name_or_path] * 2)
        source = download(benchmark.name)
    elif source.is_dir():
        benchmark = recognise(inner := unwrapped(source))
        if benchmark:
            source = inner
            log.info("%s is a copy of %s", source, benchmark.name)
    elif source.exists():
        benchmark = None
    else:
        raise DatasetError(
            f"{name_or_path} is no file or folder, nor one of the datasets {', '.join(DATASETS)}"
        )

    if benchmark:
        listing = benchmark.listing(source, points)
    else:
        listing = _list_own_folder(source) if source.is_dir() else _list_own_file(source)
        listing.columns = _columns_named_in(source)
    return assemble(listing, source, benchmark, points, seed)


def load_again(name_or_path: StrPath, points: int) -> Dataset:
    """Load data that this job has already loaded, without repeating what was said of it."""
    messages = logging.getLogger(__package__)
    level = messages.level
    messages.setLevel(logging.ERROR)
    try:
        return load_dataset(name_or_path, points=points)
    finally:
        messages.setLevel(level)


def _columns_named_in(source: Path) -> str | None:
    """What stands in for --columns: the content of a file at the top of the data."""
    folders = (source, unwrapped(source)) if source.is_dir() else (source.parent,)
    for path in (folder / COLUMNS_FILE for folder in folders):
        if spec := ",".join(read_lines(path)):
            try:
                parse_columns(spec)
            except UsageError as error:
                raise DatasetError(str(error).replace("--columns", str(path))) from None
            return spec
    return None


def _list_own_file(path: Path) -> Listing:
    if path.suffix.lower() in TABLE_SUFFIXES:
        return list_table(path)
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return list_arrays([path], path.parent)
    advice = "; unpack it first" if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz") else ""
    raise DatasetError(
        f"{path} is not a folder of classes, a CSV of paths and labels, or HDF5 or NPZ{advice}"
    )


def _list_own_folder(given: Path) -> Listing:
    folder = unwrapped(given)
    listing = list_folder(folder)
    class_count = len({file.label for file in listing.files})
    if folder != given and 1 < class_count == len(listing.files):
        log.info("Each folder in %s holds one object, so they are taken for one class", folder)
        listing, class_count = list_folder(folder.parent), 1
    beside = (path for place in (given, folder) for path in sorted(place.glob("*.???")))
    table = next((path for path in beside if LABEL_TABLE.fullmatch(path.name)), None)
    if class_count > 1:
        if table:
            log.info("The folders are the classes; for those in %s, give that file", table)
        return listing
    if table:
        log.info("Taking the labels from %s", table)
        return list_table(table)
    return _labelled_from_within(listing, folder) or listing


def _labelled_from_within(listing: Listing, folder: Path) -> Listing | None:
    """A folder that has no class folders, if its HDF5 or NPZ files hold several classes."""
    holders = [file for file in listing.files if file.path.lower().endswith(ARRAY_SUFFIXES)]
    if not holders or not has_cloud_labels(holders[0].path):
        return None
    labelled = list_arrays([Path(file.path) for file in holders], folder)
    others = {file.name for file in listing.files} - {file.name for file in holders}
    labelled.skipped = listing.skipped + [Skipped(n, "it has no label") for n in sorted(others)]
    return labelled if len({label for f in labelled.files for label in f.label}) > 1 else None


class Example(NamedTuple):
    """One usable cloud."""

    name: str
    label: str
    part: str | None
    digest: str


def assemble(
    listing: Listing, source: Path, benchmark: NamedDataset | None, points: int, seed: int
) -> Dataset:
    """Read the files of `listing`, through the cache that belongs to `source`."""
    read, reading = listing.read, listing.reading
    if listing.columns:
        read, reading = partial(read, columns=listing.columns), f"{reading}: {listing.columns}"
    with open_cache(source, read, reading, points) as cache:
        sampled = cache.sample([file.path for file in listing.files])
        found = [item for file in listing.files for item in _examples(file, sampled[file.path])]
        examples = [item for item in found if isinstance(item, Example)]
        skipped = (*listing.skipped, *(item for item in found if isinstance(item, Skipped)))
        for item in skipped:
            log.warning("Skipped %s: %s", *item)
        if any("--columns" in item.cause for item in skipped):
            log.warning(COLUMNS_ADVICE)
        if not examples:
            raise DatasetError(f"{source} holds no readable, labelled 3D object")

        if not benchmark:
            spelling = one_spelling(sorted({example.label for example in examples}))
            if len(set(spelling.values())) < len(spelling):
                examples = [e._replace(label=spelling[e.label]) for e in examples]
        present = {example.label for example in examples}
        classes = tuple(c for c in listing.classes or sorted(present) if benchmark or c in present)
        positions = {label: position for position, label in enumerate(classes)}
        labels = np.array([positions[example.label] for example in examples], np.int64)
        is_test = _given_split(examples)
        generated = is_test is None
        if is_test is None:
            clouds = cache.clouds([example.digest for example in examples])
            is_test = _generated_split(examples, clouds, labels, len(listing.files) == 1, seed)
            del clouds  # Windows would keep the mapped files.
        if not benchmark:
            _warn_of_flaws(examples, is_test)
        order = np.argsort(is_test, kind="stable")
        digests = [examples[row].digest for row in order]
        names = [examples[row].name for row in order]
        everything = Split(cache.arrange(digests), labels[order], names)

    train_count = int((~is_test).sum())
    content = [classes, train_count, generated, digests, everything.labels.tolist(), names]
    return Dataset(
        name=benchmark.name if benchmark else as_text(source.name),
        classes=classes,
        train=everything.subset(slice(train_count)),
        test=everything.subset(slice(train_count, None)),
        fingerprint=hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32],
        terms=benchmark.terms if benchmark else OWN_DATA_TERMS,
        benchmark=benchmark is not None,
        split_generated=generated,
        everything=everything,
        skipped=skipped,
        files={} if benchmark else _files_of_one_object(listing, sampled),
        columns=listing.columns,
    )


def _files_of_one_object(listing: Listing, sampled: dict[str, Sampled]) -> dict[str, str]:
    return {
        file.name: file.path
        for file in listing.files
        if isinstance(file.label, str)
        and len(sampled[file.path].digests) == 1
        and not sampled[file.path].faults
    }


def _examples(file: LabelledFile, sampled: Sampled) -> Iterator[Example | Skipped]:
    count = len(sampled.digests)

    def name(row: int | None) -> str:
        return file.name if row is None or count == 1 else f"{file.name}#{row}"

    labels = [file.label] * count if isinstance(file.label, str) else file.label
    parts = [file.part] * count if file.part is None or isinstance(file.part, str) else file.part
    for row, (digest, label, part) in enumerate(zip(sampled.digests, labels, parts, strict=True)):
        if digest and label:
            yield Example(name(row), label, part, digest)
        elif digest:
            yield Skipped(name(row), "it has no label")
    yield from (Skipped(name(row), cause) for row, cause in sampled.faults)


def _given_split(examples: list[Example]) -> np.ndarray | None:
    """Which examples the data itself marks for testing, if it has both sides."""
    parts = {example.part for example in examples}
    tested = TEST if TEST in parts else VALIDATION
    if tested not in parts or len(parts) == 1:
        return None
    if VALIDATION in parts:
        role = "training" if tested == TEST else "test"
        log.info("The validation objects count as %s objects", role)
    return np.array([example.part == tested for example in examples])


def _generated_split(
    examples: list[Example],
    clouds: list[np.ndarray],
    labels: np.ndarray,
    is_one_file: bool,
    seed: int,
) -> np.ndarray:
    # Rows alone identify the clouds of one file, so that renaming it keeps its split.
    keys = [e.name.rpartition("#")[2] if is_one_file else e.name for e in examples]
    groups = copy_groups(clouds, labels, keys).tolist()
    return stable_held_out(labels, keys, groups, TEST_SHARE, seed)


def _warn_of_flaws(examples: list[Example], is_test: np.ndarray) -> None:
    train = [example for example, tested in zip(examples, is_test, strict=True) if not tested]
    test = [example for example, tested in zip(examples, is_test, strict=True) if tested]
    if untrained := sorted({e.label for e in test} - {e.label for e in train}):
        log.warning("These classes have test objects only: %s", some_of(untrained))

    first_with: dict[str, Example] = {}
    for example in train + test:
        first = first_with.setdefault(example.digest, example)
        if first.label != example.label:
            log.warning("%s and %s are the same object in two classes", first.name, example.name)

    trained = {example.digest for example in train}
    if leaked := [example for example in test if example.digest in trained]:
        log.warning(
            "Test objects that are also training objects: %d, such as %s (same as %s)",
            len(leaked),
            leaked[0].name,
            first_with[leaked[0].digest].name,
        )
