"""Speed beside plain PyTorch. Both are timed in one run, so their ratio suits any machine."""

from collections.abc import Iterator

from pcclass.bench import networks, point_sim
from pcclass.bench.stored import stored_row
from pcclass.bench.timing import Bench, Row
from pcclass.runtime import devices
from pcclass.runtime.allocator import keep_freed_memory

__all__ = ["Row", "run_benchmarks"]

_SUITES = (point_sim, networks)


def run_benchmarks(
    model: str | None = None, *, device: str = "auto", seconds: float = 1.0
) -> Iterator[Row]:
    """Time one model, or every architecture, for at least `seconds` at each batch size."""
    keep_freed_memory()  # Or page faults on its large tensors would halve a baseline's speed.
    bench = Bench(devices.choose_device(device), seconds)
    if model is not None and not any(model in suite.MODELS for suite in _SUITES):
        yield stored_row(model, bench)
    for suite in _SUITES:
        if models := [name for name in suite.MODELS if model in (None, name)]:
            yield from suite.rows(models, bench)
