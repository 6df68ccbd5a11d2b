"""Copying chosen files out of an archive or a folder, which is only ever read."""

import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple, cast

from pcclass.errors import DatasetError
from pcclass.io.walking import is_hidden, walk
from pcclass.runtime import progress
from pcclass.runtime.files import BLOCK_BYTES, errors_naming, require_space


class Member(NamedTuple):
    """A regular file in an archive or a folder."""

    size: int
    open: Callable[[], IO[bytes]]


Members = dict[PurePosixPath, Member]


@contextmanager
def open_members(sources: Sequence[Path]) -> Iterator[Members]:
    """The files of zip or tar archives, folders and loose HDF5 files, by their paths there."""
    try:
        with ExitStack() as archives:
            yield {
                PurePosixPath(name): member
                for source in sources
                for name, member in _members(source, archives)
                if _is_plain(name, source)
            }
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise DatasetError(f"{sources[0]} is damaged or cut short: {error}") from error
    except NotImplementedError as error:
        raise DatasetError(f"{sources[0]}: {error}; unpack it and give the folder") from error


def copy_members(members: Mapping[str, Member], folder: Path) -> None:
    """Write each member to its relative path under `folder`, through to the disk."""
    total = sum(member.size for member in members.values())
    require_space(folder, total, "unpacking")
    with progress.task("Unpacking", total, "bytes") as task:
        for name, member in members.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (
                errors_naming(folder / name),
                member.open() as source,
                (folder / name).open("wb") as target,
            ):
                while block := source.read(BLOCK_BYTES):
                    target.write(block)
                    task.advance(len(block))
                target.flush()
                os.fsync(target.fileno())


def _members(source: Path, archives: ExitStack) -> Iterator[tuple[str, Member]]:
    if source.is_dir():
        for file in walk(str(source)):
            if not file.fault:
                yield "/".join((source.name, *file.folders, file.name)), _on_disk(file.path)
    elif source.suffix == ".h5":
        yield f"{source.parent.name}/{source.name}", _on_disk(str(source))
    elif zipfile.is_zipfile(source):
        archive = archives.enter_context(zipfile.ZipFile(source))
        for entry in archive.infolist():
            if entry.flag_bits & 1:
                raise DatasetError(f"{source} has a password; unpack it and give the folder")
            if not entry.is_dir():
                name = entry.filename.replace("\\", "/")
                yield name, Member(entry.file_size, partial(archive.open, entry))
    elif tarfile.is_tarfile(source):
        tape = archives.enter_context(tarfile.open(source))  # noqa: SIM115
        extract = cast(Callable[[tarfile.TarInfo], IO[bytes]], tape.extractfile)
        for item in tape:
            if item.isfile():
                yield item.name.replace("\\", "/"), Member(item.size, partial(extract, item))
    else:
        raise DatasetError(f"{source} is not a whole zip or tar archive; was its download cut off?")


def _on_disk(path: str) -> Member:
    return Member(os.path.getsize(path), lambda: open(path, "rb"))


def _is_plain(name: str, source: Path) -> bool:
    """False for an archiver's leavings. An entry that points outside refuses the archive."""
    if source.is_dir() or source.suffix == ".h5":
        return True
    path = PurePosixPath(name)
    if path.is_absolute() or any(part == ".." or ":" in part for part in path.parts):
        raise DatasetError(f"{source} has an entry that points outside the archive: {name!r}")
    return not any(map(is_hidden, path.parts))
