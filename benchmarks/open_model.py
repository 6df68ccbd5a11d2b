"""The model `open` on a library of assets: accuracy in three forms, refusals, and speed.

python benchmarks/open_model.py LIBRARY [given grey points built-in half speed]

LIBRARY holds classes.txt, and labels.tsv with the columns file and label. `speed` needs
transformers.
"""

import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import trimesh

import pcclass
from pcclass import io
from pcclass.clouds.rotations import turn_to_y_up
from pcclass.models.calibration import expected_calibration_error
from pcclass.models.image_text import installing

TIMED_FILES = 96
ROUNDS = 5


def report(title, answers, truth):
    """`unknown` counts as wrong in top-1. Designs were compared on the even rows only."""
    right = np.array([answer.label for answer in answers]) == truth
    first = np.array([answer.top[0].label for answer in answers]) == truth
    five = [name in [g.label for g in a.top] for a, name in zip(answers, truth, strict=True)]
    error = expected_calibration_error(np.array([a.confidence for a in answers]), first)
    print(
        f"{title}: top-1 {right.mean():.1%} (odd rows {right[1::2].mean():.1%}),"
        f" first guess {first.mean():.1%}, top-5 {np.mean(five):.1%},"
        f" unknown {np.mean([a.label == 'unknown' for a in answers]):.1%},"
        f" calibration error {error:.3f}, {np.mean([len(a.views) for a in answers]):.2f} views",
        flush=True,
    )


def as_grey_z_up(path, target):
    (mesh,) = io.read_objects(path, 1024)
    corners = np.concatenate([block.corners for block in mesh.blocks]).reshape(-1, 3)
    faces = np.arange(len(corners)).reshape(-1, 3)
    trimesh.Trimesh(corners @ turn_to_y_up("z").T, faces, process=False).export(target)
    return target


def as_points(path):
    cloud = pcclass.read_cloud(path, 20_000)
    return pcclass.Cloud(cloud.points, cloud.attributes)  # With no word of which way is up.


def refusals(paths, truth, names):
    given = np.random.default_rng(0).permutation(names)[: len(names) // 2].tolist()
    answers = pcclass.load(labels=given).predict_many(paths)
    refused, known = np.array([a.label == "unknown" for a in answers]), np.isin(truth, given)
    print(
        f"half: unknown for {refused[~known].mean():.1%} of strangers"
        f" and {refused[known].mean():.1%} of the rest"
    )


def seconds(job):
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def speed(paths, names):
    import resource

    commands = [["-c", "import torch"], ["-m", "pcclass", "predict", "-m", "open", paths[0]]]
    for command in commands[::-1]:
        times = [
            seconds(lambda c=command: subprocess.check_output([sys.executable, *c]))
            for _ in range(ROUNDS)
        ]
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        print(f"{' '.join(command[:5])}: {np.median(times):.2f} s, peak so far {peak:.2f} GB")

    sys.path.remove(str(Path(__file__).resolve().parent))  # Or transformers imports our kernels.py.
    import torch
    from transformers import SiglipVisionModel

    peer = SiglipVisionModel.from_pretrained(installing.REPOSITORY, revision=installing.REVISION)
    with torch.inference_mode():
        rates = [
            count
            / min(seconds(lambda c=count: peer(torch.rand(2 * c, 3, 224, 224))) for _ in range(3))
            for count in (1, 4)
        ]
    print(f"transformers, fp32, two views: {max(rates):.2f} objects/s")
    some = paths[:: len(paths) // TIMED_FILES]
    for title, labels in ("given", names), ("built-in", None):
        model = pcclass.load("open", labels=labels)
        model.predict(some[0])
        rate = len(some) / seconds(lambda m=model: list(m.predict_many(some)))
        print(f"{title} names: {rate:.2f} objects/s, {rate / max(rates):.1f}x")


def main(library, *parts):
    names = Path(library, "classes.txt").read_text().splitlines()
    with Path(library, "labels.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    paths, truth = (
        [str(Path(library, r["file"])) for r in rows],
        np.array([r["label"] for r in rows]),
    )
    with tempfile.TemporaryDirectory() as scratch:
        forms = {
            "given": paths,
            "grey": (as_grey_z_up(p, f"{scratch}/{k}.stl") for k, p in enumerate(paths)),
            "points": map(as_points, paths),
            "built-in": paths,
        }
        for part in parts or (*forms, "half", "speed"):
            if part == "half":
                refusals(paths, truth, names)
            elif part == "speed":
                speed(paths, names)
            else:
                model = pcclass.load("open", labels=None if part == "built-in" else names)
                report(part, list(model.predict_many(forms[part], top=5)), truth)


if __name__ == "__main__":
    main(*sys.argv[1:])
