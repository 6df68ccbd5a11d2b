"""Data too small to spare any object: which pose suits them, and the folds that measure them."""

import numpy as np
import torch

from pcclass.clouds.normalise import Preprocessing, prepare
from pcclass.datasets import Dataset, Split
from pcclass.models import registry
from pcclass.models.networks import build_network, network_config
from pcclass.training.objective import WEIGHTS, seed_torch

FOLDS = 5
NO_FOLD = -1
_ALWAYS_FEW, _NEVER_FEW, _FEW_IN_A_CLASS = 200, 500, 20
_PROBE_RIDGE = 0.1
# In mean squared error. Five-shot draws from ModelNet40's training split stayed under this as they
# are posed, and passed it when turned at random.
_GAIN_THAT_SHOWS_MIXED_POSES = 0.055


def learnable(dataset: Dataset) -> Split:
    """Every object but those that the data themselves set aside for testing."""
    return dataset.everything if dataset.split_generated else dataset.train


def has_few_examples(dataset: Dataset) -> bool:
    """Whether holding objects out would cost much accuracy, and measure little."""
    most = min(max(_FEW_IN_A_CLASS * len(dataset.classes), _ALWAYS_FEW), _NEVER_FEW)
    return not dataset.benchmark and len(learnable(dataset)) <= most


def deal_folds(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each of (n,) objects' fold. A group of copies shares one; a lone object has none."""
    _, firsts, places = np.unique(groups, return_index=True, return_inverse=True)
    classes = labels[firsts]
    folds = np.argsort(np.argsort(classes, kind="stable")) % FOLDS
    return np.where(np.bincount(classes)[classes] > 1, folds, NO_FOLD)[places]


def suited_pose(split: Split, groups: np.ndarray) -> str:
    """The pose as saved, unless the classes are clearly easier to tell apart in own frames."""
    distinct = split.subset(np.unique(groups, return_index=True)[1])
    testable = np.bincount(distinct.labels)[distinct.labels] > 1
    if not testable.any():
        return "as-saved"
    as_saved, turned = (_probe_errors(distinct, pose)[testable] for pose in ("as-saved", "any"))
    return "any" if np.mean(as_saved - turned) > _GAIN_THAT_SHOWS_MIXED_POSES else "as-saved"


@torch.no_grad()
def _probe_errors(split: Split, pose: str) -> np.ndarray:
    """The (n,) leave-one-out errors of ridge regression on an untrained network's features."""
    seed_torch("cpu", 0, WEIGHTS)
    settings = registry.architecture("point-simp").any_pose_settings
    network = build_network("point-simp", network_config("point-simp", "lite", **settings), 2)
    points = torch.from_numpy(prepare(split.points, Preprocessing(pose=pose)).points)
    features = network.features(points).double().numpy()  # Batch norm scales by these clouds.
    variance = features.var(axis=0)
    spread = np.sqrt((variance + 0.1 * variance.mean() + 1e-12) * len(variance))
    features = (features - features.mean(axis=0)) / spread
    inverse = np.linalg.inv(features @ features.T + 1 + _PROBE_RIDGE * np.eye(len(split)))
    residuals = inverse @ np.eye(split.labels.max() + 1)[split.labels]
    return np.square(residuals / inverse.diagonal()[:, None]).sum(axis=1)
