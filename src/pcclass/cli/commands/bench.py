"""`pcclass bench`."""

from dataclasses import asdict
from typing import Annotated

import typer

from pcclass.cli import options
from pcclass.cli.console import print_json, print_table
from pcclass.runtime import progress
from pcclass.runtime.threads import thread_count

_COLUMNS = ("model", "task", "clouds/s", "batch", "baseline", "its clouds/s", "its batch", "ratio")


def bench(
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            "-m",
            metavar="NAME|FILE",
            help="A name that `pcclass models` lists, or a model file. Default: each architecture.",
        ),
    ] = None,
    seconds: Annotated[
        float, typer.Option("--seconds", min=0, max=600, help="How long to time each batch size.")
    ] = 1.0,
    json: options.Json = False,
    device: options.Device = options.DeviceName.auto,
    threads: options.Threads = None,
) -> None:
    """Measure speed beside plain PyTorch, on generated clouds of 1,024 points."""
    from pcclass.bench import run_benchmarks
    from pcclass.runtime.allocator import keep_freed_memory

    keep_freed_memory()  # Or page faults on its large tensors would halve a baseline's speed.
    rows = []
    with progress.task("Timing") as task:
        for row in run_benchmarks(model, device=device.value, seconds=seconds):
            rows.append(row)
            task.advance()
    if json:
        print_json(
            [{**asdict(row), "speedup": row.speedup, "threads": thread_count()} for row in rows]
        )
        return
    cells = [
        (
            row.model,
            row.task,
            f"{row.clouds_per_second:,.1f}",
            row.batch,
            row.baseline,
            f"{row.baseline_clouds_per_second:,.1f}",
            row.baseline_batch,
            f"{row.speedup:,.1f}x",
        )
        for row in rows
    ]
    title = f"Device: {rows[0].device}. CPU threads: {thread_count()}."
    print_table(_COLUMNS, cells, title=title, right=_COLUMNS[2:4] + _COLUMNS[5:])
