"""NumPy's NPZ."""

import shutil
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

import numpy as np

from pcclass.errors import ReadError
from pcclass.io.containers import named_shapes
from pcclass.io.formats.npy import PICKLED, NpyArray
from pcclass.io.opening import OpenFile, open_archive
from pcclass.io.shapes import Shape


class _Unpacker:
    """Keeps the member last asked for in a temporary file, where it can be read in any order."""

    def __init__(self, archive: ZipFile, scratch: IO[bytes]) -> None:
        self.archive, self.scratch = archive, scratch
        self.last: tuple[ZipInfo, NpyArray] | None = None

    def array(self, member: ZipInfo) -> NpyArray:
        if self.last is None or self.last[0] is not member:
            self.scratch.seek(0)
            with self.archive.open(member) as packed:
                shutil.copyfileobj(packed, self.scratch)
            self.scratch.seek(0)
            self.scratch.flush()
            self.last = member, NpyArray(self.scratch, member.file_size)
        return self.last[1]


class _Member:
    def __init__(self, unpacker: _Unpacker, member: ZipInfo) -> None:
        with unpacker.archive.open(member) as packed:
            header = NpyArray(packed, member.file_size)
        self.shape, self.dtype = header.shape, header.dtype
        self.unpacker, self.member = unpacker, member

    def __getitem__(self, key: Any) -> np.ndarray:
        return self.unpacker.array(self.member)[key]


def read(source: OpenFile) -> Iterator[Shape]:
    """The geometry among the archive's arrays."""
    with open_archive(source) as archive, TemporaryFile() as scratch:
        unpacker = _Unpacker(archive, scratch)
        arrays = {
            member.filename.removesuffix(".npy"): _Member(unpacker, member)
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        plain = {name: array for name, array in arrays.items() if not array.dtype.hasobject}
        if len(plain) < len(arrays) and all(len(array.shape) < 2 for array in plain.values()):
            raise ReadError(PICKLED)
        yield from named_shapes(plain)
