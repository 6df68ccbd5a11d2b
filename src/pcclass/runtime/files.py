"""Where pcclass keeps its files. PCCLASS_HOME overrides the platform's locations."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from pcclass.errors import DatasetError, UsageError

StrPath = str | os.PathLike[str]


def data_dir() -> Path:
    """The folder for what is costly to get again: downloaded datasets."""
    home = os.environ.get("PCCLASS_HOME")
    return Path(home).expanduser() / "data" if home else platformdirs.user_data_path("pcclass")


def cache_dir() -> Path:
    """The folder for what can be rebuilt: banks, sampled clouds and compiled kernels."""
    home = os.environ.get("PCCLASS_HOME")
    return Path(home).expanduser() / "cache" if home else platformdirs.user_cache_path("pcclass")


@contextmanager
def atomic_path(target: StrPath) -> Iterator[Path]:
    """Yield a temporary path to write; it replaces `target` only if the block succeeds."""
    target = Path(target)
    if target.is_char_device() or target.is_fifo():
        yield target  # Renaming over /dev/stdout or /dev/null would destroy it.
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.partial")
    try:
        temporary.touch()
    except OSError as error:
        error.filename = str(target)  # The name that the user knows.
        raise
    try:
        # Some writers make their file private; it gets the old file's mode, or a new file's.
        mode = (target if target.exists() else temporary).stat().st_mode
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # Not every file system has modes.
            temporary.chmod(mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


log = logging.getLogger(__name__)

BLOCK_BYTES = 1 << 20


@contextmanager
def locked(path: Path, activity: str) -> Iterator[None]:
    """Hold the lock at `path`. The system frees it if the process is killed."""
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=0.5)
    except filelock.Timeout:
        log.info("Waiting for another process that is %s", activity)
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


def check_replaceable(path: Path, start: bytes, kind: str) -> None:
    """Refuse to replace a file unless it begins with `start`, as every `kind` of ours does.

    `--plot chair.ply` and `--csv labels.csv` are easy slips that would destroy an input.
    """
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(start)) not in (start, b""):
                raise UsageError(f"{path} exists and is not {kind}: choose another name")
