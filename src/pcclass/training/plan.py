"""From the options of `train` and its data to a `Job`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcclass.datasets import Dataset, stratified_split
from pcclass.datasets.splitting import object_groups, stable_held_out
from pcclass.errors import UsageError
from pcclass.models import registry
from pcclass.models.networks import network_config
from pcclass.runtime.distributed import world_size
from pcclass.training import few_examples
from pcclass.training.checkpoint import Plan
from pcclass.training.fine_tuning import Pretrained
from pcclass.training.options import Options, given
from pcclass.training.recipes import DataKind, Recipe, preset

VALIDATION_SHARE = 0.1
ENOUGH_VALIDATION_CLOUDS = 500


@dataclass(frozen=True)
class Request:
    """The options that decide what is trained. Wrong ones are refused before any download."""

    model: str | None
    size: str | None
    settings: Mapping[str, Any]
    source: Pretrained | None
    pose: str | None
    preset: str
    overrides: Mapping[str, Any]
    augment: Mapping[str, float]
    validation: float | None
    seed: int
    time_limit: float | None

    def __post_init__(self) -> None:
        if self.validation is not None and not 0 <= self.validation <= 0.5:
            raise UsageError(f"the validation share must be from 0 to 0.5, not {self.validation}")
        if self.time_limit is not None and not 0 < self.time_limit < math.inf:
            raise UsageError(f"the time limit must be above 0, not {self.time_limit}")
        if self.seed < 0:
            raise UsageError(f"the seed must be at least 0, not {self.seed}")
        if self.source is None:
            if self.model not in registry.ARCHITECTURES:
                raise UsageError(
                    f"give --model {' or '.join(registry.ARCHITECTURES)}, or --from a trained"
                    " network; training-free models are made by build-bank"
                )
        elif (
            self.model not in (None, self.architecture)
            or self.size not in (None, self.network_size)
            or self.settings
        ):
            raise UsageError(
                f"{self.source.name} is a {self.architecture} of size {self.network_size}, and"
                " fine-tuning keeps its shape: leave out --model, --size and --set"
            )
        self.config(self.pose or "as-saved")
        self.recipe(self.pose or "as-saved")

    @property
    def architecture(self) -> str:
        return self.source.info.architecture if self.source else str(self.model)

    @property
    def network_size(self) -> str | None:
        if self.source:
            return self.source.info.training.get("size")
        return self.size or registry.architecture(self.architecture).default_size

    def config(self, pose: str, data: DataKind = "benchmark") -> dict[str, Any]:
        """The network's settings."""
        if self.source:
            return self.source.info.config
        # What helps in any pose also gives a network less to learn from few examples.
        helps = pose == "any" or data == "few"
        defaults = registry.architecture(self.architecture).any_pose_settings if helps else {}
        settings = {**defaults, **self.settings}
        return network_config(self.architecture, str(self.network_size), **settings)

    def recipe(self, pose: str, data: DataKind = "benchmark") -> Recipe:
        """The preset, with the options that override it."""
        tuning = self.source is not None
        base = preset(self.preset, self.architecture, self.network_size, pose, tuning, data)
        inherited = {"points": self.source.info.preprocessing.points} if self.source else {}
        augmentation = base.augmentation.overridden(self.augment)
        return base.overridden({**inherited, **self.overrides, "augmentation": augmentation})

    def options(self, chosen_pose: str) -> Options:
        """What a resumed run must repeat. `chosen_pose` stands in where none was asked for."""
        return given(
            model=self.architecture,
            size=None if self.source else self.network_size,
            set=dict(self.settings),
            from_=self.source and self.source.name,
            pose=self.pose or chosen_pose,
            recipe=None if self.preset == "default" else self.preset,
            **self.overrides,
            augment=dict(self.augment),
            validation=self.validation,
            seed=self.seed,
        )


@dataclass(frozen=True)
class Job:
    """What is to be trained. `kept` and `held_out` are rows of `dataset.everything`."""

    request: Request
    plan: Plan
    dataset: Dataset
    kept: np.ndarray
    held_out: np.ndarray
    folds: np.ndarray  # The fold of each kept object, or NO_FOLD.

    @property
    def fold_numbers(self) -> list[int]:
        return np.setdiff1d(self.folds, [few_examples.NO_FOLD]).tolist()


def new_plan(request: Request, dataset: Dataset, replaces: str) -> Plan:
    """Settle whatever the request left to the data."""
    is_few = few_examples.has_few_examples(dataset)
    data: DataKind = "benchmark" if dataset.benchmark else "few" if is_few else "own"
    pose = request.pose or _default_pose(request.source, dataset, data)
    recipe = request.recipe(pose, data)
    cross_validated = is_few and request.validation is None
    if recipe.epochs is None and request.time_limit is None:
        learnt = few_examples.learnable(dataset) if cross_validated else dataset.train
        recipe = replace(recipe, epochs=recipe.default_epochs(len(learnt), data))
    config = request.config(pose, data)
    options = request.options(pose)
    return Plan(options, dataset.fingerprint, config, recipe, cross_validated, replaces)


def job_for(request: Request, plan: Plan, dataset: Dataset) -> Job:
    """The job that carries out `plan`, which may be a stopped run's."""
    if plan.recipe.epochs is None and request.time_limit is None:
        raise UsageError("this run's length was set by --time-limit, so give that again")
    if plan.recipe.batch_size < 2 * world_size():
        raise UsageError(f"{world_size()} processes need a batch of at least {2 * world_size()}")
    if not plan.cross_validated:
        kept, held_out = validation_split(dataset, request.validation)
        return Job(request, plan, dataset, kept, held_out, np.full(len(kept), few_examples.NO_FOLD))
    labels = few_examples.learnable(dataset).labels
    folds = few_examples.deal_folds(labels, object_groups(dataset)[: len(labels)])
    return Job(request, plan, dataset, np.arange(len(labels)), np.arange(0), folds)


def validation_split(dataset: Dataset, share: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the training split that are learnt, and those that are held out."""
    train = dataset.train
    if share is None:
        share = min(VALIDATION_SHARE, ENOUGH_VALIDATION_CLOUDS / len(train))
    # Whatever the run's seed: runs are compared on the same objects, and a second run that
    # fine-tunes the first has not learnt them.
    if dataset.benchmark:
        return stratified_split(train.labels, share, seed=0)
    # Users' data hold copies, and grow between runs. Seed 0 drew the lots of a generated split.
    groups = object_groups(dataset)[: len(train)].tolist()
    held_out = stable_held_out(train.labels, train.names, groups, share, seed=1)
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def _default_pose(source: Pretrained | None, dataset: Dataset, data: DataKind) -> str:
    if source and source.info.preprocessing.pose == "any":
        return "any"
    if data == "few" and not source:
        split = few_examples.learnable(dataset)
        return few_examples.suited_pose(split, object_groups(dataset)[: len(split)])
    return "upright" if data == "benchmark" else "as-saved"
