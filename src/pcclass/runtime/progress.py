"""Progress of long jobs. The library only reports it; the command line installs a display."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext


class Task:
    """A running job. This base shows nothing."""

    def advance(self, amount: float = 1) -> None:
        """Count `amount` more units as done."""

    def describe(self, description: str) -> None:
        """Replace the text beside the bar."""


Display = Callable[[str, float | None, str], AbstractContextManager[Task]]
_displays: list[Display] = [lambda description, total, unit: nullcontext(Task())]


def task(
    description: str, total: float | None = None, unit: str = ""
) -> AbstractContextManager[Task]:
    """Report a job of `total` units (None if unknown). The unit "bytes" is shown as a size."""
    return _displays[-1](description, total, unit)


@contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Send every task that starts inside the block to `display`."""
    _displays.append(display)
    try:
        yield
    finally:
        _displays.pop()
