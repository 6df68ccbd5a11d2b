"""A run's files: the checkpoint with all that resuming needs, the log and the model."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pcclass.errors import ModelError, UsageError
from pcclass.models.store import MODEL_FILE, ModelInfo, read_info
from pcclass.runtime.files import OutputKind, errors_naming, marked_with
from pcclass.training.options import Options, differences
from pcclass.training.recipes import Augmentation, Recipe

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
METADATA_KEY = "pcclass-checkpoint"
_CHECKPOINT = OutputKind(
    "a checkpoint", marked_with(rb'^.{8}\{"__metadata__":\{"pcclass-checkpoint":')
)
_LOG = OutputKind(
    "a training log", marked_with(rb'^\{"epoch": [^\n]*"done": [^\n]*"clouds_per_second"')
)
# A lap longer than both of these was mostly a pause (SIGSTOP, a closed lid), and is cut short.
LONGEST_LAP_SECONDS = 5.0
LONGEST_LAP_STEPS = 10


@dataclass
class Position:
    """All that a run must remember besides its tensors."""

    step: int = 0
    seconds: float = 0.0
    time_spent: float = 0.0  # The share of the schedule that the time limit has used up.
    loss_sum: float = 0.0  # Since the last record.
    records: list[dict[str, Any]] = field(default_factory=list)

    def add_lap(self, seconds: float, steps: int, time_limit: float | None) -> None:
        """Count the time that the last `steps` steps took."""
        usual = steps * self.seconds / self.step
        seconds = min(seconds, max(LONGEST_LAP_SECONDS, LONGEST_LAP_STEPS * usual))
        if time_limit is not None:
            # What is left of the schedule is spread over the time left, so a resumed run may be
            # given another limit without a jump in the learning rate.
            left = time_limit - self.seconds
            rest = 1 - self.time_spent
            self.time_spent = 1.0 if seconds >= left else self.time_spent + rest * seconds / left
        self.seconds += seconds

    def progress(self, total_steps: int | None) -> float:
        """The share of the schedule that is done: by steps or by time, whichever is ahead."""
        return max(self.time_spent, self.step / total_steps if total_steps else 0.0)


@dataclass(frozen=True)
class Plan:
    """What a run was asked for, and what that meant when it started.

    A resumed run takes `config` and `recipe` from here, whatever the presets have since become.
    """

    options: Options
    fingerprint: str
    config: dict[str, Any]
    recipe: Recipe
    cross_validated: bool = False  # Every object is learnt, and further runs measure the model.
    # The digest of the model that the run may replace: empty for none, and None if not recorded.
    replaces: str | None = None


@dataclass(frozen=True)
class Checkpoint:
    """A run between two steps."""

    plan: Plan
    position: Position
    tensors: dict[str, Tensor]


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` whole, or leave the last one as it was."""
    header = {
        "format_version": FORMAT_VERSION,
        "plan": asdict(checkpoint.plan),
        "position": vars(checkpoint.position),
    }
    tensors = {name: tensor.contiguous() for name, tensor in checkpoint.tensors.items()}
    with _CHECKPOINT.writing(path) as temporary:
        temporary.write_bytes(save(tensors, {METADATA_KEY: json.dumps(header)}))


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint onto the CPU."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[METADATA_KEY])
            # Copied, because the file is replaced while its tensors are still in use.
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
        if header["format_version"] > FORMAT_VERSION:
            raise ModelError(f"{path} was written by a newer pcclass; upgrade to resume it")
        plan, recipe = header["plan"], header["plan"]["recipe"]
        recipe = Recipe(**recipe | {"augmentation": Augmentation(**recipe["augmentation"])})
        position = Position(**header["position"])
        return Checkpoint(Plan(**plan | {"recipe": recipe}), position, tensors)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{path} is damaged, or is not a pcclass checkpoint") from error


@dataclass(frozen=True)
class RunFiles:
    """The model file, and the checkpoint and the log beside it."""

    model: Path

    @property
    def checkpoint(self) -> Path:
        return self._beside("checkpoint")

    @property
    def log(self) -> Path:
        return self._beside("log.jsonl")

    def _beside(self, suffix: str) -> Path:
        return self.model.with_name(f"{self.model.name.removesuffix('.safetensors')}.{suffix}")

    def _has_model(self) -> bool:
        return self.model.exists() and self.model.stat().st_size > 0

    def model_digest(self) -> str:
        """What tells the model file from any other, or "" if there is none."""
        return hashlib.sha256(self.model.read_bytes()).hexdigest() if self._has_model() else ""

    @contextmanager
    def claimed(self, resume: bool, overwrite: bool) -> Iterator[None]:
        """Keep other runs from these names, and refuse to destroy earlier work unasked."""
        if resume and overwrite:
            raise UsageError("--resume continues a run and --overwrite discards it: choose one")
        if self.model.exists() and not self.model.is_file():
            raise UsageError(f"{self.model} is not a plain file; give -o the model's file name")
        # Beside the model, since runs on other machines may share no other folder.
        path = self.model.with_name(f".{self._beside('lock').name}")
        lock = filelock.FileLock(path)
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            raise UsageError(f"another run is writing {self.model}: give another -o") from None
        except (OSError, NotImplementedError):  # No locks here; the check before saving holds.
            pass
        try:
            self._check_writable(resume, overwrite)
            yield
        finally:
            with suppress(OSError):
                path.unlink()
            lock.release()

    def _check_writable(self, resume: bool, overwrite: bool) -> None:
        MODEL_FILE.check(self.model)
        _LOG.check(self.log)
        if resume:
            return
        _CHECKPOINT.check(self.checkpoint)
        if self.checkpoint.exists() and not overwrite:
            raise UsageError(
                f"{self.checkpoint} holds an unfinished run: continue it with --resume,"
                " discard it with --overwrite, or give another -o"
            )
        if self._has_model() and not overwrite:
            raise UsageError(
                f"{self.model} exists: replace it with --overwrite, or give another -o"
            )

    def check_model_is_replaceable(self, plan: Plan) -> None:
        """Refuse to replace a file that came after the run began, unless the run wrote it."""
        if plan.replaces is None or self.model_digest() in ("", plan.replaces):
            return
        with suppress(ModelError):
            training = read_info(self.model).training
            if (training.get("options"), training.get("fingerprint")) == (
                plan.options,
                plan.fingerprint,
            ):
                return
        raise UsageError(
            f"{self.model} was written by something else since this run began. The run is kept in"
            f" {self.checkpoint}: move the other file away, then repeat the command with --resume"
        )

    def earlier_run(
        self, options: Callable[[str], Options], fingerprint: str
    ) -> Checkpoint | ModelInfo | None:
        """The run to resume: its checkpoint, or its model if it has finished.

        `options` gives this run's options, from the pose that the earlier one chose.
        """
        if self.checkpoint.exists():
            checkpoint = load_checkpoint(self.checkpoint)
            was = checkpoint.plan
            _check_same(self.checkpoint, was.options, was.fingerprint, options, fingerprint)
            self.check_model_is_replaceable(was)
            return checkpoint
        if not self._has_model():
            logger.warning("there is no %s to resume, so training starts afresh", self.checkpoint)
            return None
        info = read_info(self.model)
        if "options" not in (training := info.training):
            raise UsageError(f"cannot resume: {self.model} was not written by pcclass train")
        _check_same(self.model, training["options"], training["fingerprint"], options, fingerprint)
        logger.info("%s is already finished", self.model)
        return info

    def write_log(self, records: list[dict[str, Any]]) -> None:
        """Start the log with `records`, dropping lines from steps that will be taken again."""
        with _LOG.writing(self.log) as temporary:
            temporary.write_text("".join(json.dumps(record) + "\n" for record in records))

    def append_log(self, record: dict[str, Any]) -> None:
        """Add a line to the log."""
        with errors_naming(self.log), self.log.open("a") as log:
            print(json.dumps(record), file=log)

    def read_log(self) -> list[dict[str, Any]]:
        """The log's records."""
        return [json.loads(line) for line in self.log.read_text().splitlines()]


def _check_same(
    path: Path,
    options: Options,
    fingerprint: str,
    new_options: Callable[[str], Options],
    new_fingerprint: str,
) -> None:
    if changes := differences(options, new_options(options["pose"])):
        raise UsageError(
            f"cannot resume: {path} was trained with {', '.join(changes)}."
            " Repeat its options, or start a new run from a finished model with --from"
        )
    if fingerprint != new_fingerprint:
        raise UsageError(f"cannot resume: the data have changed since {path} was written")
