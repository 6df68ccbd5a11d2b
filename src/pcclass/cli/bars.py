"""Showing the library's progress on stderr: bars on a terminal, an occasional line in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from pcclass.cli.console import message
from pcclass.runtime.progress import Task
from pcclass.runtime.text import printable

_FIRST_LINE_SECONDS = 2
_LINE_SECONDS = 15


def _amount(done: float, total: float | None, unit: str) -> str:
    scale, unit = (1e6, "MB") if unit == "bytes" else (1, unit)
    of_total = "" if total is None else f"/{total / scale:,.0f}"
    return f"{done / scale:,.0f}{of_total} {unit}".strip()


class _Counter(Task):
    def __init__(self, description: str, total: float | None, unit: str) -> None:
        self.description, self.total, self.unit = description, total, unit
        self.done = 0.0

    def advance(self, amount: float = 1) -> None:
        self.done += amount
        self.show()

    def describe(self, description: str) -> None:
        self.description = description
        self.show()

    def show(self) -> None:
        raise NotImplementedError


class _Lines(_Counter):
    def __init__(self, description: str, total: float | None, unit: str) -> None:
        super().__init__(description, total, unit)
        self.began = time.monotonic()
        self.due = self.began + _FIRST_LINE_SECONDS

    def show(self) -> None:
        now = time.monotonic()
        if now < self.due:
            return
        self.due = now + _LINE_SECONDS
        line = f"{self.description}: {_amount(self.done, self.total, self.unit)}"
        if self.total and 0 < self.done < self.total:
            line += f", {(now - self.began) * (self.total / self.done - 1):.0f} s left"
        message(line)


class _Bar(_Counter):
    def __init__(self, bars: Any, description: str, total: float | None, unit: str) -> None:
        super().__init__(description, total, unit)
        self.bars = bars
        self.row = bars.add_task(printable(description), total=total, amount="")

    def show(self) -> None:
        amount = _amount(self.done, self.total, self.unit)
        description = printable(self.description)
        self.bars.update(self.row, completed=self.done, description=description, amount=amount)


class ProgressDisplay:
    """A `pcclass.progress.Display`. Tasks that run inside one another share a block of bars."""

    def __init__(self) -> None:
        self._bars: Any = None
        self._lock = threading.Lock()  # Files are read on several threads.
        self._closed = False

    def close(self) -> None:
        """Give the terminal its cursor back, even if other threads are still at their tasks."""
        with self._lock:
            self._closed = True
            if self._bars is not None:
                self._bars.stop()

    def __call__(
        self, description: str, total: float | None, unit: str
    ) -> AbstractContextManager[Task]:
        return self._task(description, total, unit)

    @contextmanager
    def _task(self, description: str, total: float | None, unit: str) -> Iterator[Task]:
        with self._lock:
            bar = None
            if sys.stderr.isatty() and not self._closed:
                self._bars = self._bars or _start_bars()
                bar = _Bar(self._bars, description, total, unit)
        if bar is None:
            yield _Lines(description, total, unit)
            return
        try:
            yield bar
        finally:
            with self._lock:
                self._bars.remove_task(bar.row)
                if not self._bars.tasks:
                    self._bars.stop()
                    self._bars = None


def _start_bars() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[amount]}", markup=False),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        # Piped results must stay on stdout; on a terminal they are printed above the bars.
        redirect_stdout=sys.stdout.isatty(),
    )
    bars.start()
    return bars
