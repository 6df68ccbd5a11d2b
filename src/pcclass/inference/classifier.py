"""A loaded model, and what users do with it."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar, cast

import numpy as np

from pcclass.clouds.cloud import Cloud
from pcclass.clouds.normalise import Batch, Clouds, prepare
from pcclass.clouds.rotations import turn_to_y_up
from pcclass.errors import ReadError, UsageError
from pcclass.inference.answers import UNKNOWN, Answer, Embedding, Failure, Guess
from pcclass.inference.batches import Reading, ReadOptions, Source, read_and_look, read_batches
from pcclass.inference.scorers import open_scorer
from pcclass.inference.upright import find_pose
from pcclass.io.columns import parse_columns
from pcclass.models.scoring import Scorer, Scores, join_scores
from pcclass.models.store import ModelInfo, Tensors
from pcclass.runtime import devices

if TYPE_CHECKING:
    from pcclass.models.image_text.viewer import Viewer

Result = TypeVar("Result")
Errors = Literal["raise", "return"]
_BATCH = {"cpu": 128, "cuda": 1024}
# These hold a session or a card's memory, so a copy or a moved classifier opens its own.
_ON_DEVICE = ("scorer", "viewer")


class Verdicts(NamedTuple):
    """What a model makes of B objects."""

    probabilities: np.ndarray  # (B, K)
    familiarity: np.ndarray  # (B,) from 0 to 1
    clouds: list[np.ndarray]  # each (n, 3), posed as the model took it


class Classifier:
    """Says what objects files and arrays hold. Get one from `pcclass.load`."""

    _cost = 1  # Of an object on a CPU, beside a cloud in a point network.
    # More hasten a lone object under `open`. But many go faster with a thread each, and
    # onnxruntime's own threads do not survive a fork, so only the command raises this.
    threads_an_object = 1

    def __init__(
        self,
        info: ModelInfo,
        tensors: Tensors,
        device: str = "auto",
        scales: Sequence[int] | None = None,
    ) -> None:
        if scales is not None and "scales" not in info.config:
            raise UsageError("scales apply only to a network that has them, such as PointFormer")
        self.info = info
        self.tensors = tensors
        self.scales = scales
        self.requested_device = device
        self.device = devices.choose_device(device, 0)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _ON_DEVICE}

    @property
    def labels(self) -> tuple[str, ...]:
        """The model's classes."""
        return self.info.labels

    @functools.cached_property
    def scorer(self) -> Scorer:
        """The bank or network behind this classifier."""
        return open_scorer(self.info, self.tensors, self.device, self.scales)

    def expect(self, cloud_count: int | None) -> None:
        """Move to the device that suits a job of `cloud_count` clouds (None: a long job)."""
        cloud_count = cloud_count and cloud_count * self._cost
        # Asking PyTorch about CUDA means importing it, which a machine with no driver is spared.
        movable = self.device == "cpu" and self.requested_device == "auto"
        if movable and devices.repays_cuda(cloud_count) and devices.has_nvidia_driver():
            self.device = devices.choose_device("auto", cloud_count)
            for name in _ON_DEVICE if self.device != "cpu" else ():
                vars(self).pop(name, None)

    def predict(
        self,
        source: Source,
        *,
        top: int = 3,
        up: str | None = None,
        threshold: float | None = None,
        format: str | None = None,
        columns: str | None = None,
        seed: int = 0,
    ) -> Answer:
        """Classify one file or (N, 3) array. The options are those of `predict_many`."""
        answers = self.predict_many(
            [source], top=top, up=up, threshold=threshold, format=format, columns=columns, seed=seed
        )
        first, *others = itertools.islice(answers, 2)
        if others:
            raise UsageError(f"{first.path} holds several clouds: use predict_many")
        assert isinstance(first, Answer)
        return first

    def predict_many(
        self,
        sources: Iterable[Source],
        *,
        top: int = 3,
        up: str | None = None,
        threshold: float | None = None,
        format: str | None = None,
        columns: str | None = None,
        seed: int = 0,
        errors: Errors = "raise",
    ) -> Iterator[Answer | Failure]:
        """Yield an answer for each cloud of each path, stream, array or `Cloud`, in order.

        `up` names the input's up axis for a model that needs an upright object; left out, it is
        found. Clouds of lower familiarity than `threshold` are "unknown". With `errors="return"`,
        an unreadable source gives a `Failure` and the rest go on. Paths are read ahead on other
        threads, so a file must stay as it is until its answer has come.
        """
        if top < 1:
            raise UsageError(f"top must be at least 1, not {top}")
        if threshold is None:
            threshold = self.info.calibration.threshold
        if not 0 <= threshold <= 1:
            raise UsageError(f"the threshold must lie between 0 and 1, not {threshold}")
        answer = functools.partial(self._answer, top=top, threshold=threshold)
        return self._stream(answer, sources, up, format, columns, seed, errors)

    def embed_many(
        self,
        sources: Iterable[Source],
        *,
        up: str | None = None,
        format: str | None = None,
        columns: str | None = None,
        seed: int = 0,
        errors: Errors = "raise",
    ) -> Iterator[Embedding | Failure]:
        """Yield a vector of unit length for each cloud. The options are those of `predict_many`."""
        return self._stream(self._embed, sources, up, format, columns, seed, errors)

    def prepare(self, clouds: Clouds) -> Batch:
        """Normalise (B, N, 3) clouds as this model needs them."""
        return prepare(clouds, self.info.preprocessing)

    def scores(self, clouds: Clouds) -> Scores:
        """Raw scores of (B, N, 3) clouds, taken as posed and uncleaned."""
        return join_scores(self.scorer.scores(batch) for batch in self._batches(clouds))

    def probabilities(self, clouds: Clouds) -> np.ndarray:
        """(B, K) calibrated probabilities of (B, N, 3) clouds, taken as posed and uncleaned."""
        return self.info.calibration.probabilities(self.scores(clouds).logits)

    def features(self, clouds: Clouds) -> np.ndarray:
        """(B, D) features of (B, N, 3) clouds, taken as posed and uncleaned."""
        return np.concatenate([self.scorer.features(batch) for batch in self._batches(clouds)])

    def _batches(self, clouds: Clouds) -> Iterator[Batch]:
        if not len(clouds):
            raise UsageError("expected at least one cloud")
        self.expect(len(clouds))
        size = _BATCH[self.device]
        for start in range(0, len(clouds), size):
            yield self.prepare(clouds[start : start + size])

    def _stream(
        self,
        process: Callable[[list[Reading], str | None], Iterator[Result]],
        sources: Iterable[Source],
        up: str | None,
        format: str | None,
        columns: str | None,
        seed: int,
        errors: Errors,
    ) -> Iterator[Result | Failure]:
        if isinstance(sources, str | os.PathLike):
            raise UsageError("expected several sources; put a single path in a list")
        if errors not in ("raise", "return"):
            raise UsageError(f"errors must be 'raise' or 'return', not {errors!r}")
        up = None if up == "auto" else up
        if up is not None:
            turn_to_y_up(up)  # Refuses a wrong name before anything is read.
            if self.info.preprocessing.pose == "as-saved":
                raise UsageError(
                    "this model takes objects posed like its training files; drop --up"
                )
        if columns is not None:
            parse_columns(columns)
        options = ReadOptions(self.info.preprocessing.points, format, columns, seed)
        self.expect(len(sources) if isinstance(sources, Sized) else 0)

        def results() -> Iterator[Result | Failure]:
            done = 0
            for batch in self._read(sources, options, up):
                done += len(batch)
                self.expect(done)
                processed = process([item for item in batch if isinstance(item, Reading)], up)
                for item in batch:
                    if isinstance(item, Reading):
                        yield next(processed)
                    elif errors == "return":
                        yield item
                    else:
                        raise ReadError(f"{item.path}: {item.error}" if item.path else item.error)

        return results()

    def _answer(
        self, readings: list[Reading], up: str | None, top: int, threshold: float
    ) -> Iterator[Answer]:
        for reading, row, rank, points in zip(readings, *self._verdicts(readings, up), strict=True):
            best = np.argsort(-row, kind="stable")[:top]
            guesses = [Guess(self.labels[index], float(row[index])) for index in best]
            label = UNKNOWN if rank < threshold else guesses[0].label
            place = reading.path, reading.cloud.index
            views = reading.sight.pictures if reading.sight else ()
            yield Answer(label, guesses[0].confidence, guesses, float(rank), *place, points, views)

    def _embed(self, readings: list[Reading], up: str | None) -> Iterator[Embedding]:
        vectors = self._vectors(readings, up).astype(np.float32)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        for reading, vector in zip(readings, vectors, strict=True):
            yield Embedding(reading.path, reading.cloud.index, vector)

    # The three steps that a `LookingClassifier` takes in its own way.

    def _read(
        self, sources: Iterable[Source], options: ReadOptions, up: str | None
    ) -> Iterator[list[Reading | Failure]]:
        return read_batches(sources, options, _BATCH[self.device])

    def _verdicts(self, readings: list[Reading], up: str | None) -> Verdicts:
        clouds, scores = self._posed(readings, up)
        logits, familiarity = scores or self.scores(clouds)
        calibration = self.info.calibration
        return Verdicts(calibration.probabilities(logits), calibration.rank(familiarity), clouds)

    def _vectors(self, readings: list[Reading], up: str | None) -> np.ndarray:
        return self.features(self._posed(readings, up)[0])

    def _posed(
        self, readings: list[Reading], up: str | None
    ) -> tuple[list[np.ndarray], Scores | None]:
        """The clouds as the model takes them, and their scores if posing them gave those."""
        clouds = [reading.cloud for reading in readings]
        if self.info.preprocessing.pose != "upright":
            return [cloud.points for cloud in clouds], None
        # Reading has already turned a file whose format declares its up axis.
        turn = turn_to_y_up(up or "y")
        stood = [cloud.points if cloud.upright else cloud.points @ turn for cloud in clouds]
        return find_pose(stood, self.info, self.scores, up)


class LookingClassifier(Classifier):
    """One that also sees faces and colours: the model `open`, or a bank made with it."""

    _cost = 30

    @functools.cached_property
    def viewer(self) -> "Viewer":
        """What turns an object into a vector."""
        raise NotImplementedError

    def probabilities_of(
        self, sources: Iterable[str | np.ndarray], columns: str | None = None
    ) -> np.ndarray:
        """(B, K) probabilities of (N, 3) clouds, or of files of one object each with `columns`."""
        objects = (Cloud(each) if isinstance(each, np.ndarray) else each for each in sources)
        answers = self.predict_many(objects, top=len(self.labels), columns=columns)
        found = ({g.label: g.confidence for g in cast(Answer, a).top} for a in answers)
        return np.array([[each[label] for label in self.labels] for each in found])

    def _read(
        self, sources: Iterable[Source], options: ReadOptions, up: str | None
    ) -> Iterator[list[Reading | Failure]]:
        return ([item] for item in read_and_look(sources, lambda: self.viewer, options, up))
