"""Where pcclass keeps its files, and writing files so that nothing is lost."""

import logging
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from pcclass.errors import DatasetError, UsageError

logger = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]

BLOCK_BYTES = 1 << 20
_MARK_BYTES = 1 << 16
# A write in progress is a hidden folder, since some libraries add temporary files of their own.
_STAGING = re.compile(r"\..*\.[0-9a-f]{8}\.partial", re.DOTALL)
_STAGING_LOCK = "pcclass.lock"
_SECONDS_TO_TAKE_A_LOCK = 60


def data_dir() -> Path:
    """The folder for what is costly to get again. PCCLASS_HOME overrides the platform's."""
    home = os.environ.get("PCCLASS_HOME")
    return Path(home).expanduser() / "data" if home else platformdirs.user_data_path("pcclass")


def cache_dir() -> Path:
    """The folder for what can be rebuilt: banks, sampled clouds and compiled kernels."""
    home = os.environ.get("PCCLASS_HOME")
    return Path(home).expanduser() / "cache" if home else platformdirs.user_cache_path("pcclass")


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that pcclass writes where users say. It replaces only its own kind.

    `--plot chair.png` and `--csv labels.csv` are easy slips that would destroy an input.
    """

    noun: str  # As in "a plot".
    is_ours: Callable[[Path], bool]

    def check(self, path: StrPath) -> None:
        """Refuse a path that holds anything else. Call it before long work."""
        path = Path(path)
        with suppress(FileNotFoundError):
            path.stat()  # Names the fault of a path through a file, or of links in a circle.
        if path.is_dir():
            raise UsageError(f"{path} is a folder: give a file's name")
        if path.is_file() and path.stat().st_size and not self.is_ours(path):
            raise UsageError(
                f"{path} exists and is not {self.noun} that pcclass wrote:"
                " choose another name, or delete it"
            )

    @contextmanager
    def writing(self, path: StrPath) -> Iterator[Path]:
        """`atomic_path`, for a file of this kind."""
        self.check(path)
        with atomic_path(path) as temporary:
            yield temporary


def marked_with(pattern: bytes) -> Callable[[Path], bool]:
    """A test of whether a regular expression is found in a file's first or last 64 kB."""

    def is_marked(path: Path) -> bool:
        with path.open("rb") as file:
            ends = file.read(_MARK_BYTES)
            file.seek(max(len(ends), path.stat().st_size - _MARK_BYTES))
            return bool(re.search(pattern, ends + file.read(), re.DOTALL))

    return is_marked


@contextmanager
def atomic_path(target: StrPath) -> Iterator[Path]:
    """Yield a temporary path with `target`'s suffix; it replaces `target` if the block succeeds.

    What a killed process leaves behind is removed by the next write to the same folder, so do the
    long work before the block. For a path that a user chose, use `OutputKind.writing`.
    """
    named = Path(target)
    if named.is_char_device() or named.is_fifo():
        with errors_naming(named):
            yield named  # Renaming over /dev/stdout or /dev/null would destroy it.
        return
    target = named.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(target.parent)
    staging = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.partial")
    with errors_naming(named, staging), _held_folder(staging):
        temporary = staging / f"new{target.suffix}"
        temporary.touch()
        # Some writers make their file private; it gets the old file's mode, or a new file's.
        mode = (target if target.exists() else temporary).stat().st_mode
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # Not every file system has modes.
            temporary.chmod(mode)
        temporary.replace(target)


@contextmanager
def errors_naming(path: StrPath, stand_in: Path | None = None) -> Iterator[None]:
    """Put `path` in an OSError that names no file, as a full disk's does, or names `stand_in`."""
    try:
        yield
    except OSError as error:
        if error.filename is None or (stand_in and str(error.filename).startswith(str(stand_in))):
            raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
        raise


@contextmanager
def _held_folder(folder: Path) -> Iterator[None]:
    """A new folder, removed after the block. Its lock shows that its writer is alive."""
    import filelock

    folder.mkdir()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        with suppress(OSError, NotImplementedError):  # Not every file system has locks.
            stack.enter_context(filelock.FileLock(folder / _STAGING_LOCK))
        yield


def _remove_abandoned(folder: Path) -> None:
    import filelock

    for staging in folder.glob(".*.partial"):
        if not _STAGING.fullmatch(staging.name):
            continue
        with suppress(OSError, NotImplementedError):  # It is in use, gone, or another user's.
            is_started = set(os.listdir(staging)) - {_STAGING_LOCK}
            if is_started or time.time() - staging.stat().st_mtime > _SECONDS_TO_TAKE_A_LOCK:
                with filelock.FileLock(staging / _STAGING_LOCK, timeout=0):
                    pass
                shutil.rmtree(staging)


@contextmanager
def locked(path: Path, activity: str) -> Iterator[None]:
    """Hold the lock at `path`. The system frees it if the process is killed."""
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=0.5)
    except filelock.Timeout:
        logger.info("Waiting for another process that is %s", activity)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def require_space(folder: Path, size: int, activity: str) -> None:
    """Refuse at once what would fill the disk that holds `folder`."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise DatasetError(
            f"{activity} needs {readable_size(size)}, but {folder} has {readable_size(free)} free; "
            "make room, or set PCCLASS_HOME to a folder on another disk"
        )


def readable_size(size: int) -> str:
    """A byte count as "435 MB" or "13.1 GB"."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
