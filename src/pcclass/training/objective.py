"""What a network is shown at each step, and what it is asked for."""

import functools

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcclass.datasets import Split
from pcclass.ops.normalise import normalise
from pcclass.runtime.distributed import rank, shard
from pcclass.training.augmentation import augment, mix
from pcclass.training.recipes import Recipe
from pcclass.training.strangers import stranger_count, strangers

ORDER, STEP, WEIGHTS = range(3)  # Separate streams of one seed.
ROWS_NORMALISED_AT_ONCE = 1024


class Objective:
    """Classifying augmented clouds in the pose that they were saved in, and doubting strangers.

    An objective keeps no state between steps, so that a resumed run sees the same batches.
    """

    def __init__(self, split: Split, class_count: int, recipe: Recipe, device: str):
        self.class_count, self.recipe, self.device = class_count, recipe, device
        self.labels = torch.tensor(split.labels, device=device)
        self.points = torch.empty(split.points.shape, device=device)
        for start in range(0, len(split), ROWS_NORMALISED_AT_ONCE):
            rows = slice(start, start + ROWS_NORMALISED_AT_ONCE)
            # In float64, since the squares of a file's units may not fit float32.
            self.points[rows] = normalise(torch.tensor(split.points[rows], dtype=torch.float64))

    @functools.cached_property
    def strangers(self) -> Tensor:
        """(m, P, 3) generated clouds of no class."""
        clouds, labels = self.points.cpu().numpy(), self.labels.cpu().numpy()
        made = strangers(stranger_count(len(clouds)), clouds, labels, np.random.default_rng(0))
        return normalise(torch.tensor(made, dtype=torch.float32, device=self.device))

    def batch(self, indices: Tensor) -> tuple[Tensor, ...]:
        """(points (B, N, 3), *targets) for the clouds at `indices`, in unchanging shapes.

        Random draws come from torch's global generators.
        """
        classes = torch.arange(self.class_count, device=self.device)
        targets = (self.labels[indices, None] == classes).float()
        points, targets = mix(self.points[indices], targets, self.recipe.augmentation.mix)
        if extra := round(self.recipe.strangers * len(indices)):
            rows = torch.randint(len(self.strangers), (extra,), device=self.device)
            points = torch.cat([points, self.strangers[rows]])
            targets = functional.pad(targets, (0, 0, 0, extra), value=1 / self.class_count)
        return augment(points, self.recipe.augmentation, self.recipe.points), targets

    def loss(self, logits: Tensor, *targets: Tensor) -> Tensor:
        """The loss of (B, classes + extra outputs) `logits` against a batch's targets."""
        return functional.cross_entropy(logits, targets[0], label_smoothing=self.recipe.smoothing)


def seed_torch(device: str, *keys: int) -> None:
    """Seed torch's global generators for the CPU and `device` from `keys`."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device == "cuda":
        torch.cuda.manual_seed(seed)


class Batches:
    """Shuffled passes over an objective's clouds. Each process gets its part of every batch."""

    def __init__(self, objective: Objective, seed: int):
        self._objective, self._seed = objective, seed
        self.per_epoch = objective.recipe.steps_per_epoch(len(objective.labels))
        self._epoch = -1

    def at(self, step: int) -> tuple[Tensor, ...]:
        """(points, *targets) for `step`. It also seeds the dropout that follows."""
        epoch, row = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._shuffled(epoch)
        seed_torch(self._objective.device, self._seed, STEP, step, rank())
        return self._objective.batch(self._order[row])

    def _shuffled(self, epoch: int) -> Tensor:
        size = self._objective.recipe.batch_size
        order = np.random.default_rng([self._seed, ORDER, epoch]).permutation(
            len(self._objective.labels)
        )
        # The last batch is filled from the start: every step has one shape, however few the clouds.
        rows = np.resize(order, (self.per_epoch, size))
        return torch.tensor(rows[:, shard(size)], device=self._objective.device)
