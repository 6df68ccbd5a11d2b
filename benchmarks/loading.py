"""How loading a folder grows with its files: python benchmarks/loading.py 10000 100000

Each file is a cloud of 32 points, so that the dataset's own work shows beside the reading.
The times are CPU time on one thread, for each file.
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from pcclass.datasets import load_dataset
from pcclass.datasets.cache import SETTLING_NS
from pcclass.runtime import threads


def write_cloud(folder: Path, number: int) -> None:
    path = folder / f"class{number % 50}" / f"{number}.xyz"
    path.parent.mkdir(parents=True, exist_ok=True)
    points = np.random.default_rng(number).random(96).tolist()
    path.write_text("%.4f %.4f %.4f\n" * 32 % tuple(points))


def microseconds(folder: Path, count: int) -> str:
    start = time.process_time()
    load_dataset(folder)
    return f"{(time.process_time() - start) / count * 1e6:.0f} µs"


def main() -> None:
    threads.set_threads(1)
    print("| Files | First load | Unchanged | One file added | Peak memory |")
    print("|---|---|---|---|---|")
    for count in sorted(map(int, sys.argv[1:])):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["PCCLASS_HOME"] = os.path.join(scratch, "home")
            folder = Path(scratch, "data")
            for number in range(count):
                write_cloud(folder, number)
            time.sleep(SETTLING_NS / 1e9)
            first, unchanged = microseconds(folder, count), microseconds(folder, count)
            write_cloud(folder, count)
            added = microseconds(folder, count)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000  # Linux counts in kB.
        print(f"| {count:,} | {first} | {unchanged} | {added} | {peak:.0f} MB |")


if __name__ == "__main__":
    main()
