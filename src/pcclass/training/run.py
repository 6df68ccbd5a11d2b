"""Carrying out a planned run: set up, loop, calibrate and save."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import numpy as np
import torch

import pcclass
from pcclass.clouds.normalise import Preprocessing
from pcclass.datasets import Dataset
from pcclass.errors import ModelError, UsageError
from pcclass.models.provenance import seen_record
from pcclass.models.store import ModelInfo, save_model
from pcclass.runtime.allocator import keep_freed_memory
from pcclass.runtime.distributed import on_first_rank, rank, world_size
from pcclass.training.checkpoint import Checkpoint, Plan, Position, RunFiles
from pcclass.training.fine_tuning import Pretrained, first_network
from pcclass.training.learner import Learner
from pcclass.training.loop import Loop
from pcclass.training.objective import WEIGHTS, Batches, objective_for, seed_torch
from pcclass.training.options import command, given

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """What is to be trained. `kept` and `held_out` are rows of the dataset's training split."""

    plan: Plan
    dataset: Dataset
    kept: np.ndarray
    held_out: np.ndarray
    source: Pretrained | None
    size: str | None
    files: RunFiles


@dataclass(frozen=True)
class Controls:
    """How a job is run. These may change when it is resumed."""

    device: str
    precision: str
    cuda_graphs: bool
    time_limit: float | None
    checkpoint_every: float


def fit(job: Job, controls: Controls, checkpoint: Checkpoint | None) -> None:
    """Train from `checkpoint`, or from the start, and write the model file."""
    if controls.device == "cpu":
        keep_freed_memory()
    cards = [torch.cuda.current_device()] if controls.device == "cuda" else []
    with torch.random.fork_rng(cards), torch.enable_grad():  # The caller's state is left alone.
        try:
            _fit(job, controls, checkpoint)
        except torch.OutOfMemoryError as error:
            raise ModelError("the GPU's memory is full: give a smaller --batch-size") from error


def _fit(job: Job, controls: Controls, checkpoint: Checkpoint | None) -> None:
    plan, recipe, device = job.plan, job.plan.recipe, controls.device
    pose, seed = plan.options["pose"], plan.options["seed"]
    preprocessing = Preprocessing(points=recipe.points, pose=pose)
    info = ModelInfo(plan.options["model"], plan.config, job.dataset.classes, preprocessing)
    seed_torch(device, seed, WEIGHTS)
    network = first_network(info, None if checkpoint else job.source).to(device)
    if recipe.points < (fewest := cast(int, network.fewest_points)):
        raise UsageError(f"this network needs at least {fewest} points, not {recipe.points}")
    objective = objective_for(pose)(job.dataset.train.subset(job.kept), info, recipe, device)
    learner = Learner(network, objective.loss, recipe, controls.precision, controls.cuda_graphs)
    if checkpoint:
        learner.restore(checkpoint.tensors)
    held_out = job.dataset.train.subset(job.held_out)
    clouds = objective.validation_batch(held_out) if len(held_out) and rank() == 0 else None

    def accuracy(network: torch.nn.Module) -> float | None:
        if clouds is None:
            return None
        answers = objective.scores(network, clouds).logits.argmax(axis=1)
        return float(np.mean(answers == held_out.labels))

    position = checkpoint.position if checkpoint else Position()
    batches = Batches(objective, seed)
    limit, every = controls.time_limit, controls.checkpoint_every
    loop = Loop(plan, position, learner, batches, job.files, accuracy, limit, every)
    if rank() == 0:
        _announce(job, controls, loop)
    loop.run()

    def write_model() -> None:
        network = learner.averaged
        settle_statistics(network, batches, position.step)
        tensors = round_to_half(network)
        finished = replace(info, training=_provenance(job, controls, loop, accuracy(network)))
        if clouds is None:
            logger.warning("nothing was held out: confidence is raw, and no answer is `unknown`")
        else:
            calibration = objective.calibrate(network, clouds, held_out.labels)
            finished = replace(finished, calibration=calibration)
        save_model(job.files.model, finished, tensors)
        job.files.checkpoint.unlink(missing_ok=True)

    on_first_rank(write_model)


def _announce(job: Job, controls: Controls, loop: Loop) -> None:
    if job.dataset.split_generated:
        logger.info(
            "the data have no test split, so %d of %d objects form a seeded, stratified one",
            len(job.dataset.test),
            len(job.dataset.everything),
        )
    epochs, limit = job.plan.recipe.epochs, controls.time_limit
    ends = [f"{end:g} {unit}" for end, unit in ((epochs, "epochs"), (limit, "s")) if end]
    logger.info(
        "%s %s (%.2f M parameters) on %d objects of %d classes, %d more held out: %s on %s in %s",
        f"resuming from epoch {loop.epoch:g}:" if loop.position.step else "training",
        job.plan.options["model"],
        sum(weight.numel() for weight in loop.learner.network.parameters()) / 1e6,
        len(job.kept),
        len(job.dataset.classes),
        len(job.held_out),
        " or ".join(ends),
        controls.device,
        controls.precision,
    )


def _provenance(job: Job, controls: Controls, loop: Loop, accuracy: float | None) -> dict[str, Any]:
    """How the model was made, with no path of this machine."""
    dataset, plan, source = job.dataset, job.plan, job.source
    rest = given(data=dataset.name, time_limit=controls.time_limit, output=job.files.model.name)
    record: dict[str, Any] = {
        "size": job.size,
        "command": command(plan.options | rest),
        "options": plan.options,
        "recipe": asdict(plan.recipe),
        "seed": plan.options["seed"],
        "epochs": loop.epoch,
        "seconds": round(loop.position.seconds, 1),
        "device": controls.device,
        "processes": world_size(),
        "precision": controls.precision,
        "version": pcclass.__version__,
        "data": dataset.name,
        "terms": dataset.terms,
        "fingerprint": dataset.fingerprint,
        "objects": len(job.kept),
        "validation_objects": len(job.held_out),
        "validation_accuracy": accuracy,
    }
    if not dataset.benchmark:
        record["seen"] = seen_record(dataset.train.points)
    return source.credited(record) if source else record


# Until about here, batch norm's running statistics still remember their start, or lag the weights.
STEPS_TO_SETTLE = 200
SETTLING_BATCHES = 8


def settle_statistics(network: torch.nn.Module, batches: Batches, steps_taken: int) -> None:
    """Measure batch norm's statistics afresh, if the run was too short for them to be right."""
    if steps_taken >= STEPS_TO_SETTLE:
        return
    norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm1d)]
    network.train()
    for step in range(min(steps_taken, SETTLING_BATCHES)):
        for norm in norms:
            norm.momentum = 1 / (step + 1)  # A plain mean over the batches.
        network(batches.at(step, 1.0)[0])
    network.eval()


def round_to_half(network: torch.nn.Module) -> dict[str, np.ndarray]:
    """Round the weights in place, so that the model validated is the one saved, and return them.

    A tensor that would overflow, as a large running variance can, stays in single precision.
    """
    stored = {}
    for name, tensor in network.state_dict().items():
        fits = tensor.is_floating_point() and bool(tensor.half().isfinite().all())
        rounded = tensor.half() if fits else tensor
        tensor.copy_(rounded)
        stored[name] = rounded.contiguous().cpu().numpy()
    return stored
