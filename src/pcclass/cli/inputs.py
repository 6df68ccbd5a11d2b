"""The files that `predict` and `embed` work on: named, in folders, listed, or on stdin."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from pcclass.cli.console import STDIN, message, shown_name
from pcclass.errors import UsageError
from pcclass.runtime import progress

if TYPE_CHECKING:
    from pcclass.inference.answers import Failure
    from pcclass.inference.batches import Source

Result = TypeVar("Result")
_QUIET_SECONDS = 2


class UpAxis(str, Enum):
    auto = "auto"
    x = "x"
    y = "y"
    z = "z"
    minus_x = "-x"
    minus_y = "-y"
    minus_z = "-z"


def _formats(incomplete: str) -> list[str]:
    from pcclass.io.formats import READERS

    return [name for name in READERS if name.startswith(incomplete)]


def _checked_columns(spec: str | None) -> str | None:
    if spec is not None:
        from pcclass.io.columns import parse_columns

        try:
            parse_columns(spec)
        except UsageError as error:
            raise typer.BadParameter(str(error).removeprefix("--columns ")) from None
    return spec


Paths = Annotated[
    list[str] | None,
    typer.Argument(metavar="PATH", help="3D files, folders (with -r), or - for stdin."),
]
Recursive = Annotated[
    bool, typer.Option("--recursive", "-r", help="Take the 3D files in folders, at any depth.")
]
FilesFrom = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="Also take the paths in FILE, one a line; - is stdin."),
]
Null = Annotated[
    bool, typer.Option("--null", "-0", help="Listed paths end with NUL, as from find -print0.")
]
Format = Annotated[
    str | None,
    typer.Option(
        metavar="EXT", autocompletion=_formats, help="The format, where the name does not tell."
    ),
]
Columns = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES",
        callback=_checked_columns,
        help="Name a table's columns in order, as in time,x,y,z; _ skips one.",
    ),
]
Up = Annotated[
    UpAxis, typer.Option(help="The inputs' up axis, for a model that needs upright objects.")
]


@dataclass
class Inputs:
    """What the user asked for. Making one checks the call; nothing is read until `results`."""

    paths: list[str]
    recursive: bool
    files_from: str | None
    null: bool
    format: str | None
    # The command's own output, which may lie in a folder that it reads.
    written: Path | None = None
    failed: bool = False
    _skipped: int = 0

    def __post_init__(self) -> None:
        from pcclass.io.formats import checked_format

        if self.format is not None:
            checked_format(self.format)
        if self.null and self.files_from is None:
            if self.paths:
                raise UsageError("-0 describes the list of --files-from, which was not given")
            self.files_from = STDIN
        if not self.paths and self.files_from is None:
            if self.format is None or sys.stdin.isatty():
                raise UsageError("give at least one file, a folder with -r, or --files-from")
            self.paths = [STDIN]
        if [*self.paths, self.files_from].count(STDIN) > 1:
            raise UsageError("stdin can be read only once")
        if self.files_from not in (None, STDIN) and not os.path.exists(self.files_from or ""):
            raise UsageError(f"{self.files_from}: there is no such list of files")

    @property
    def open_ended(self) -> bool:
        """Whether there may be more files than `paths`."""
        return self.files_from is not None or any(map(self._is_walked, self.paths))

    def results(
        self,
        process: Callable[[Iterable["Source"]], Iterable["Result | Failure"]],
        verb: str | None,
    ) -> Iterator["Result | Failure"]:
        """What `process` makes of each input, in order. Failures are also told on stderr.

        A long job shows its progress under `verb`, if there is one.
        """
        from pcclass.inference.answers import Failure

        began, task = time.monotonic(), None
        with ExitStack() as stack:
            results = (result for group in self._groups() for result in process(group))
            for count, result in enumerate(results, 1):
                if isinstance(result, Failure):
                    result, self.failed = self._explained(result), True
                    message(f"pcclass: {shown_name(result.path)}: {result.error}")
                yield result
                if task is not None:
                    task.advance()
                elif verb and count > 1 and time.monotonic() - began > _QUIET_SECONDS:
                    task = stack.enter_context(progress.task(verb, unit="objects"))
                    task.advance(count)
        if self._skipped:
            files = "1 file" if self._skipped == 1 else f"{self._skipped:,} files"
            message(f"Skipped {files} of other kinds in the folders")

    def _groups(self) -> Iterator[Iterable["Source"]]:
        """Runs of sources that are at hand, so that no answer waits for a slow list."""
        if self.paths:
            named = [sys.stdin.buffer if path == STDIN else path for path in self.paths]
            yield self._expanded(named)
        if self.files_from is not None:
            yield from map(self._expanded, _listed(self.files_from, self.null))

    def _expanded(self, sources: list[Any]) -> Iterable["Source"]:
        if not any(map(self._is_walked, sources)):
            return sources  # A list's length helps to choose the device.
        return (
            found for s in sources for found in (self._folder(s) if self._is_walked(s) else [s])
        )

    def _is_walked(self, source: object) -> bool:
        return self.recursive and isinstance(source, str) and os.path.isdir(source)

    def _folder(self, root: str) -> Iterator[str]:
        """The 3D files under `root` in name order. A folder given in their place fails in turn."""
        from pcclass.io.walking import walk

        found, written = False, self.written and os.path.abspath(self.written)
        with suppress(OSError):  # Reading `root` names the cause.
            for file in walk(root, follow_links=False):
                if not file.is_input:
                    self._skipped += 1
                elif written is None or os.path.abspath(file.path) != written:
                    found = True
                    yield file.path
        if not found:
            yield root

    def _explained(self, failure: "Failure") -> "Failure":
        if failure.path and os.path.isdir(failure.path) and os.access(failure.path, os.R_OK):
            cause = "the folder holds no 3D files" if self.recursive else "this is a folder; use -r"
            return replace(failure, error=cause)
        return failure


def _listed(list_path: str, null: bool) -> Iterator[list[str]]:
    """The paths of a list, as many at a time as have arrived."""
    separator, waiting = b"\0" if null else b"\n", b""
    stdin: Any = sys.stdin.buffer
    with nullcontext(stdin) if list_path == STDIN else open(list_path, "rb") as file:
        while chunk := file.read1(1 << 16) or (waiting and separator):
            if not null and b"\0" in chunk:
                raise UsageError("the list holds NUL bytes: use -0, or save it as UTF-8")
            *names, waiting = (waiting + chunk).split(separator)
            if not null:
                names = [name.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\r") for name in names]
            if paths := [os.fsdecode(name) for name in names if name]:
                yield paths
