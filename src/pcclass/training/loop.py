"""The training loop: steps, records and checkpoints."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch

from pcclass.errors import ModelError
from pcclass.runtime import progress
from pcclass.runtime.distributed import gather, rank
from pcclass.training.checkpoint import Checkpoint, Plan, Position, RunFiles, save_checkpoint
from pcclass.training.interrupts import deferred_signals
from pcclass.training.learner import Learner
from pcclass.training.objective import Batches

logger = logging.getLogger(__name__)

# Reading the loss waits for the card, which would leave it idle while the next step is queued.
CUDA_STEPS_BETWEEN_LOOKS = 16
MOST_RECORDS = 1000
VALIDATIONS = 20
EPOCHS_ALWAYS_VALIDATED = 3


@dataclass
class Loop:
    """Takes a run from `position` to the end of its schedule."""

    plan: Plan
    position: Position
    learner: Learner
    batches: Batches
    files: RunFiles
    validate: Callable[[torch.nn.Module], float | None]
    time_limit: float | None
    checkpoint_every: float

    @property
    def done(self) -> float:
        """The share of the schedule that is behind."""
        epochs = self.plan.recipe.epochs
        return self.position.progress(epochs and epochs * self.batches.per_epoch)

    @property
    def epoch(self) -> float:
        """The passes made over the data."""
        return round(self.position.step / self.batches.per_epoch, 3)

    def run(self) -> None:
        """Train. On Ctrl-C or SIGTERM, save a checkpoint and then let the signal through."""
        position = self.position
        bar = progress.task("Training", 100, "%")
        rest = 1 - self.done  # The bar covers this sitting, so that its time left is right.
        with (
            deferred_signals() as signals,
            bar if rank() == 0 else nullcontext(progress.Task()) as task,
        ):
            self._save()  # At once, to show that it can be written.
            if rank() == 0:
                self.files.write_log(position.records)
            saved_at, lap_start = position.seconds, time.monotonic()
            while (before := self.done) < 1:
                losses = self._steps()
                loss, now = losses.sum().item(), time.monotonic()
                # Every process follows the first one's clock, so all take the same steps.
                sums, laps, stops = zip(*gather((loss, now - lap_start, signals[:1])), strict=True)
                loss, lap_start = sum(sums) / len(sums), now
                if not math.isfinite(loss):
                    raise self._diverged()
                position.loss_sum += loss
                position.add_lap(laps[0], len(losses), self.time_limit)
                task.advance(100 * (self.done - before) / rest)
                task.describe(f"Epoch {math.ceil(self.epoch)}, loss {loss / len(losses):.3f}")
                if position.step % self.batches.per_epoch == 0 or self.done >= 1:
                    self._record()
                if any(stops):
                    signals.extend(max(stops))
                    self._save()
                    if rank() == 0:
                        logger.info("stopped in epoch %g; --resume continues from here", self.epoch)
                    return
                if self.done >= 1 or position.seconds - saved_at >= self.checkpoint_every:
                    self._save()
                    saved_at = position.seconds

    def _steps(self) -> torch.Tensor:
        """Take a few steps, never past the end of an epoch, and return their losses."""
        position, per_epoch = self.position, self.batches.per_epoch
        most = CUDA_STEPS_BETWEEN_LOOKS if self.learner.device.type == "cuda" else 1
        count = min(most, per_epoch - position.step % per_epoch)
        losses = torch.empty(count, device=self.learner.device)
        for index in range(count):
            batch = self.batches.at(position.step)
            rate = self.plan.recipe.rate_at(self.done)
            losses[index] = self.learner.step(batch, position.step, rate)
            position.step += 1
        return losses

    def _record(self) -> None:
        position, recipe, done = self.position, self.plan.recipe, self.done
        last = position.records[-1] if position.records else {"step": 0, "seconds": 0, "done": 0}

        def passed(marks: int) -> bool:
            return int(done * marks) > int(last["done"] * marks)

        is_shown = passed(VALIDATIONS) or self.epoch <= EPOCHS_ALWAYS_VALIDATED
        if not (is_shown or passed(MOST_RECORDS)):
            return
        steps, seconds = position.step - last["step"], position.seconds - last["seconds"]
        record: dict[str, Any] = {
            "epoch": self.epoch,
            "step": position.step,
            "done": done,
            "seconds": round(position.seconds, 3),
            "rate": recipe.rate_at(done),
            "loss": round(position.loss_sum / steps, 5),
            "clouds_per_second": round(steps * recipe.batch_size / max(seconds, 1e-3), 1),
        }
        position.records.append(record)
        position.loss_sum = 0.0
        if rank() != 0:
            return
        if is_shown:
            line = f"epoch {self.epoch:g}: loss {record['loss']:.3f}"
            if (accuracy := self.validate(self.learner.averaged)) is not None:
                record["validation_accuracy"] = accuracy
                line += f", validation accuracy {accuracy:.1%}"
            left = timedelta(seconds=round(position.seconds * (1 - done) / done))
            logger.info("%s, %.0f clouds/s, %s left", line, record["clouds_per_second"], left)
        self.files.append_log(record)

    def _save(self) -> None:
        if not all(gather(self.learner.is_finite())):
            raise self._diverged()
        if rank() == 0:
            checkpoint = Checkpoint(self.plan, self.position, self.learner.state())
            save_checkpoint(self.files.checkpoint, checkpoint)

    def _diverged(self) -> ModelError:
        return ModelError(
            f"training diverged at step {self.position.step}: the loss or a weight is NaN or"
            f" infinite. The last good checkpoint is kept in {self.files.checkpoint};"
            " try --resume --precision fp32, or --overwrite with a lower --rate"
        )
