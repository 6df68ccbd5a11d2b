"""Make the parts of weights/open.safetensors, which the model `open` uses beside SigLIP.

python tools/open_model.py names         # after a change to names.txt or to the prompts
python tools/open_model.py counts NAMES  # then this: a collection's names, one an object a line
python tools/open_model.py white         # which white patches can stand for each other
python tools/open_model.py shift         # after a change to how clouds are drawn
python tools/open_model.py up CLOUDS.h5  # "data": (n, 1024, 3) objects that stand on y
"""

import hashlib
import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from pcclass.clouds.rendering import CloudSubject, MeshSubject, camera
from pcclass.clouds.rotations import turn_to_y_up
from pcclass.clouds.surface import Mesh, Triangles, sample_mesh
from pcclass.models.image_text import names, posing, siglip
from pcclass.models.image_text.installing import install
from pcclass.models.image_text.torch_tower import TorchTower
from pcclass.models.image_text.towers import COMPANION, companion, open_tower

OWN_POSITIONS = 16
HEAPS = 64


def name_vectors():
    phrases = list(names.name_of())
    vectors = names.embed_phrases(phrases)
    digest = hashlib.sha256(ascii((names.PROMPTS, phrases)).encode()).digest()
    return {
        "phrases": np.rint(vectors * 127 / np.abs(vectors).max(1, keepdims=True)).astype(np.int8),
        "phrases.digest": np.frombuffer(digest, np.uint8),
    }


def name_counts(path):
    """How many objects have each built-in name, as their whole name or its last word."""
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    found = Counter(names.name_of().get(n) or names.name_of().get(n.split()[-1]) for n in lines)
    return {"names.counts": np.array([found[name] for name in names.vocabulary()], np.int16)}


class Watched(TorchTower):
    """Keeps the tokens between layers, and how much the last attention drew on each."""

    def __init__(self):
        super().__init__(install(), "vision_model", "cpu")
        self.states = []

    def norm(self, name, values):
        if name.endswith(("layer_norm1", "post_layernorm")):
            self.states.append(values)
        return super().norm(name, values)

    def attend(self, queries, keys, values, log_weights):
        scores = (queries[0] * keys).view(len(keys), -1, siglip.HEAD_WIDTH).sum(2)
        self.drawn_on = (scores / siglip.HEAD_WIDTH**0.5).softmax(0).mean(1)
        return super().attend(queries, keys, values, log_weights)


def white_patches():
    """Follow a nearly white picture through the tower."""
    picture = np.full((siglip.PICTURE, siglip.PICTURE, 3), 255, np.uint8)
    down, across = np.indices(picture.shape[:2]) - siglip.PICTURE // 2
    picture[down**2 + across**2 < 64] = 120
    tower = Watched()
    tower(siglip.picture_tokens(picture))
    paths = torch.cat([torch.nn.functional.normalize(state) for state in tower.states[1:]], 1)
    unlikeness = torch.cdist(paths, paths).numpy()
    # The tokens that grow large, or that the pooling reads, hold the summary. None stands for them.
    own = (tower.drawn_on + tower.states[8].norm(dim=1) / 100).topk(OWN_POSITIONS).indices.numpy()
    unlikeness[own] = unlikeness[:, own] = 100
    np.fill_diagonal(unlikeness, 0)
    return {"unlikeness": unlikeness.astype(np.float16)}


def cloud_shift():
    """How a picture's vector changes from a cloud to its mesh, over random heaps of solids."""
    from trimesh import creation, transformations

    solids = [creation.box(), creation.icosphere(1, 0.5), creation.cylinder(0.5, 1, 10)]
    solids += [creation.cone(0.5, 1, 8), creation.torus(0.5, 0.12, 12, 6)]
    rng, tower = np.random.default_rng(0), open_tower(install(), "vision_model")
    changes = []
    for _ in range(HEAPS):
        blocks = []
        for solid in rng.integers(len(solids), size=rng.integers(2, 7)):
            turn = transformations.euler_matrix(*rng.integers(4, size=3) * np.pi / 2)[:3, :3]
            corners = (solids[solid].triangles * rng.uniform(0.1, 1, 3)) @ turn
            colour = np.float32(rng.uniform(0.3, 0.8) + rng.uniform(-0.2, 0.2, 3))
            colours = np.broadcast_to(colour, corners.shape)
            blocks.append(Triangles(corners + rng.uniform(-0.3, 0.3, 3), colours))
        cloud = sample_mesh(Mesh(blocks), 20_000)
        subjects = MeshSubject(Mesh(blocks), cloud.points), CloudSubject(cloud)
        pictures = (subject.draw(camera(30, 20), siglip.PICTURE) for subject in subjects)
        of_mesh, of_cloud = (
            tower(siglip.picture_tokens(p, companion()["unlikeness"])) for p in pictures
        )
        changes.append(of_mesh - of_cloud)
    return {"cloud_shift": np.mean(changes, axis=0)}


def up_network(path):
    """Learn to tell each cloud as it stands from five quarter turns and three random ones of it."""
    from scipy.spatial.transform import Rotation

    with h5py.File(path) as file:
        clouds = file["data"][:]
    turns = [turn_to_y_up(axis) for axis in posing.UP_AXES]
    features = np.stack(
        [
            posing.standing_features(cloud @ np.float32([*turns, *tilts.as_matrix()]))
            for seed, cloud in enumerate(clouds)
            for tilts in [Rotation.random(3, random_state=seed)]
        ]
    )
    mean, spread = features.mean((0, 1)), features.std((0, 1))
    inputs = torch.tensor((features - mean) / spread).float()
    torch.manual_seed(0)
    hidden, output = torch.nn.Linear(len(mean), 96), torch.nn.Linear(96, 1, bias=False)
    network = torch.nn.Sequential(hidden, torch.nn.ReLU(), torch.nn.Dropout(0.3), output)
    optimiser = torch.optim.AdamW(network.parameters(), 1e-2, weight_decay=0.3)
    for _ in range(200):
        odds = network(inputs + 0.15 * torch.randn_like(inputs))[..., 0]
        optimiser.zero_grad()
        (-odds.log_softmax(1)[:, 0].mean()).backward()
        optimiser.step()
    matrix = (hidden.weight.detach().numpy() / spread).T
    bias = hidden.bias.detach().numpy() - mean @ matrix
    weights = {"up.hidden": matrix, "up.bias": bias, "up.output": output.weight.detach().numpy()[0]}
    return {name: np.ascontiguousarray(each, np.float32) for name, each in weights.items()}


PARTS = {
    "names": name_vectors,
    "counts": name_counts,
    "white": white_patches,
    "shift": cloud_shift,
    "up": up_network,
}

if __name__ == "__main__":
    made = PARTS[sys.argv[1]](*sys.argv[2:])
    save_file((load_file(COMPANION) if COMPANION.exists() else {}) | made, COMPANION)
