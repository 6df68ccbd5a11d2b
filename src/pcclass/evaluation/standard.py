"""The papers' protocol: top-1 over the real classes, with each cloud taken as it is posed."""

import heapq
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pcclass.datasets import Dataset, load_dataset
from pcclass.datasets.loading import load_again
from pcclass.datasets.named.catalogue import DATASETS
from pcclass.errors import DatasetError, UsageError
from pcclass.evaluation.conditions import Conditions
from pcclass.evaluation.held_out import NO_MATCH, HeldOut, hold_out, match_classes
from pcclass.evaluation.own_models import DEFAULT_POINTS, OwnModel, is_own_model, open_own_model
from pcclass.evaluation.results import Evaluation, Mistake
from pcclass.inference.answers import UNKNOWN
from pcclass.inference.classifier import Classifier, LookingClassifier
from pcclass.inference.loading import chosen_model, load
from pcclass.models import registry
from pcclass.runtime import progress
from pcclass.runtime.files import StrPath
from pcclass.runtime.text import some_of

# Fixed, because the random draws of a seed follow the chunks.
_CHUNK = 256
_CHUNK_OF_OPEN = 16  # It is slow, and the progress bar should move.
_MISTAKES_KEPT = 24


def evaluate(
    model: Classifier | StrPath | Callable[[Any], Any] | None = None,
    data: StrPath = "modelnet40",
    *,
    labels: Sequence[str] | None = None,
    input_points: int | None = None,
    head: str | None = None,
    scales: Sequence[int] | None = None,
    rotate: str = "none",
    corrupt: str | Sequence[str] = (),
    points: int | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Evaluation:
    """Test a model (loaded, named or a file) on the objects of `data` that it did not learn from.

    `rotate` is "none", "up", "so3" or "z-up"; each of `corrupt` is "KIND" or "KIND:AMOUNT";
    `points` thins each cloud. `seed` draws those three, and never moves the data's split.

    The model may be your own `nn.Module`, function or ONNX file, from normalised clouds
    (B, `input_points`, 3) to scores (B, K) for `labels`, which default to the data's classes.
    The model "open" chooses among `labels` too.
    """
    conditions = Conditions.parse(rotate, corrupt, points, seed)
    model = chosen_model(None, labels) if model is None else model
    if is_own_model(model):
        if head is not None or scales is not None or device == "cuda":
            raise UsageError(
                "head, scales and device are for pcclass's models;"
                " a module runs where its weights are, and an ONNX file on the CPU"
            )
        with open_own_model(model, input_points, seed) as own:
            dataset = load_dataset(data, points=own.points)
            own = replace(own, labels=tuple(labels or own.labels or dataset.classes))
            return _test(own.name, hold_out(own, dataset, data), dataset, conditions)
    if input_points is not None:
        raise UsageError("a pcclass model has its own count of input points")
    if model == registry.OPEN:
        dataset = load_dataset(data)
        labels = labels or [name for name in dataset.classes if name != UNKNOWN]
        model = load(registry.OPEN, head=head, device=device, scales=scales, labels=labels)
        return _test(registry.OPEN, hold_out(model, dataset, data), dataset, conditions)
    if labels is not None:
        raise UsageError("this model has its classes already; labels go with open or your own")

    name, classifier, is_built_from_data = _opened(model, data, head, scales, device)
    if isinstance(data, str) and data in DATASETS:  # Before a download, as --data may be missing.
        _require_shared_class(DATASETS[data].classes, classifier.labels, data)
    is_open = classifier.info.architecture == registry.OPEN
    count = DEFAULT_POINTS if is_open else classifier.info.preprocessing.points
    dataset = load_again(data, count) if is_built_from_data else load_dataset(data, points=count)
    return _test(name, hold_out(classifier, dataset, data), dataset, conditions)


def _opened(
    model: Any, data: StrPath, head: str | None, scales: Sequence[int] | None, device: str
) -> tuple[str, Classifier, bool]:
    """The model's name for a reader, its classifier, and whether that was built from `data`."""
    is_built_from_data = False
    if not isinstance(model, Classifier):
        entry = registry.find(model)
        name, is_built_from_data = entry.name, entry.path is None
        bank_data = data if is_built_from_data else None
        model = load(model, data=bank_data, head=head, device=device, scales=scales)
    elif head is None and scales is None and device == "auto":
        name = model.info.architecture
    else:
        raise UsageError("a loaded model has its head, scales and device: give them to load")
    if model.info.architecture == "bank":
        name += f" ({model.info.config['head']})"
    elif model.scales is not None:
        name += f" (scales {', '.join(map(str, model.scales))})"
    return name, model, is_built_from_data


def _test(name: str, held_out: HeldOut, dataset: Dataset, conditions: Conditions) -> Evaluation:
    model = held_out.model
    if held_out.recorded and conditions.change_clouds:
        raise DatasetError(
            f"the network learnt from every object of {dataset.name}. To test it on changed"
            " clouds, give other objects, or train with --validation 0.1, which keeps a test split"
        )
    held_out, truth, left_out = _of_known_classes(held_out, dataset)
    predicted, confidence, mistakes, seconds = _classify(held_out, dataset, truth, conditions)
    return Evaluation(
        model=name,
        data=dataset.name,
        conditions=conditions,
        labels=model.labels,
        names=[held_out.split.names[row] for row in held_out.rows],
        truth=truth,
        predicted=predicted,
        confidence=confidence,
        clouds_per_second=len(truth) / seconds,
        worst_mistakes=mistakes,
        y_up=dataset.benchmark,
        left_out=left_out,
        notes=held_out.notes + _caveats(model, dataset, conditions, left_out),
        skipped=dataset.skipped,
    )


def _of_known_classes(
    held_out: HeldOut, dataset: Dataset
) -> tuple[HeldOut, np.ndarray, dict[str, int]]:
    """Keep the objects whose class the model has. Also gives their labels, and who is left out."""
    labels, classes = held_out.model.labels, held_out.split.labels[held_out.rows]
    if not len(classes):
        raise DatasetError(f"{dataset.name} has no objects to test")
    truth = match_classes(dataset.classes, labels)[classes]
    known = truth != NO_MATCH
    left_out = dict(Counter(dataset.classes[k] for k in classes[~known]))
    _require_shared_class([dataset.classes[k] for k in np.unique(classes)], labels, dataset.name)
    return held_out._replace(rows=held_out.rows[known]), truth[known], left_out


def _require_shared_class(classes: Sequence[str], labels: Sequence[str], data: str) -> None:
    if (match_classes(classes, labels) == NO_MATCH).all():
        raise UsageError(
            f"the model has none of the classes in {data} ({some_of(classes)});"
            f" its own are {some_of(labels)}. Choose a --model and --data that belong together"
        )


def _classify(
    held_out: HeldOut, dataset: Dataset, truth: np.ndarray, conditions: Conditions
) -> tuple[np.ndarray, np.ndarray, list[Mistake], float]:
    """Return each object's answer and confidence, the worst mistakes and the model's seconds."""
    model, split, rows, _, recorded = held_out
    labels = model.labels
    rng = np.random.default_rng(conditions.seed)
    predicted, confidence = np.empty(len(rows), np.int64), np.empty(len(rows))
    mistakes: list[Mistake] = []
    seconds = 0.0

    def scored(
        rows: np.ndarray, clouds: list[np.ndarray], task: progress.Task
    ) -> Iterator[np.ndarray]:
        size = _CHUNK_OF_OPEN if isinstance(model, LookingClassifier) else _CHUNK
        for part in (slice(start, start + size) for start in range(0, len(rows), size)):
            if isinstance(model, LookingClassifier) and not conditions.change_clouds:
                files = dataset.sources(split, rows[part])
                yield model.probabilities_of(files, dataset.columns)
            else:
                yield model.probabilities(clouds[part])
            task.advance(len(rows[part]))

    with progress.task("Testing", len(rows), "clouds") as task:
        if isinstance(model, Classifier):
            model.expect(len(rows))
        model.probabilities(split.points[rows[:1]])  # Starting up is not part of the speed.
        for start in range(0, len(rows), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            clouds = conditions.apply(split.points[rows[chunk]], rng)
            began = time.perf_counter()
            probabilities = np.concatenate(list(scored(rows[chunk], clouds, task)))
            seconds += time.perf_counter() - began
            predicted[chunk], confidence[chunk] = probabilities.argmax(1), probabilities.max(1)
            if recorded:  # The model ran only to be timed.
                answers = [recorded[split.names[row]] for row in rows[chunk]]
                predicted[chunk], confidence[chunk] = zip(*answers, strict=True)
            for i in start + np.flatnonzero(predicted[chunk] != truth[chunk]):
                names = split.names[rows[i]], labels[truth[i]], labels[predicted[i]]
                mistakes.append(Mistake(*names, float(confidence[i]), clouds[i - start].copy()))
            mistakes = heapq.nlargest(_MISTAKES_KEPT, mistakes, key=lambda each: each.confidence)
    return predicted, confidence, mistakes, seconds


def _caveats(
    model: Classifier | OwnModel, dataset: Dataset, conditions: Conditions, left_out: dict[str, int]
) -> list[str]:
    notes = []
    if left_out:
        notes.append(
            f"Objects of classes that the model lacks are left out: {sum(left_out.values()):,},"
            f" of {some_of(list(left_out))}."
        )
    if dataset.skipped:
        notes.append(f"Objects that could not be read are left out: {len(dataset.skipped):,}.")
    is_upright = isinstance(model, Classifier) and model.info.preprocessing.pose == "upright"
    if is_upright and not dataset.benchmark:
        notes.append("This model needs y up. Unlike predict, eval takes each object as saved.")
    if isinstance(model, LookingClassifier) and conditions.change_clouds:
        notes.append("The model saw bare points here, without the files' faces and colours.")
    if conditions.rotate == "up" and not dataset.benchmark:
        notes.append("Objects were turned about y, whichever way is up in these files.")
    return notes
