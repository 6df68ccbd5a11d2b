"""How often tables without a header are read, refused and misread.

    python benchmarks/columns.py DATA... [--clouds 60] [--seed 0]

Each DATA is a folder of H5, PLY or XYZ files. Its clouds are saved in many frames and row orders,
with generated columns after x, y and z or before them.
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from pcclass.errors import ReadError
from pcclass.io import read_clouds
from pcclass.io.arrays import point_rows


def in_cells(points):
    return (points - points.min(0)) * 48 / np.ptp(points, axis=0).max()


def raster(points):
    """The highest point over each cell of a grid."""
    points = in_cells(points)[np.argsort(-points[:, 2])]
    points[:, :2] = points[:, :2].round()
    return points[np.unique(points[:, :2], axis=0, return_index=True)[1]]


SUFFIXES = (".h5", ".ply", ".xyz")
FRAMES = {
    "as saved": lambda p: p,
    "centred": lambda p: p - p.mean(0),
    "positive": lambda p: p - p.min(0),
    "UTM": lambda p: (p - p.mean(0) + (512_345, 5_412_345, 300)).round(3),
    "millimetres": lambda p: ((p - p.mean(0)) * 1000).round(),
    "positive millimetres": lambda p: ((p - p.min(0)) * 1000).round(),
    "voxels": lambda p: np.unique(in_cells(p).round(), axis=0),
    "raster": raster,
    "raster in metres": lambda p: raster(p) * 0.05,
}
ORDERS = {
    "shuffled": lambda p, random: random.permutation(p),
    "as saved": lambda p, random: p,
    "sorted by x": lambda p, random: p[np.argsort(p[:, 0])],
    "sorted by z": lambda p, random: p[np.argsort(p[:, 2])],
}


def generated_columns(points, random):
    """Columns by name, each (n,) or (n, 3)."""
    count = len(points)
    normals = random.normal(size=(count, 3))
    seconds = np.cumsum(random.exponential(10 ** random.uniform(-4, -2), count))
    parts = np.linalg.norm(points[:, None] - random.choice(points, 5), axis=2).argmin(1)
    return {
        "intensity": random.random(count),
        "intensity8": random.integers(0, 256, count),
        "intensity16": random.integers(0, 65536, count),
        "colour": random.random((count, 3)),
        "colour8": random.integers(0, 256, (count, 3)),
        "normal": normals / np.linalg.norm(normals, axis=1, keepdims=True),
        "part": parts,
        "class": np.full(count, random.integers(0, 40)),
        "label": random.integers(-1, random.integers(2, 40), count),
        "ring": np.arange(count) % 32,
        "row": np.arange(count) + random.integers(0, 2),
        "gapped_row": np.cumsum(random.integers(1, 4, count)),
        "id": random.permutation(count) + 1000 * random.integers(0, 2),
        "clock": np.arange(count) / 10 ** random.integers(1, 5),
        "seconds": seconds,
        "milliseconds": (seconds * 1000).round(),
        "gps": random.uniform(2e4, 6e5) + seconds,
        "unordered_gps": random.uniform(2e4, 6e5) + random.permutation(seconds),
        "unix": 1.7e9 + seconds,
    }


AFTER = [
    *("intensity", "intensity8", "intensity16", "colour", "colour8", "normal", "part", "label"),
    *("seconds", "gps", "intensity8 colour8", "colour8 normal", "normal part", "colour8 part"),
    *("intensity ring", "intensity8 ring seconds"),
]
BEFORE = [
    *("row", "gapped_row", "id", "clock", "seconds", "milliseconds", "gps", "unordered_gps"),
    *("unix", "part", "class", "label", "ring", "row part", "gps ring", "class part"),
]
ALSO_AFTER = ["", "", "", *AFTER[:8]]


def outcome(points, columns, before, after):
    table = np.column_stack(
        [*map(columns.get, before.split()), points, *map(columns.get, after.split())]
    )
    try:
        return "read" if np.array_equal(point_rows(table), points) else "misread"
    except ReadError:
        return "refused"


def real_clouds(folder, count, random):
    """Clouds from `count` files, or several from each of a few. Test splits are left alone."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix in SUFFIXES)
    paths = [path for path in paths if "test" not in str(path.relative_to(folder))]
    for path in random.choice(paths, min(count, len(paths)), replace=False):
        clouds = read_clouds(path, 2048)
        yield from (c.points for _, c in zip(range(-(-count // len(paths))), clouds, strict=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--clouds", type=int, default=60, help="from each folder")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random, tallies = np.random.default_rng(options.seed), defaultdict(Counter)
    clouds = (c for folder in options.data for c in real_clouds(folder, options.clouds, random))
    for cloud in clouds:
        for frame, framed in FRAMES.items():
            order = random.choice(list(ORDERS))
            points = ORDERS[order](framed(cloud), random)
            if len(points) < 50:
                continue
            columns = generated_columns(points, random)
            cases = [("x first", "", after) for after in random.choice(AFTER, 4)]
            cases += [("x later", b, random.choice(ALSO_AFTER)) for b in random.choice(BEFORE, 4)]
            for side, before, after in cases:
                result = outcome(points, columns, before, after)
                for group in ("all", f"frame: {frame}", f"order: {order}", f"+ {before or after}"):
                    tallies[side, group][result] += 1
    print(f"{'':44}{'tables':>7}{'read':>8}{'refused':>8}{'misread':>8}")
    for (side, group), tally in sorted(tallies.items()):
        shares = (f"{tally[kind] / tally.total():8.2%}" for kind in ("read", "refused", "misread"))
        print(f"{side:9}{group:35}{tally.total():7}{''.join(shares)}")


if __name__ == "__main__":
    main()
