"""Train the network that first looks for the upright pose. It takes minutes on one core.

python tools/first_look.py
"""

import argparse

import numpy as np
import torch
from safetensors.torch import save_file
from torch.nn import functional

import pcclass
from pcclass.clouds.damage import rotate
from pcclass.clouds.rotations import CUBE_ROTATIONS
from pcclass.datasets import stratified_split
from pcclass.models.first_look import WEIGHTS, FirstLook, occupancy

BATCH = 256
HELD_OUT = 1200  # The networks' validation objects and others, to choose the search's odds on.
UPRIGHT, TILTED = 0, len(CUBE_ROTATIONS)


def examples(clouds: np.ndarray, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
    """Grids of the clouds, stretched, mirrored and thinned, with some tilted copies."""
    stretch = np.exp(rng.uniform(-0.2, 0.2, (len(clouds), 1, 3))).astype(np.float32)
    stretch[..., 0] *= rng.choice([-1, 1], (len(clouds), 1))
    kept = rng.permutation(clouds.shape[1])[: rng.choice([256, 512, 768, 1024])]
    clouds = clouds.take(kept, axis=1) * stretch
    tilted = [*rotate(clouds[::12], "so3", rng), *rotate(clouds[1::12], "up", rng)]
    targets = torch.tensor([UPRIGHT] * len(clouds) + [TILTED] * len(tilted))
    return occupancy([*clouds, *tilted]), targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=40)
    parser.add_argument("-o", "--output", default=WEIGHTS)
    arguments = parser.parse_args()

    dataset, rng = pcclass.load_dataset("modelnet40"), np.random.default_rng(0)
    kept, held = stratified_split(dataset.train.labels, 0.05, seed=0)
    more, kept = np.split(rng.permutation(kept), [HELD_OUT - len(held)])
    clouds = np.asarray(dataset.train.points)
    held_out = occupancy(clouds[np.concatenate([held, more])])

    torch.manual_seed(0)
    network, steps = FirstLook(), len(kept) // BATCH
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.3)
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, arguments.epochs * steps)
    for epoch in range(1, arguments.epochs + 1):
        for rows in np.array_split(rng.permutation(kept), steps):
            grids, targets = examples(clouds[rows], rng)
            logits = network(functional.dropout(grids, 0.15), network.turned_weights())
            optimiser.zero_grad()
            functional.cross_entropy(logits, targets).backward()
            optimiser.step()
            rates.step()
        with torch.no_grad():
            log_p = network(held_out, network.turned_weights()).log_softmax(1)
        print(f"epoch {epoch}: validation loss {-log_p[:, UPRIGHT].mean():.3f}", flush=True)

    weights = {name: weight.half() for name, weight in network.state_dict().items()}
    save_file(weights, arguments.output, {"terms": dataset.terms})


if __name__ == "__main__":
    main()
