"""A tiny network that says which quarter turn stands a cloud up, and so how a dataset faces.

It scores a coarse grid of the cloud in each of the 24 turns. Its own idea of upright is the
official ModelNet40 archive's. tools/first_look.py trains it.
"""

import functools

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from pcclass.clouds.normalise import Clouds
from pcclass.clouds.rotations import CUBE_ROTATIONS
from pcclass.models import registry
from pcclass.runtime.openmp import torch_threads

WEIGHTS = registry.WEIGHTS / "first-look.safetensors"
_CELLS = 8  # Along each side of the bounding box.
_INPUTS = _CELLS**3 + 3
_FACING_SAMPLE = 1000
_FACING_STEPS = 50


def occupancy(clouds: Clouds) -> Tensor:
    """(B, 515): how full each cell of a cloud's bounding box is, then the box's proportions."""
    rows = np.empty((len(clouds), _INPUTS), np.float32)
    for row, cloud in zip(rows, clouds, strict=True):
        columns = np.array(cloud.T, np.float64, order="C")
        columns -= columns.min(axis=1, keepdims=True)
        sides = columns.max(axis=1)
        sides = np.maximum(sides, 1e-9 * sides.max())
        x, y, z = (columns * (_CELLS * (1 - 1e-9) / sides)[:, None]).astype(np.intp)
        counts = np.bincount((x * _CELLS + y) * _CELLS + z, minlength=_CELLS**3)
        row[:-3] = np.sqrt(counts * (_CELLS**3 / len(x))) - 0.6
        row[-3:] = 4 * np.log(sides / sides.max() + 0.03) + 2
    return torch.from_numpy(rows)


class FirstLook(nn.Module):
    """`occupancy` (B, 515) -> logits (B, 25): each of `CUBE_ROTATIONS`, and "none of them"."""

    places: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Linear(_INPUTS, 128)
        self.rest = nn.Sequential(nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1))
        # Where each input goes when the cloud is turned, for each turn: (24, 515).
        middle = (_CELLS - 1) / 2
        cells = (np.indices([_CELLS] * 3).reshape(3, -1).T - middle) @ CUBE_ROTATIONS + middle
        sides = _CELLS**3 + np.abs(CUBE_ROTATIONS).argmax(axis=2)
        places = np.hstack([cells @ [_CELLS**2, _CELLS, 1], sides])
        self.register_buffer("places", torch.tensor(places).long(), persistent=False)

    def turned_weights(self, mirrored: bool = False) -> Tensor:
        """The first layer for all turns, (515, 24 * 128): cheaper than turning every grid."""
        cells, sides = self.first.weight.T.split([_CELLS**3, 3])
        if mirrored:  # Left for right, after the turn.
            cells = cells.unflatten(0, (_CELLS, -1)).flip(0).flatten(0, 1)
        return torch.cat([cells, sides]).index_select(0, self.places.T.flatten()).view(_INPUTS, -1)

    def forward(self, grids: Tensor, turned_weights: Tensor) -> Tensor:
        hidden = (grids @ turned_weights).view(len(grids), len(self.places), -1) + self.first.bias
        return nn.functional.pad(self.rest(hidden).squeeze(2), (0, 1))


@functools.cache
def _trained() -> tuple[FirstLook, list[Tensor]]:
    with torch.random.fork_rng(devices=[]):
        network = FirstLook().requires_grad_(False)
    network.load_state_dict(load_file(WEIGHTS))
    return network, [network.turned_weights(mirrored) for mirrored in (False, True)]


def first_look(clouds: Clouds) -> np.ndarray:
    """(B, 24) log-odds that each quarter turn stands a cloud up, against that none does."""
    with torch_threads(1):
        (network, views), grids = _trained(), occupancy(clouds)
        # A mirror image stands as its original does, and two views err less than one.
        logits = torch.stack([network(grids, weights) for weights in views]).mean(0)
    return logits[:, :-1].double().numpy()


def facing_of(clouds: np.ndarray) -> list[float]:
    """How the (n, P, 3) clouds of an upright model's data lie, for its `training["facing"]`.

    Gives the share that each of `CUBE_ROTATIONS` would turn to ModelNet40's pose.
    """
    odds = first_look(clouds[:: -(-len(clouds) // _FACING_SAMPLE)])
    likelihoods = np.exp(odds) + 1 / len(CUBE_ROTATIONS)  # A tilted cloud fits every turn alike.
    shares = np.ones(len(CUBE_ROTATIONS))
    for _ in range(_FACING_STEPS):  # Expectation-maximisation: a symmetric object casts no vote.
        votes = likelihoods * shares
        shares = (votes / votes.sum(axis=1, keepdims=True)).mean(axis=0)
    return shares.round(3).tolist()
