"""Sampled clouds on disk, so that only new and changed files are read again.

A cache is a folder with an index and one file of float32 rows. The index knows each source file
by its stamp and each cloud by a digest of its points. The rows' file is named after its content
and written before the index, so an interrupted update leaves the previous cache whole.
"""

import hashlib
import json
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from pcclass import __version__
from pcclass.datasets.layouts import Reader
from pcclass.errors import DatasetError, PcclassError, ReadError
from pcclass.io.walking import gltf_buffers
from pcclass.runtime import progress
from pcclass.runtime.files import atomic_path, cache_dir, errors_naming, locked
from pcclass.runtime.threads import map_in_order

# Some file systems keep times to 2 s, so a file this fresh could change again under one stamp.
SETTLING_NS = 2_000_000_000


class Sampled(NamedTuple):
    """One file's clouds: a digest for each, or None where it is unusable.

    `faults` are [row, cause]; a row of None means the file as a whole.
    """

    stamps: dict[str, list[int] | None]
    digests: list[str | None]
    faults: list[list[Any]]


@contextmanager
def open_cache(source: Path, reader: Reader, reading: str, points: int) -> Iterator["CloudCache"]:
    """The cache of the data at `source` as `reader` reads it, held against other processes."""
    key = json.dumps([str(source), reading, points])
    folder = cache_dir() / "clouds" / _digest(key.encode())
    with locked(folder / "lock", f"reading {source}"), errors_naming(folder), ExitStack() as files:
        yield CloudCache(folder, reader, points, files)


class CloudCache:
    """Call `sample` to bring it up to date, then `arrange` to save it and get the points."""

    def __init__(self, folder: Path, reader: Reader, points: int, files: ExitStack) -> None:
        self._folder, self._reader, self._points, self._files = folder, reader, points, files
        self._row_bytes = points * 12
        self._spool = files.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        self._spooling = threading.Lock()
        self._places: dict[str, tuple[IO[bytes], int]] = {}
        self._saved: dict[str, Sampled] = {}
        self._current: dict[str, Sampled] = {}
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # Damaged: start anew.
            self._restore()

    def sample(self, paths: Sequence[str]) -> dict[str, Sampled]:
        """Each file's clouds, read now only if the file is new or has changed."""
        self._current = {path: self._saved[path] for path in paths if self._is_fresh(path)}
        if stale := [path for path in dict.fromkeys(paths) if path not in self._current]:
            with progress.task("Reading files", len(stale), "files") as task:
                for path, sampled in zip(stale, map_in_order(self._read, stale), strict=True):
                    self._current[path] = sampled
                    task.advance()
        return self._current

    def clouds(self, digests: Sequence[str]) -> list[np.ndarray]:
        """Those clouds, each (P, 3) and mapped from disk, for a look before `arrange`."""
        self._spool.flush()
        places = [self._places[digest] for digest in digests]
        files = {file: np.asarray(np.memmap(file, np.float32, "r")) for file in dict(places)}
        rows = {file: values.reshape(-1, self._points, 3) for file, values in files.items()}
        return [rows[file][offset // self._row_bytes] for file, offset in places]

    def arrange(self, digests: Sequence[str]) -> np.ndarray:
        """Those clouds as (n, P, 3) float32, mapped from disk. Writing to it changes no file."""
        rows = self._rows_path(digests)
        is_new = not self._is_whole(rows, len(digests))
        if is_new:
            with atomic_path(rows) as temporary, temporary.open("wb") as target:
                for digest in digests:
                    source, offset = self._places[digest]
                    source.seek(offset)
                    target.write(source.read(self._row_bytes))
        if is_new or self._current != self._saved:
            with atomic_path(self._folder / "index.json") as temporary:
                index = {"version": __version__, "rows": digests, "files": self._current}
                temporary.write_text(json.dumps(index))
        self._files.close()
        for other in self._folder.iterdir():
            if other.name not in (rows.name, "index.json", "lock"):
                # Windows keeps a file that is still mapped, and a write in progress is a folder.
                with suppress(PermissionError, IsADirectoryError):
                    other.unlink()
        shape = (len(digests), self._points, 3)
        return np.asarray(np.memmap(rows, np.float32, "c", shape=shape))

    def _restore(self) -> None:
        index = json.loads((self._folder / "index.json").read_bytes())
        digests = index["rows"]
        path = self._rows_path(digests)
        if index["version"] == __version__ and self._is_whole(path, len(digests)):
            rows = self._files.enter_context(path.open("rb"))
            self._saved = {path: Sampled(*entry) for path, entry in index["files"].items()}
            self._places = {d: (rows, row * self._row_bytes) for row, d in enumerate(digests)}

    def _rows_path(self, digests: Sequence[str]) -> Path:
        return self._folder / f"{_digest(''.join(digests).encode())}.f32"

    def _is_whole(self, rows: Path, count: int) -> bool:
        return rows.exists() and rows.stat().st_size == count * self._row_bytes

    def _is_fresh(self, path: str) -> bool:
        saved = self._saved.get(path)
        return (
            saved is not None
            and all(stamp and stamp == _stamp(file) for file, stamp in saved.stamps.items())
            and all(digest is None or digest in self._places for digest in saved.digests)
        )

    def _read(self, path: str) -> Sampled:
        sampled = Sampled({file: _stamp(file) for file in (path, *gltf_buffers(path))}, [], [])
        try:
            for row, cloud in enumerate(self._reader(path, self._points)):
                if isinstance(cloud, ReadError):
                    sampled.faults.append([row, str(cloud)])
                sampled.digests.append(self._keep(cloud) if isinstance(cloud, np.ndarray) else None)
        except DatasetError:
            raise
        except PcclassError as error:
            sampled.faults.append([None, str(error)])
            sampled.stamps[path] = None  # The cause may pass, as a missing extra does.
        return sampled

    def _keep(self, cloud: np.ndarray) -> str:
        row = _as_row(cloud, self._points)
        digest = _digest(row)
        with self._spooling:
            if digest not in self._places:
                self._places[digest] = (self._spool, self._spool.tell())
                self._spool.write(row)
        return digest


def _as_row(cloud: np.ndarray, points: int) -> bytes:
    # Centred before rounding: float32 cannot hold map coordinates to the centimetre.
    axes = np.array(cloud.T, np.float64, order="C")
    axes -= axes.mean(axis=1, keepdims=True)
    return np.resize(axes.T.astype(np.float32, order="C"), (points, 3)).tobytes()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def _stamp(path: str) -> list[int] | None:
    """What changes when the file does, even if its time is put back; None if that is unsure."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if abs(time.time_ns() - status.st_mtime_ns) < SETTLING_NS:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
