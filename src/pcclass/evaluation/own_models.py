"""A researcher's own PyTorch module, function or ONNX file, made ready to test."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from pcclass.clouds.normalise import Clouds, Preprocessing, prepare
from pcclass.errors import ModelError, UsageError
from pcclass.models.onnx_scorer import import_onnxruntime
from pcclass.models.scoring import log_softmax
from pcclass.runtime import threads

DEFAULT_POINTS = 1024
_BATCH = 32
_ONNX_TYPES = {"tensor(float)": "f4", "tensor(double)": "f8", "tensor(float16)": "f2"}


@dataclass(frozen=True)
class OwnModel:
    """`run` takes normalised (B, `points`, 3) clouds to (B, K) scores in the order of `labels`."""

    name: str
    run: Callable[[np.ndarray], np.ndarray]
    points: int
    labels: Sequence[str] = ()  # Empty if the model does not name its classes.

    def probabilities(self, clouds: Clouds) -> np.ndarray:
        """(B, K) probabilities of (B, N, 3) clouds, taken as posed."""
        points = prepare(clouds, Preprocessing(self.points, "as-saved")).points
        batches = np.split(points, range(_BATCH, len(points), _BATCH))
        scores = np.concatenate([self._scores(batch) for batch in batches])
        if scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=0.01):
            return scores
        return np.exp(log_softmax(scores))

    def _scores(self, points: np.ndarray) -> np.ndarray:
        scores = np.asarray(self.run(points), np.float64)
        if scores.shape != (len(points), len(self.labels)):
            raise ModelError(
                f"{self.name} gave scores of shape {scores.shape} for {len(points)} clouds and"
                f" {len(self.labels)} classes; if its classes are others, name them with --labels"
            )
        if not np.isfinite(scores.max(axis=1)).all():
            raise ModelError(f"{self.name} gave scores that are NaN or infinite")
        return scores


def is_own_model(model: object) -> bool:
    """Whether `model` is for `open_own_model`, not `pcclass.load`."""
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix.lower() == ".onnx"
    return callable(model)


@contextmanager
def open_own_model(model: Any, points: int | None, seed: int) -> Iterator[OwnModel]:
    """Make `model` ready for clouds of `points` points. A module is left as it was found."""
    if not callable(model):
        yield _onnx_model(Path(model), points)
        return
    import torch

    from pcclass.runtime.openmp import torch_threads

    is_module = isinstance(model, torch.nn.Module)
    weights = chain(model.parameters(), model.buffers()) if is_module else ()
    like = next(
        (weight for weight in weights if weight.is_floating_point()), torch.empty(0).float()
    )

    def run(clouds: np.ndarray) -> np.ndarray:
        with torch.no_grad(), torch_threads():
            scores = model(torch.from_numpy(clouds).to(like))
        if isinstance(scores, tuple):  # PointNet also returns its feature transform.
            scores = scores[0]
        if not isinstance(scores, torch.Tensor | np.ndarray | list):
            raise ModelError(f"{name} gave a {type(scores).__name__}, not scores (B, classes)")
        return scores.cpu().double().numpy() if torch.is_tensor(scores) else np.asarray(scores)

    name = getattr(model, "__name__", type(model).__name__)
    with (
        _evaluating(model) if is_module else nullcontext(),
        torch.random.fork_rng([like.device] if like.is_cuda else []),
    ):
        torch.default_generator.manual_seed(seed)  # Many networks sample their centres at random.
        if like.is_cuda:
            torch.cuda.default_generators[like.device.index].manual_seed(seed)
        yield OwnModel(name, run, points or DEFAULT_POINTS, tuple(getattr(model, "labels", ())))


@contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    with suppress(NotImplementedError):  # A module from torch.export has one mode.
        module.eval()
    try:
        yield
    finally:
        for part, training in modes:
            if part.training != training:
                part.train(training)


def _onnx_model(path: Path, points: int | None) -> OwnModel:
    if not path.is_file():
        raise ModelError(f"{path}: there is no such model file")
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads.thread_count(), 4
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise ModelError(f"{path}: onnxruntime cannot open it: {error}") from error

    inputs = session.get_inputs()
    shape = inputs[0].shape if len(inputs) == 1 and inputs[0].type in _ONNX_TYPES else []
    if len(shape) != 3 or 3 not in shape[1:]:
        found = ", ".join(f"{each.type} {each.shape}" for each in inputs)
        raise ModelError(f"{path} must take one float input, (B, N, 3) or (B, 3, N), not {found}")
    channels_first = shape[2] != 3
    # A size that is free has a name instead of a number.
    batch, count = (
        n if isinstance(n, int) else None for n in (shape[0], shape[1 + channels_first])
    )
    if count and points not in (None, count):
        raise UsageError(f"{path} takes {count} points, not {points}")

    def run_batch(clouds: np.ndarray) -> np.ndarray:
        full = np.resize(clouds, (batch or len(clouds), *clouds.shape[1:]))
        full = full.transpose(0, 2, 1) if channels_first else full
        feed = {inputs[0].name: np.ascontiguousarray(full, _ONNX_TYPES[inputs[0].type])}
        try:
            return session.run(None, feed)[0][: len(clouds)]
        except Exception as error:
            raise ModelError(f"{path} fails on clouds of shape {full.shape}: {error}") from error

    def run(clouds: np.ndarray) -> np.ndarray:
        starts = range(0, len(clouds), size := batch or len(clouds))
        return np.concatenate([run_batch(clouds[start : start + size]) for start in starts])

    labels: Sequence[str] = ()
    if (metadata := session.get_modelmeta()).producer_name == "pcclass":
        labels = tuple(json.loads(metadata.custom_metadata_map["labels"]))
        count = count or int(metadata.custom_metadata_map["points"])
    return OwnModel(path.name, run, points or count or DEFAULT_POINTS, labels)
