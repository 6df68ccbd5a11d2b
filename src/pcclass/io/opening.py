"""Opening a path or a stream as a seekable, decompressed file of known size, or as a ZIP."""

import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from pcclass.errors import ReadError
from pcclass.runtime import limits, progress
from pcclass.runtime.files import StrPath

GZIP_MAGIC = b"\x1f\x8b\x08"
_PROGRESS_BYTES = 32 << 20
_TRAILER_BYTES = 16
_ENCRYPTED = 1
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)


@dataclass(frozen=True)
class OpenFile:
    """An open file. `folder` is where files that it refers to lie; a stream has none."""

    file: IO[bytes]
    size: int
    folder: Path | None
    columns: str | None = None  # The user's names for a table's columns.
    attributes: bool = False  # Whether colours and other fields are wanted.
    every_point: bool = False  # Whether points that the file classes as noise are wanted.
    name: str = ""  # Its name in `folder`.

    @property
    def remaining(self) -> int:
        """The number of bytes not yet read."""
        return self.size - self.file.tell()

    def peek(self, count: int) -> bytes:
        """The next `count` bytes, which stay unread."""
        start = self.file.tell()
        ahead = self.file.read(count)
        self.file.seek(start)
        return ahead

    def records(self, layout: np.dtype, count: int, what: str) -> Iterator[np.ndarray]:
        """The next `count` binary records, in blocks."""
        limits.check_promise(count * layout.itemsize, self.remaining, f"{count:,} {what}")
        step = max(1, limits.BLOCK_BYTES // layout.itemsize)
        for start in range(0, count, step):
            rows = min(step, count - start)
            yield np.frombuffer(self.file.read(rows * layout.itemsize), layout, rows)

    def require_end(self) -> None:
        """Refuse data beyond the last record: the header does not describe what was written."""
        if len(self.peek(limits.BLOCK_BYTES).strip(b"\0\r\n ")) > _TRAILER_BYTES:
            raise ReadError(limits.MORE_THAN_COUNTED)


class _WatchedFile(io.FileIO):
    task: progress.Task

    def readinto(self, buffer: Any) -> int | None:
        count = super().readinto(buffer)
        self.task.advance(count or 0)
        return count


@contextmanager
def open_file(origin: StrPath | IO[bytes]) -> Iterator[OpenFile]:
    """Open `origin`. Pipes and gzip are copied to a temporary file, as readers need to seek."""
    with ExitStack() as stack:
        file: IO[bytes]
        if isinstance(origin, str | os.PathLike):
            file, folder, name = _open(Path(origin), stack), Path(origin).parent, Path(origin).name
        else:
            file, folder, name = origin, None, ""
        if folder is None or not file.seekable():
            file = _copy(file.read, stack.enter_context(TemporaryFile()))
        source = _measured(file, folder)
        if source.peek(len(GZIP_MAGIC)) == GZIP_MAGIC:
            source = _measured(_gunzip(file, stack.enter_context(TemporaryFile())), folder)
        yield replace(source, name=name)


def _open(path: Path, stack: ExitStack) -> IO[bytes]:
    size = path.stat().st_size
    if size < _PROGRESS_BYTES:
        return stack.enter_context(path.open("rb"))
    raw = stack.enter_context(_WatchedFile(path))
    raw.task = stack.enter_context(progress.task(f"Reading {path.name}", size, "bytes"))
    return stack.enter_context(io.BufferedReader(raw))


def _measured(file: IO[bytes], folder: Path | None) -> OpenFile:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if size == 0:
        raise ReadError("the file is empty")
    limits.check(size, limits.FILE_BYTES, "bytes in a file")
    return OpenFile(file, size, folder)


def _copy(read: Callable[[int], bytes], target: IO[bytes]) -> IO[bytes]:
    while block := read(limits.BLOCK_BYTES):
        target.write(block)
        limits.check(target.tell(), limits.FILE_BYTES, "bytes in a file")
    return target


def _gunzip(packed: IO[bytes], target: IO[bytes]) -> IO[bytes]:
    with gzip.GzipFile(fileobj=packed) as unpacked:

        def read(count: int) -> bytes:
            limits.check_expansion(unpacked.tell(), packed.tell())
            return unpacked.read(count)

        try:
            return _copy(read, target)
        except EOFError:
            raise ReadError("the file is cut short: its gzip stream ends early") from None
        except (gzip.BadGzipFile, zlib.error):
            raise ReadError("the gzip stream is damaged, or other data follow it") from None


def open_archive(source: OpenFile) -> zipfile.ZipFile:
    """Open the archive, unless it would decompress to too much."""
    try:
        archive = zipfile.ZipFile(source.file)
    except zipfile.BadZipFile:
        raise ReadError("the file is cut short or of another format: it is no whole ZIP") from None
    if any(member.flag_bits & _ENCRYPTED for member in archive.infolist()):
        raise ReadError("the file is encrypted; save it without a password")
    if any(member.compress_type not in _ZIP_METHODS for member in archive.infolist()):
        raise ReadError("the file's ZIP compression is not supported; pack it again with deflate")
    # zipfile never gives more than a member's stated size, so the statement can be trusted.
    limits.check_expansion(sum(member.file_size for member in archive.infolist()), source.size)
    return archive
