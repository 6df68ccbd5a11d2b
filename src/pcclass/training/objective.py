"""What a network is shown at each step, and what it is asked for."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcclass.clouds.normalise import Batch, prepare
from pcclass.datasets import Split
from pcclass.models.calibration import Calibration, fit_calibration
from pcclass.models.scoring import Scores
from pcclass.models.store import ModelInfo
from pcclass.models.torch_scorer import TorchScorer
from pcclass.runtime.distributed import rank, shard
from pcclass.training.augmentation import augment, mix, normalise
from pcclass.training.recipes import Recipe

ROWS_NORMALISED_AT_ONCE = 1024


class Objective:
    """Classifying augmented clouds in the pose that they were saved in.

    An objective keeps no state between steps, so that a resumed run sees the same batches.
    """

    def __init__(self, split: Split, info: ModelInfo, recipe: Recipe, device: str):
        self.info, self.recipe, self.device = info, recipe, device
        self.class_count, self.preprocessing = len(info.labels), info.preprocessing
        self.labels = torch.tensor(split.labels, device=device)
        self.points = torch.empty(split.points.shape, device=device)
        for start in range(0, len(split), ROWS_NORMALISED_AT_ONCE):
            rows = slice(start, start + ROWS_NORMALISED_AT_ONCE)
            # In float64, since the squares of a file's units may not fit float32.
            self.points[rows] = normalise(torch.tensor(split.points[rows], dtype=torch.float64))

    def batch(self, indices: Tensor, seed: int, progress: float) -> tuple[Tensor, ...]:
        """(points (B, N, 3), *targets) for the clouds at `indices` (B,), in unchanging shapes.

        torch's global generators have been given `seed`. `progress` goes from 0 to 1.
        """
        classes = torch.arange(self.class_count, device=self.device)
        targets = (self.labels[indices, None] == classes).float()
        points, targets = mix(self.points[indices], targets, self.recipe.augmentation.mix)
        return augment(points, self.recipe.augmentation, self.recipe.points), targets

    def loss(self, logits: Tensor, *targets: Tensor) -> Tensor:
        """The loss of (B, classes + extra outputs) `logits` against a batch's targets."""
        return functional.cross_entropy(logits, targets[0], label_smoothing=self.recipe.smoothing)

    def validation_batch(self, split: Split) -> Batch:
        """Held-out clouds as the finished model will meet them."""
        return prepare(split.points, self.preprocessing)

    def scores(self, network: torch.nn.Module, batch: Batch) -> Scores:
        """What the finished model would give for `batch`."""
        return TorchScorer(network, self.info, self.device).scores(batch)

    def calibrate(self, network: torch.nn.Module, batch: Batch, labels: np.ndarray) -> Calibration:
        """Fit confidence and the threshold for `unknown` on held-out clouds."""
        return fit_calibration(self.scores(network, batch), labels)


def objective_for(pose: str) -> type[Objective]:
    """The objective that teaches a network to classify clouds in `pose`."""
    if pose != "any":
        return Objective
    from pcclass.training.any_pose import AnyPose

    return AnyPose


ORDER, STEP, WEIGHTS = range(3)  # Separate streams of one seed.


def seed_torch(device: str, *keys: int) -> int:
    """Seed torch's global generators for the CPU and `device` from `keys`, and return the seed."""
    seed = int(np.random.SeedSequence(keys).generate_state(1)[0])
    torch.default_generator.manual_seed(seed)
    if device == "cuda":
        torch.cuda.manual_seed(seed)
    return seed


class Batches:
    """Shuffled passes over an objective's clouds. Each process gets its part of every batch."""

    def __init__(self, objective: Objective, seed: int):
        self._objective, self._seed = objective, seed
        self.per_epoch = objective.recipe.steps_per_epoch(len(objective.labels))
        self._epoch = -1

    def at(self, step: int, progress: float) -> tuple[Tensor, ...]:
        """(points, *targets) for `step`. It also seeds the dropout that follows."""
        epoch, row = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._shuffled(epoch)
        seed = seed_torch(self._objective.device, self._seed, STEP, step, rank())
        return self._objective.batch(self._order[row], seed, progress)

    def _shuffled(self, epoch: int) -> Tensor:
        size = self._objective.recipe.batch_size
        order = np.random.default_rng([self._seed, ORDER, epoch]).permutation(
            len(self._objective.labels)
        )
        # The last batch is filled from the start: every step has one shape, however few the clouds.
        rows = np.resize(order, (self.per_epoch, size))
        return torch.tensor(rows[:, shard(size)], device=self._objective.device)
