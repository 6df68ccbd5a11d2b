"""Teaching a network any pose, damaged scans, "none of these" and which way is up.

An own frame costs as much as a training step, so damaged views of each object are turned to their
frames once, and the steps draw on that pool.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pcclass.clouds.damage import corrupt
from pcclass.clouds.normalise import prepare_in_own_frame
from pcclass.datasets import Split
from pcclass.io import clean_cloud
from pcclass.models.scoring import DIRECTIONS
from pcclass.runtime import progress
from pcclass.training.augmentation import augment, mix
from pcclass.training.objective import Objective
from pcclass.training.recipes import Recipe
from pcclass.training.strangers import stranger_count, strangers

# Each object's views: the damage, and the range of its amount. The first view is whole.
_VIEWS = (
    ("noise", (0.0, 0.0)),
    ("occlusion", (0.05, 0.3)),
    ("occlusion", (0.15, 0.35)),
    ("occlusion", (0.2, 0.5)),
    ("single-view", None),
    ("outliers", (0.003, 0.03)),
)
_VIEW_ODDS = (0.58, 0.1, 0.1, 0.08, 0.08, 0.06)
_FEWEST_STRANGERS = 0.1  # For each cloud: "none of these" is an output, whatever the recipe.
# Shares of each batch that get more than the recipe's augmentation.
_HARSH = (
    (0.17, {"dropout": 0.87}),
    (0.14, {"jitter": 0.01}),
    (0.06, {"dropout": 0.8, "jitter": 0.02}),
)
_EXTENT_DOUBT = 0.1  # How far, in log units, the axes' extents are blurred before they are ranked.
_SKEW_DOUBT = 0.2
_POSE_LOSS_WEIGHT = 0.25
_DIRECTION_SHARPNESS = 10.0
_ROWS_AT_ONCE = 256


class AnyPose(Objective):
    """Classifying clouds in their own frames, and naming the pose that they were saved in."""

    def __init__(self, split: Split, class_count: int, recipe: Recipe, device: str):
        super().__init__(split, class_count, recipe, device)
        self.object_count = len(split)
        views, frames = _pool(self.points.cpu().numpy(), split.labels)
        self.points = torch.from_numpy(views).to(device)
        self.frames = torch.from_numpy(frames).to(device)
        self.view_odds = torch.tensor(_VIEW_ODDS, device=device)
        self.directions = torch.tensor(DIRECTIONS.T, dtype=torch.float32, device=device)

    def batch(self, indices: Tensor) -> tuple[Tensor, ...]:
        """(points, class weights with "none of these" last, direction weights (B, 3, 6))."""
        size = len(indices)
        extra = max(1, round(max(self.recipe.strangers, _FEWEST_STRANGERS) * size))
        views = torch.multinomial(self.view_odds, size, replacement=True)
        first_stranger = len(_VIEWS) * self.object_count
        others = torch.randint(first_stranger, len(self.points), (extra,), device=self.device)
        order = torch.randperm(size + extra, device=self.device)
        rows = torch.cat([views * self.object_count + indices, others])[order]
        labels = functional.pad(self.labels[indices], (0, extra), value=self.class_count)[order]

        classes = (
            labels[:, None] == torch.arange(self.class_count + 1, device=self.device)
        ).float()
        points, classes = mix(self.points[rows].float(), classes, self.recipe.augmentation.mix)
        points = self._weathered(points)
        turns, handedness = self._ambiguous_turns(points)
        axes = self.frames[rows] @ turns
        axes[:, 0] *= handedness  # A mirror image stands as the original does, with x reversed.
        directions = (_DIRECTION_SHARPNESS * axes @ self.directions).softmax(dim=2)
        # A spliced cloud shows its own pose only as far as it shows its own class.
        own_share = classes.gather(1, labels[:, None]) * (labels[:, None] < self.class_count)
        return points @ turns, classes, directions * own_share[:, :, None]

    def loss(self, logits: Tensor, *targets: Tensor) -> Tensor:
        classes, directions = targets
        class_logits, direction_logits = logits.tensor_split([self.class_count + 1], dim=1)
        log_p = direction_logits.view_as(directions).log_softmax(dim=2)
        pose_loss = -(directions * log_p).sum(dim=2).mean()
        return super().loss(class_logits, classes) + _POSE_LOSS_WEIGHT * pose_loss

    def _weathered(self, points: Tensor) -> Tensor:
        """The recipe's augmentation, with heavy noise or few points for part of the batch."""
        usual = replace(self.recipe.augmentation, mirror=0.0, turn=0.0)
        ends = np.cumsum([round(share * len(points)) for share, _ in _HARSH]).tolist()
        changes = [*(replace(usual, **harsh) for _, harsh in _HARSH), usual]
        parts = zip(points.tensor_split(ends), changes, strict=True)
        return torch.cat([augment(p, change, self.recipe.points) for p, change in parts if len(p)])

    def _ambiguous_turns(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Order and sign the axes as an own frame does, but letting near ties go either way.

        Gives the (B, 3, 3) turns, and (B, 1) signs that are -1 where a turn is a mirroring.
        """
        variance = points.square().mean(dim=1) + 1e-3
        skew = (points * points * points).mean(dim=1) / variance**1.5
        skew += _SKEW_DOUBT * torch.randn_like(skew)
        extents = variance.log() / 2 + _EXTENT_DOUBT * torch.randn_like(skew)
        axes = torch.eye(3, device=self.device)[extents.argsort(dim=1, descending=True)]
        turns = axes.transpose(1, 2) * torch.where(skew < 0, -1.0, 1.0)[:, :, None]

        mirrored = torch.rand_like(skew[:, :1]) < self.recipe.augmentation.mirror
        wanted = 1 - 2 * mirrored.float()
        found = (torch.linalg.cross(turns[:, 0], turns[:, 1]) * turns[:, 2]).sum(1, keepdim=True)
        weakest = skew.abs().argmin(dim=1, keepdim=True) == torch.arange(3, device=self.device)
        return turns * torch.where(weakest, wanted * found, 1.0)[:, :, None], wanted


def _pool(clouds: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every view of (n, P, 3) clouds, view after view, and then the strangers.

    Gives the clouds in their own frames, in half precision, and their (rows, 3, 3) frames.
    """
    rng = np.random.default_rng(0)
    count = clouds.shape[1]
    total = len(_VIEWS) * len(clouds) + stranger_count(len(clouds))
    points, frames = np.empty((total, count, 3), np.float16), np.empty((total, 3, 3), np.float32)
    done = 0

    def damaged(part: np.ndarray, view: int) -> list[np.ndarray]:
        kind, span = _VIEWS[view]
        part = corrupt(part, kind, rng, span and rng.uniform(*span, len(part)))
        return [clean_cloud(cloud, count) for cloud in part] if kind == "outliers" else list(part)

    def add(part: list[np.ndarray]) -> None:
        nonlocal done
        batch, frames[done : done + len(part)] = prepare_in_own_frame(part, count)
        points[done : done + len(part)] = batch.points
        done += len(part)
        task.advance(len(part))

    with progress.task("Finding own frames", total, "clouds") as task:
        for view in range(len(_VIEWS)):
            for start in range(0, len(clouds), _ROWS_AT_ONCE):
                add(damaged(clouds[start : start + _ROWS_AT_ONCE], view))
        while done < total:
            part = strangers(min(32, total - done), clouds, labels, rng)
            # Strangers are damaged as objects are, or damage itself would mean "known".
            add(damaged(part, rng.choice(len(_VIEWS), p=_VIEW_ODDS)))
    return points, frames
