"""The model `open` on generated meshes, beside SigLIP's image tower in plain PyTorch."""

import itertools
import tempfile
from pathlib import Path

import numpy as np

from pcclass.bench.timing import Bench, Row
from pcclass.inference.loading import load
from pcclass.models import registry
from pcclass.models.image_text.installing import install
from pcclass.models.image_text.siglip import PICTURE, picture_tokens

_OBJECTS = 8
_BASELINE_VIEWS = 2
_CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
_QUADS = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)


def open_row(bench: Bench) -> Row:
    """From files to names, beside two pictures an object that are ready and whole."""
    from pcclass.models.image_text.torch_tower import TorchTower

    classifier = load(registry.OPEN, device=bench.device)
    with tempfile.TemporaryDirectory() as folder:
        paths = [_write_table(Path(folder, f"{seed}.obj"), seed) for seed in range(_OBJECTS)]
        fast = bench.rate(lambda _: list(classifier.predict_many(paths)), [_OBJECTS])
    tower = TorchTower(install(), "vision_model", bench.device)
    tokens = picture_tokens(np.zeros((PICTURE, PICTURE, 3), np.uint8))
    plain = bench.rate(lambda _: [tower(tokens) for _ in range(_BASELINE_VIEWS)], [1])
    return bench.row(registry.OPEN, "read, draw and name", fast, "plain PyTorch, two views", plain)


def _write_table(path: Path, seed: int) -> Path:
    """A top on four legs."""
    x, z = np.random.default_rng(seed).uniform(0.4, 0.8, 2)
    legs = [_CORNERS * (0.07, 0.7, 0.07) + (i * x, 0.35, j * z) for i in (-1, 1) for j in (-1, 1)]
    boxes = [_CORNERS * (2.3 * x, 0.05, 2.3 * z) + (0, 0.72, 0), *legs]
    with path.open("w") as file:
        np.savetxt(file, np.concatenate(boxes), "v %f %f %f")
        np.savetxt(
            file, np.concatenate([_QUADS + 1 + 8 * box for box in range(5)]), "f %d %d %d %d"
        )
    return path
