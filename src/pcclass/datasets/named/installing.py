"""Putting a named dataset in place, whole or not at all.

Files gather in a hidden folder, are checked there, and take the dataset's name in one rename.
"""

import json
import logging
import os
import shutil
from collections import deque
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from pcclass.datasets.named.catalogue import DATASETS, NamedDataset, Package, named
from pcclass.datasets.named.fetching import Unavailable, fetch
from pcclass.datasets.named.layouts import ModelNetMeshes
from pcclass.datasets.named.unpacking import copy_members, open_members
from pcclass.errors import DatasetError
from pcclass.io.walking import walk
from pcclass.runtime.files import StrPath, atomic_path, data_dir, locked, readable_size

log = logging.getLogger(__name__)

RECEIPT = "installed.json"


def download(name: str, *, source: StrPath | None = None, accept_terms: bool = False) -> Path:
    """Make the named dataset available, and return its folder.

    `source` is a copy to adopt instead of downloading: an archive or a folder. It is only read.
    """
    dataset = named(name)
    folder = _folder(dataset)
    if source is None and _is_whole(folder):
        return folder
    with locked(data_dir() / "download.lock", "downloading a dataset"):
        _recover(folder)
        if source is not None:
            _install(dataset, _given_files(Path(os.path.abspath(os.path.expanduser(source)))))
            log.info("Terms: %s", dataset.terms)
        elif not _is_whole(folder):
            _require_ours(dataset)
            if dataset.must_accept_terms and not accept_terms:
                command = f"pcclass download {dataset.name} --accept-terms"
                raise DatasetError(f"{dataset.terms} first; then run: {command}")
            _download(dataset)
    return folder


def _given_files(source: Path) -> list[Path]:
    if not source.exists():
        raise DatasetError(f"{source}: no such file or folder")
    return [source.parent if source.suffix == ".h5" else source]  # The split's other half is there.


def _download(dataset: NamedDataset) -> None:
    downloads = data_dir() / "downloads"
    log.info("Terms: %s", dataset.terms)
    log.info("Fetching %s (%s)", dataset.name, _size_of(dataset.packages))
    try:
        files = [fetch(package, downloads) for package in dataset.packages]
    except Unavailable as failure:
        raise DatasetError(
            f"could not download {dataset.name} ({failure}). {_other_ways(dataset)}"
        ) from None
    _install(dataset, files)
    for other in DATASETS.values():  # Nobody wants to fetch 13 GB again for another variant.
        if dataset.packages in (other.packages, (other.also_in,)) and not _folder(other).exists():
            _install(other, files)
    for package in dataset.packages:
        for leftover in downloads.glob(f"{package.name}*"):
            leftover.unlink()


def _other_ways(dataset: NamedDataset) -> str:
    packages = dataset.packages
    urls = " and ".join(" or ".join(copy.url for copy in package.copies) for package in packages)
    given = "THEIR_FOLDER" if packages[1:] else packages[0].name
    advice = (
        f"Try again later, or fetch {urls} ({_size_of(packages)}) yourself and run: "
        f"pcclass download {dataset.name} --from {given}"
    )
    if larger := next((d for d in DATASETS.values() if d.packages == (dataset.also_in,)), None):
        advice += (
            f". A {_size_of(larger.packages)} archive holds it too: "
            f"pcclass download {larger.name} --accept-terms"
        )
    return advice


def _size_of(packages: Sequence[Package]) -> str:
    return readable_size(sum(package.copies[0].size for package in packages))


def _install(dataset: NamedDataset, sources: Sequence[Path]) -> None:
    folder = _folder(dataset)
    staging = _beside(folder, "partial")
    _require_ours(dataset)
    _recover(folder)
    staging.mkdir()
    try:
        with open_members(sources) as members:
            chosen = _choose(dataset, list(members), sources[0])
            copy_members({kept: members[name] for kept, name in chosen.items()}, staging)
        try:
            _check(dataset, staging)
        except DatasetError as error:
            cause = str(error).replace(f"{staging}{os.sep}", "")
            raise DatasetError(f"{sources[0]}: {cause}") from error
        with atomic_path(staging / RECEIPT) as receipt:
            receipt.write_text(
                json.dumps({kept: (staging / kept).stat().st_size for kept in chosen})
            )
        if folder.exists():
            folder.rename(_beside(folder, "previous"))
        staging.rename(folder)
    finally:
        _recover(folder)


def _choose(
    dataset: NamedDataset, names: list[PurePosixPath], source: Path
) -> dict[str, PurePosixPath]:
    chosen: dict[str, PurePosixPath] = {}
    for name, kept in dataset.layout.needed(names).items():
        if chosen.setdefault(kept, name) != name:
            raise DatasetError(f"{source} has both {chosen[kept]} and {name}; give one copy")
    if not chosen:
        raise DatasetError(f"{source} is not {dataset.name}, which has {dataset.layout.content}")
    return chosen


def _check(dataset: NamedDataset, folder: Path) -> None:
    listing = dataset.listing(folder)
    for other in DATASETS.values():
        if listing.classes == other.classes != dataset.classes:
            raise DatasetError(f"its classes are those of {other.name}, not {dataset.name}")
    # Meshes take minutes, and are judged one by one later.
    if not isinstance(dataset.layout, ModelNetMeshes):
        for file in listing.files:
            deque(listing.read(file.path, 1), maxlen=0)


def _folder(dataset: NamedDataset) -> Path:
    return (data_dir() / dataset.name).resolve()


def _beside(folder: Path, state: str) -> Path:
    return folder.with_name(f".{folder.name}.{state}")


def _recover(folder: Path) -> None:
    """Clear up after an installation, wherever it stopped. Call it only under the lock."""
    previous = _beside(folder, "previous")
    if not folder.exists() and _is_whole(previous):
        previous.rename(folder)
    for leftover in (previous, _beside(folder, "partial")):
        if leftover.exists():
            shutil.rmtree(leftover)


def _receipt(folder: Path) -> dict[str, int]:
    try:
        return dict(json.loads((folder / RECEIPT).read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError, TypeError):
        return {}


def _is_whole(folder: Path) -> bool:
    sizes = _receipt(folder)
    try:
        return bool(sizes) and all(os.path.getsize(folder / n) == size for n, size in sizes.items())
    except FileNotFoundError:
        return False


def _require_ours(dataset: NamedDataset) -> None:
    """Refuse to replace a folder in which somebody has put files of their own."""
    folder = _folder(dataset)
    ours = {RECEIPT, *_receipt(folder)}
    for file in walk(str(folder)) if folder.exists() else ():
        if (name := "/".join((*file.folders, file.name))) not in ours:
            raise DatasetError(
                f"{folder} holds {name}, which pcclass did not put there; move that folder "
                f"elsewhere, then adopt it with: pcclass download {dataset.name} --from PATH"
            )
