"""`pcclass.train`, from its options to a model file."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import pcclass
from pcclass.clouds.copies import cloud_digests
from pcclass.clouds.normalise import Preprocessing, prepare
from pcclass.datasets import Skipped, load_dataset
from pcclass.errors import ModelError, UsageError
from pcclass.inference.resemblance import WithResemblance, example_tensors
from pcclass.models.calibration import (
    DEFAULT_THRESHOLD,
    fit_calibration,
    threshold_for,
)
from pcclass.models.first_look import facing_of
from pcclass.models.provenance import seen_record, were_seen
from pcclass.models.scoring import Scorer, Scores, join_scores
from pcclass.models.store import ModelInfo, Tensors, read_info, save_model
from pcclass.models.torch_scorer import TorchScorer
from pcclass.runtime import progress
from pcclass.runtime.devices import choose_device
from pcclass.runtime.distributed import on_first_rank, process_group, rank, world_size
from pcclass.runtime.files import StrPath
from pcclass.runtime.openmp import torch_threads
from pcclass.training.any_pose import AnyPose
from pcclass.training.checkpoint import Checkpoint, Position, RunFiles
from pcclass.training.fine_tuning import first_network, open_pretrained
from pcclass.training.learner import Learner, choose_precision
from pcclass.training.loop import Loop
from pcclass.training.objective import WEIGHTS, Batches, Objective, seed_torch
from pcclass.training.options import command, given
from pcclass.training.plan import Job, Request, job_for, new_plan

logger = logging.getLogger(__name__)

# With more points than the network takes, each step draws others.
FEWEST_POINTS_LOADED = 1024
# Until about here, batch norm's running statistics still remember their start, or lag the weights.
STEPS_TO_SETTLE = 200
SETTLING_BATCHES = 8
# Of validation objects, as `unknown`. Chosen on five-shot draws from ModelNet40's training split.
MOST_GIVEN_UP = 0.1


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


@dataclass(frozen=True)
class Controls:
    """How a job is run. These may change when it is resumed."""

    device: str
    precision: str
    cuda_graphs: bool
    checkpoint_every: float


class Validation(NamedTuple):
    """The scores of (m,) rows of `dataset.everything`, from networks that did not learn them."""

    rows: np.ndarray
    scores: Scores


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
    `points`, `optimiser`, `rate`, `weight_decay`, `warmup`, `decay`, `final_rate`, `smoothing`,
    `averaging` and `strangers`.
    """
    request = Request(
        model=model,
        size=size,
        settings=settings or {},
        source=None if start_from is None else open_pretrained(start_from),
        pose=pose,
        preset=recipe or "default",
        overrides={name: value for name, value in sorted(overrides.items()) if value is not None},
        augment=augment or {},
        validation=validation,
        seed=seed,
        time_limit=time_limit,
    )
    device = choose_device(device)
    controls = Controls(device, choose_precision(precision, device), cuda_graphs, checkpoint_every)

    with process_group(device), _own_torch_state(device), ExitStack() as claim:
        points = max(request.recipe("as-saved").points, FEWEST_POINTS_LOADED)
        dataset = load_dataset(data, points=points)
        dataset.require_two_classes()
        default_name = f"{Path(dataset.name).stem}-{request.architecture}.safetensors"
        files = RunFiles(Path(output or default_name))
        on_first_rank(lambda: claim.enter_context(files.claimed(resume, overwrite)))

        earlier = None
        if resume:
            earlier = on_first_rank(lambda: files.earlier_run(request.options, dataset.fingerprint))
        if earlier is None:
            plan = on_first_rank(lambda: new_plan(request, dataset, files.model_digest()))
            _fit(job_for(request, plan, dataset), files, controls, None)
        elif isinstance(earlier, Checkpoint):
            _fit(job_for(request, earlier.plan, dataset), files, controls, earlier)
        accuracy = on_first_rank(lambda: read_info(files.model).training["validation_accuracy"])
    return Trained(files.model, accuracy, dataset.skipped)


@contextmanager
def _own_torch_state(device: str) -> Iterator[None]:
    """Leave the caller's random streams, gradient mode and thread count as they are."""
    cards = [torch.cuda.current_device()] if device == "cuda" else []
    with torch.random.fork_rng(cards), torch.enable_grad(), torch_threads():
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise ModelError("the GPU's memory is full: give a smaller --batch-size") from error


def _fit(job: Job, files: RunFiles, controls: Controls, checkpoint: Checkpoint | None) -> None:
    """Train from `checkpoint`, or from the start; then validate, calibrate and save."""
    learner, batches = _set_up(job, job.kept, controls)
    if checkpoint:
        learner.restore(checkpoint.tensors)
    position = checkpoint.position if checkpoint else Position()
    held_out = _Examiner(job, job.held_out, controls.device) if len(job.held_out) else None
    if (limit := job.request.time_limit) is not None:
        # Each fold then takes as many epochs as this run, on the objects of the other folds.
        limit /= 1 + sum(float(np.mean(job.folds != fold)) for fold in job.fold_numbers)
    validate = held_out.accuracy if held_out else lambda network: None
    loop = Loop(
        job.plan, position, learner, batches, files, validate, limit, controls.checkpoint_every
    )
    if rank() == 0:
        _announce(job, controls, loop)
    loop.run()
    validation = _cross_validate(job, controls, loop.epoch)

    def write_model() -> None:
        network = learner.averaged
        settle_statistics(network, batches, position.step)
        tensors = round_to_half(network) | (_examples(job, job.kept) if validation else {})
        info = replace(_model_info(job), training=_provenance(job, files, controls, loop))
        info = _calibrated(info, job, held_out.validation(network) if held_out else validation)
        files.check_model_is_replaceable(job.plan)
        save_model(files.model, info, tensors)
        files.checkpoint.unlink(missing_ok=True)

    on_first_rank(write_model)


def _model_info(job: Job) -> ModelInfo:
    preprocessing = Preprocessing(job.plan.recipe.points, job.plan.options["pose"])
    return ModelInfo(job.request.architecture, job.plan.config, job.dataset.classes, preprocessing)


def _set_up(job: Job, rows: np.ndarray, controls: Controls) -> tuple[Learner, Batches]:
    """A network at its start, and the batches of the objects at `rows`."""
    info, recipe, seed, device = (
        _model_info(job),
        job.plan.recipe,
        job.request.seed,
        controls.device,
    )
    seed_torch(device, seed, WEIGHTS)
    network: Any = first_network(info, job.request.source).to(device)
    if recipe.points < (fewest := network.fewest_points):
        raise UsageError(f"this network needs at least {fewest} points, not {recipe.points}")
    kind = AnyPose if info.preprocessing.pose == "any" else Objective
    objective = kind(job.dataset.everything.subset(rows), len(info.labels), recipe, device)
    learner = Learner(network, objective.loss, recipe, controls.precision, controls.cuda_graphs)
    return learner, Batches(objective, seed)


def _examples(job: Job, rows: np.ndarray) -> Tensors:
    """What a cross-validated model keeps of the objects at `rows`."""
    split = job.dataset.everything.subset(rows)
    return example_tensors(prepare(split.points, _model_info(job).preprocessing), split.labels)


class _Examiner:
    """Scores networks on the objects at `rows`, met as the finished model will meet them."""

    def __init__(self, job: Job, rows: np.ndarray, device: str) -> None:
        self._info, self._rows, self._device = _model_info(job), rows, device
        self._labels = job.dataset.everything.labels[rows]
        self._batch = prepare(job.dataset.everything.points[rows], self._info.preprocessing)

    def validation(self, network: torch.nn.Module, examples: Tensors | None = None) -> Validation:
        scorer: Scorer = TorchScorer(network, self._info, self._device)
        scorer = WithResemblance(scorer, examples) if examples else scorer
        return Validation(self._rows, scorer.scores(self._batch))

    def accuracy(self, network: torch.nn.Module) -> float:
        answers = self.validation(network).scores.logits.argmax(axis=1)
        return float(np.mean(answers == self._labels))


def _cross_validate(job: Job, controls: Controls, epochs: float) -> Validation | None:
    """Repeat the run without each fold in turn, and score that fold."""
    if not (folds := job.fold_numbers):
        return None
    if rank() == 0:
        logger.info("cross-validating: %d more runs, each without some objects", len(folds))
    parts = []
    with progress.task("Cross-validating", 100, "%") as task:
        for fold in folds:
            learnt = job.kept[job.folds != fold]
            learner, batches = _set_up(job, learnt, controls)
            steps = max(1, round(epochs * batches.per_epoch))
            for step in range(steps):
                learner.step(batches.at(step), step, job.plan.recipe.rate_at(step / steps))
                task.advance(100 / steps / len(folds))
            settle_statistics(learner.averaged, batches, steps)
            examiner = _Examiner(job, job.kept[job.folds == fold], controls.device)
            parts.append(examiner.validation(learner.averaged, _examples(job, learnt)))
    scores = join_scores(part.scores for part in parts)
    if not np.isfinite(scores.logits).all():
        raise ModelError("training diverged in cross-validation: --overwrite with a lower --rate")
    return Validation(np.concatenate([part.rows for part in parts]), scores)


def _calibrated(info: ModelInfo, job: Job, validation: Validation | None) -> ModelInfo:
    """`info` with confidence and `unknown` fitted to `validation`, and a record of that."""
    record: dict[str, Any] = {"validation_objects": 0, "validation_accuracy": None}
    if validation is None:
        logger.warning("nothing was held out: confidence is raw, and no answer is `unknown`")
        return replace(info, training=info.training | record)
    split, scores = job.dataset.everything.subset(validation.rows), validation.scores
    source = job.request.source
    # What the source network learnt looks more familiar than new objects will.
    is_fair = not (source and were_seen(source.info.training.get("seen", {}), split.points).any())
    threshold = min(threshold_for(len(job.kept)), MOST_GIVEN_UP) if is_fair else DEFAULT_THRESHOLD
    calibration = fit_calibration(scores, split.labels, threshold)
    answers = scores.logits.argmax(axis=1)
    if is_fair:
        accuracy = float(np.mean(answers == split.labels))
        record = {"validation_objects": len(split), "validation_accuracy": accuracy}
    if is_fair and job.plan.cross_validated:  # `eval` has no other way to test these objects.
        confidence = calibration.probabilities(scores.logits).max(axis=1).round(6)
        pairs = zip(answers.tolist(), confidence.tolist(), strict=True)
        by_digest = dict(zip(map(str, cloud_digests(split.points)), pairs, strict=True))
        record["cross_validation"] = {"points": split.points.shape[1], "answers": by_digest}
    return replace(info, calibration=calibration, training=info.training | record)


def _announce(job: Job, controls: Controls, loop: Loop) -> None:
    if job.dataset.split_generated and not job.plan.cross_validated:
        logger.info(
            "the data have no test split, so %d of %d objects form a seeded, stratified one",
            len(job.dataset.test),
            len(job.dataset.everything),
        )
    epochs, limit = job.plan.recipe.epochs, loop.time_limit
    ends = [f"{end:g} {unit}" for end, unit in ((epochs, "epochs"), (limit, "s")) if end]
    logger.info(
        "%s %s (%.2f M parameters, pose %s) on %d objects of %d classes%s: %s on %s in %s",
        f"resuming from epoch {loop.epoch:g}:" if loop.position.step else "training",
        job.request.architecture,
        sum(weight.numel() for weight in loop.learner.network.parameters()) / 1e6,
        job.plan.options["pose"],
        len(job.kept),
        len(job.dataset.classes),
        f", {len(job.held_out)} more held out" if len(job.held_out) else "",
        " or ".join(ends),
        controls.device,
        controls.precision,
    )


def _provenance(job: Job, files: RunFiles, controls: Controls, loop: Loop) -> dict[str, Any]:
    """How the model was made, with no path of this machine."""
    dataset, plan, request = job.dataset, job.plan, job.request
    rest = given(data=dataset.name, time_limit=request.time_limit, output=files.model.name)
    record: dict[str, Any] = {
        "size": request.network_size,
        "command": command(plan.options | rest),
        "options": plan.options,
        "recipe": asdict(plan.recipe),
        "seed": request.seed,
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
    }
    used = dataset.everything.points[: len(job.kept) + len(job.held_out)]
    if not dataset.benchmark:
        record["seen"] = seen_record(used)
    if plan.options["pose"] == "upright":
        record["facing"] = facing_of(used)
    return request.source.credited(record) if request.source else record


def settle_statistics(network: torch.nn.Module, batches: Batches, steps_taken: int) -> None:
    """Measure batch norm's statistics afresh, if the run was too short for them to be right."""
    if steps_taken >= STEPS_TO_SETTLE:
        return
    norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm1d)]
    network.train()
    for step in range(min(steps_taken, SETTLING_BATCHES)):
        for norm in norms:
            norm.momentum = 1 / (step + 1)  # A plain mean over the batches.
        network(batches.at(step)[0])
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
