"""`pcclass.train`: from what was asked for to a model file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pcclass.datasets import Dataset, Skipped, load_dataset, stratified_split
from pcclass.datasets.splitting import stable_held_out
from pcclass.errors import UsageError
from pcclass.models.networks import network_config
from pcclass.models.provenance import cloud_digests
from pcclass.models.store import read_info
from pcclass.runtime.devices import choose_device
from pcclass.runtime.distributed import on_first_rank, process_group, world_size
from pcclass.runtime.files import StrPath
from pcclass.training.checkpoint import Plan, RunFiles
from pcclass.training.fine_tuning import Pretrained, open_pretrained
from pcclass.training.learner import choose_precision
from pcclass.training.options import given
from pcclass.training.recipes import PAPER_RECIPES, Recipe, preset
from pcclass.training.run import Controls, Job, fit

VALIDATION_SHARE = 0.1
ENOUGH_VALIDATION_CLOUDS = 500
FEWEST_POINTS_LOADED = 1024


@dataclass(frozen=True)
class Trained:
    """A finished run. It serves as the model file's path, as in `pcclass.load(trained)`."""

    path: Path
    validation_accuracy: float | None
    skipped: tuple[Skipped, ...]  # The dataset's files that could not be used.

    def __fspath__(self) -> str:
        return str(self.path)

    def read_log(self) -> list[dict[str, Any]]:
        """The records of the metrics log."""
        return RunFiles(self.path).read_log()


def train(
    model: str | None = None,
    *,
    data: StrPath = "modelnet40",
    output: StrPath | None = None,
    size: str | None = None,
    settings: Mapping[str, Any] | None = None,
    start_from: StrPath | None = None,
    pose: str | None = None,
    recipe: str | None = None,
    augment: Mapping[str, float] | None = None,
    validation: float | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
    checkpoint_every: float = 60.0,
    device: str = "auto",
    precision: str = "auto",
    cuda_graphs: bool = True,
    **overrides: Any,
) -> Trained:
    """Train "point-simp" or "pointformer" on `data`, and write a model file.

    The arguments are the options of `pcclass train`, with `settings` for --set, `start_from` for
    --from and times in seconds. `overrides` replace fields of the recipe: `epochs`, `batch_size`,
    `points`, `optimiser`, `rate`, `weight_decay`, `warmup`, `decay`, `final_rate`, `smoothing`
    and `averaging`.
    """
    overrides = {name: value for name, value in sorted(overrides.items()) if value is not None}
    _check_ranges(validation, time_limit, seed)
    source = open_pretrained(start_from) if start_from is not None else None
    architecture, size, config = _network(model, size, settings or {}, pose, source)
    inherited = {"points": source.info.preprocessing.points} if source else {}

    def recipe_for(pose: str) -> Recipe:
        base = preset(recipe or "default", architecture, size, pose, fine_tuning=source is not None)
        augmentation = base.augmentation.overridden(augment or {})
        return base.overridden({**inherited, **overrides, "augmentation": augmentation})

    points = recipe_for(pose or "as-saved").points  # Refuses wrong options before any download.
    device = choose_device(device)
    precision = choose_precision(precision, device)
    controls = Controls(device, precision, cuda_graphs, time_limit, checkpoint_every)

    with process_group(device):
        # With more points than the network takes, each step draws others.
        dataset = load_dataset(data, points=max(points, FEWEST_POINTS_LOADED))
        files = RunFiles(Path(output or f"{Path(dataset.name).stem}-{architecture}.safetensors"))
        on_first_rank(lambda: files.check_writable(resume, overwrite))
        dataset.require_two_classes()
        pose = pose or _default_pose(dataset, source)
        chosen = _with_length(recipe_for(pose), len(dataset.train), time_limit)
        options = given(
            model=architecture,
            size=None if source else size,
            set=dict(settings or {}),
            from_=source and source.name,
            pose=pose,
            recipe=None if recipe == "default" else recipe,
            **overrides,
            augment=dict(augment or {}),
            validation=validation,
            seed=seed,
        )
        if not (resume and on_first_rank(lambda: files.is_finished(options, dataset.fingerprint))):
            plan = Plan(options, dataset.fingerprint, config, chosen)
            checkpoint = on_first_rank(lambda: files.resumed(plan) if resume else None)
            plan = checkpoint.plan if checkpoint else plan
            if plan.recipe.epochs is None and time_limit is None:
                raise UsageError("this run's length was set by --time-limit, so give that again")
            rows = validation_split(dataset, validation)
            fit(Job(plan, dataset, *rows, source, size, files), controls, checkpoint)
        accuracy = on_first_rank(lambda: read_info(files.model).training["validation_accuracy"])
    return Trained(files.model, accuracy, dataset.skipped)


def validation_split(dataset: Dataset, share: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the training split that are learnt, and those that are held out."""
    if share is None:
        share = min(VALIDATION_SHARE, ENOUGH_VALIDATION_CLOUDS / len(dataset.train))
    # Whatever the run's seed: runs are compared on the same objects, and a second run that
    # fine-tunes the first has not learnt them.
    train = dataset.train
    if dataset.benchmark:
        return stratified_split(train.labels, share, seed=0)
    # Users' data hold copies, and grow between runs. Seed 0 drew the lots of a generated split.
    digests = cloud_digests(train.points).tolist()
    held_out = stable_held_out(train.labels, train.names, digests, share, seed=1)
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def _check_ranges(validation: float | None, time_limit: float | None, seed: int) -> None:
    if validation is not None and not 0 <= validation <= 0.5:
        raise UsageError(f"the validation share must be from 0 to 0.5, not {validation}")
    if time_limit is not None and not 0 < time_limit < math.inf:
        raise UsageError(f"the time limit must be above 0, not {time_limit}")
    if seed < 0:
        raise UsageError(f"the seed must be at least 0, not {seed}")


def _network(
    model: str | None,
    size: str | None,
    settings: Mapping[str, Any],
    pose: str | None,
    source: Pretrained | None,
) -> tuple[str, str | None, dict[str, Any]]:
    """The architecture, its size and its configuration."""
    if source is None:
        if model not in PAPER_RECIPES:
            raise UsageError(
                f"give --model {' or '.join(PAPER_RECIPES)}, or --from a trained network;"
                " training-free models are made by build-bank"
            )
        settings = {"folded_stem": True, **settings} if pose == "any" else settings
        return model, size or "lite", network_config(model, size or "lite", **settings)
    architecture, its_size = source.info.architecture, source.info.training.get("size")
    if model not in (None, architecture) or size not in (None, its_size) or settings:
        raise UsageError(
            f"{source.name} is a {architecture} of size {its_size}, and fine-tuning keeps its"
            " shape: leave out --model, --size and --set"
        )
    return architecture, its_size, source.info.config


def _default_pose(dataset: Dataset, source: Pretrained | None) -> str:
    if source and source.info.preprocessing.pose == "any":
        return "any"
    return "upright" if dataset.benchmark else "as-saved"


def _with_length(recipe: Recipe, cloud_count: int, time_limit: float | None) -> Recipe:
    if recipe.batch_size < 2 * world_size():
        raise UsageError(f"{world_size()} processes need a batch of at least {2 * world_size()}")
    if recipe.epochs is None and time_limit is None:
        return replace(recipe, epochs=recipe.default_epochs(cloud_count))
    return recipe
