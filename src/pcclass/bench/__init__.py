"""Speed beside plain PyTorch. Both are timed in one run, so their ratio suits any machine."""

from collections.abc import Iterator

from pcclass.bench import networks, point_sim
from pcclass.bench.stored import stored_row
from pcclass.bench.timing import Bench, Row
from pcclass.models.registry import ARCHITECTURES, OPEN
from pcclass.runtime import devices
from pcclass.runtime.openmp import torch_threads

__all__ = ["Row", "run_benchmarks"]


def run_benchmarks(
    model: str | None = None, *, device: str = "auto", seconds: float = 1.0
) -> Iterator[Row]:
    """Time one model, or every architecture, for at least `seconds` at each batch size."""
    bench = Bench(devices.choose_device(device), seconds)
    suites = (point_sim.rows, point_sim.MODELS), (networks.rows, ARCHITECTURES)
    with torch_threads():
        if model == OPEN:
            from pcclass.bench.image_text import open_row

            yield open_row(bench)
        elif model is not None and not any(model in names for _, names in suites):
            yield stored_row(model, bench)
        for rows, names in suites:
            if chosen := [name for name in names if model in (None, name)]:
                yield from rows(chosen, bench)
