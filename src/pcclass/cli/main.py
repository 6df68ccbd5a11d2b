"""The `pcclass` command: its subcommands, and how faults become exit statuses."""

import errno
import functools
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Annotated, Any

import typer

import pcclass
from pcclass.cli.bars import ProgressDisplay
from pcclass.cli.commands.bench import bench
from pcclass.cli.commands.build_bank import build_bank
from pcclass.cli.commands.download import download
from pcclass.cli.commands.embed import embed
from pcclass.cli.commands.eval import evaluate
from pcclass.cli.commands.export import export
from pcclass.cli.commands.models import models
from pcclass.cli.commands.predict import predict
from pcclass.cli.commands.train import train
from pcclass.cli.console import message
from pcclass.errors import PcclassError, UsageError
from pcclass.runtime import progress

_SIGNALLED = 128  # The exit status after a signal is this plus its number.
_INTERRUPTED = _SIGNALLED + signal.SIGINT
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(
    name="pcclass",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        message(prefix + record.getMessage())


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pcclass {pcclass.__version__}")
        raise typer.Exit


@app.callback()
def _pcclass(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Say what object a 3D file holds.

    Try: pcclass predict chair.obj
    """


def _reporting(command: Callable[..., None]) -> Callable[..., None]:
    """Run `command` with messages and progress on stderr, and a user's fault as one line."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        logger, handler = logging.getLogger("pcclass"), _Messages()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        try:
            with closing(ProgressDisplay()) as display, progress.shown_by(display):
                command(**options)
            sys.stdout.flush()
        except BrokenPipeError:
            _give_up_stdout()
        except KeyboardInterrupt:
            raise typer.Exit(_INTERRUPTED) from None
        except (PcclassError, OSError, MemoryError) as error:
            message(f"pcclass: {_cause(error)}")
            if _is_full_stdout(error):
                _give_up_stdout()
            raise typer.Exit(2 if isinstance(error, UsageError) else 1) from None
        except RuntimeError as error:
            if not isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ())):
                raise
            message("pcclass: the GPU is out of memory; free some, or use --device cpu")
            raise typer.Exit(1) from None
        finally:
            logger.removeHandler(handler)

    return run


def _give_up_stdout() -> None:
    """Python flushes stdout once more at exit, and would complain there."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _is_full_stdout(error: Exception) -> bool:
    """Every file that pcclass writes names itself in its errors, which leaves only stdout."""
    return isinstance(error, OSError) and error.errno in _FULL and not error.filename


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        place = "standard output" if _is_full_stdout(error) else error.filename
        return f"{place}: {error.strerror}" if place else error.strerror
    return "there is not enough memory" if isinstance(error, MemoryError) else str(error)


_COMMANDS: dict[str, Callable[..., None]] = {
    "predict": predict,
    "embed": embed,
    "eval": evaluate,
    "build-bank": build_bank,
    "train": train,
    "download": download,
    "export": export,
    "models": models,
    "bench": bench,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_reporting(_command))


def main() -> None:
    """The console script."""
    for name in "stdin", "stdout", "stderr":
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # PyTorch's idle threads spin for milliseconds, which is ruinous when other work shares the
    # cores. The baseline of `bench` must be PyTorch as it comes.
    if sys.argv[1:2] != ["bench"]:
        os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    for name in "SIGTERM", "SIGHUP":  # Unwinding leaves no temporary files.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(_SIGNALLED + received))
    try:
        app(prog_name="pcclass")
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code > _SIGNALLED:
            # A normal exit would wait for threads that are still reading large files.
            os._exit(stop.code)
        raise
