"""The outcome of a test, and every figure that follows from it."""

import csv
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from pcclass.datasets import Skipped
from pcclass.evaluation.conditions import Conditions
from pcclass.models.calibration import expected_calibration_error
from pcclass.runtime.files import OutputKind, StrPath
from pcclass.runtime.text import printable

Z_95 = NormalDist().inv_cdf(0.975)
_CSV_HEADING = "name,label,predicted,confidence,correct\n"
_CSV_ROW = re.compile(rb".*,[01]\.\d{4},[01]\n")
_PAIRS_IN_SUMMARY = 10


class Estimate(NamedTuple):
    """A measured share and the ends of its 95% interval, each from 0 to 1."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def range_text(self) -> str:
        return f"{100 * self.low:.1f} to {self.high:.1%}"


class ClassResult(NamedTuple):
    label: str
    objects: int
    accuracy: Estimate


class Confusion(NamedTuple):
    """`objects` of class `label` were taken for `predicted`; that is `share` of the class."""

    label: str
    predicted: str
    objects: int
    share: float


class Mistake(NamedTuple):
    """A wrong answer, with the cloud (n, 3) that the model was given."""

    name: str
    label: str
    predicted: str
    confidence: float
    points: np.ndarray


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's answers on n test objects. `truth` and `predicted` (n,) index `labels`."""

    model: str
    data: str
    conditions: Conditions
    labels: Sequence[str] = field(repr=False)
    names: Sequence[str] = field(repr=False)
    truth: np.ndarray = field(repr=False)
    predicted: np.ndarray = field(repr=False)
    confidence: np.ndarray = field(repr=False)
    clouds_per_second: float
    worst_mistakes: Sequence[Mistake] = field(repr=False)  # The most confident comes first.
    y_up: bool  # Whether the clouds are known to stand on the y axis.
    left_out: dict[str, int]  # The object count of each class that the model lacks.
    notes: Sequence[str]  # Whatever a reader must know about which objects were tested.
    skipped: Sequence[Skipped]  # Files of the dataset that could not be read.

    @property
    def count(self) -> int:
        return len(self.truth)

    @property
    def correct(self) -> np.ndarray:
        return self.truth == self.predicted

    @property
    def accuracy(self) -> float:
        """Top-1 over the model's real classes: `unknown` is never the answer here."""
        return self.accuracy_estimate.value

    @property
    def accuracy_estimate(self) -> Estimate:
        return wilson(int(self.correct.sum()), self.count)

    @property
    def mean_class_accuracy(self) -> float:
        return self.mean_class_estimate.value

    @property
    def mean_class_estimate(self) -> Estimate:
        return mean_of([result.accuracy for result in self.classes])

    @property
    def calibration_error(self) -> float:
        return float(expected_calibration_error(self.confidence, self.correct))

    @cached_property
    def classes(self) -> list[ClassResult]:
        """Each class that has test objects, the least accurate first."""
        counts = np.bincount(self.truth)
        hits = np.bincount(self.truth[self.correct], minlength=len(counts))
        results = [
            ClassResult(self.labels[k], int(counts[k]), wilson(int(hits[k]), int(counts[k])))
            for k in np.flatnonzero(counts).tolist()
        ]
        return sorted(results, key=lambda result: result.accuracy.value)

    @cached_property
    def pair_counts(self) -> Counter[tuple[int, int]]:
        """The confusion matrix, sparse: (true, predicted) to a count of objects."""
        return Counter(zip(self.truth.tolist(), self.predicted.tolist(), strict=True))

    @cached_property
    def confusions(self) -> list[Confusion]:
        """Each pair of classes that was confused, the most frequent first."""
        sizes = np.bincount(self.truth).tolist()
        pairs = [
            Confusion(self.labels[true], self.labels[predicted], count, count / sizes[true])
            for (true, predicted), count in self.pair_counts.items()
            if true != predicted
        ]
        return sorted(pairs, key=lambda pair: (-pair.objects, -pair.share, pair.label))

    def facts(self) -> dict[str, str]:
        """What was tested and how, as text for a reader."""
        return {
            "Model": self.model,
            "Data": f"{self.data}: {self.count:,} objects of {len(self.classes):,} classes",
            "Conditions": str(self.conditions),
            "Speed": f"{self.clouds_per_second:,.0f} clouds/s",
        }

    def summary(self) -> dict[str, Any]:
        """What `pcclass eval --json` prints."""
        return {
            "model": self.model,
            "data": self.data,
            **self.conditions.summary(),
            "count": self.count,
            "accuracy": self.accuracy,
            "accuracy_interval": self.accuracy_estimate.interval,
            "mean_class_accuracy": self.mean_class_accuracy,
            "mean_class_accuracy_interval": self.mean_class_estimate.interval,
            "calibration_error": self.calibration_error,
            "clouds_per_second": self.clouds_per_second,
            "left_out": self.left_out,
            "notes": list(self.notes),
            "classes": [
                {"label": label, "count": count, "accuracy": share, "interval": (low, high)}
                for label, count, (share, low, high) in self.classes
            ],
            "most_confused": [
                {"label": pair.label, "predicted": pair.predicted, "count": pair.objects}
                for pair in self.confusions[:_PAIRS_IN_SUMMARY]
            ],
        }

    def save_csv(self, path: StrPath) -> None:
        """Write one row an object: name, label, predicted, confidence, correct."""
        labels = [_spreadsheet_text(label) for label in self.labels]
        rows = zip(self.names, self.truth, self.predicted, self.confidence, strict=True)
        with (
            ANSWER_TABLE.writing(path) as target,
            target.open("w", encoding="utf-8", newline="") as file,
        ):
            file.write(_CSV_HEADING)
            writer = csv.writer(file, lineterminator="\n")
            for name, true, predicted, confidence in rows:
                texts = [_spreadsheet_text(name), labels[true], labels[predicted]]
                writer.writerow([*texts, f"{confidence:.4f}", int(true == predicted)])


def _is_answer_table(path: Path) -> bool:
    """A table to which its owner has added a column or notes is no longer ours."""
    with path.open("rb") as file:
        heading = file.read(len(_CSV_HEADING))
        return heading == _CSV_HEADING.encode() and all(map(_CSV_ROW.fullmatch, file))


ANSWER_TABLE = OutputKind("a table of answers", _is_answer_table)


def _spreadsheet_text(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the text as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def wilson(hits: int, count: int) -> Estimate:
    """Wilson's score interval, which stays honest for few objects and for shares near 1."""
    centre = (hits + Z_95**2 / 2) / (count + Z_95**2)
    reach = Z_95 * math.sqrt(hits * (count - hits) / count + Z_95**2 / 4) / (count + Z_95**2)
    return Estimate(
        hits / count, centre - reach if hits else 0.0, centre + reach if hits < count else 1.0
    )


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of independent shares; their distances to each end add in quadrature (MOVER)."""
    mean = math.fsum(each.value for each in estimates) / len(estimates)
    below = math.hypot(*(each.value - each.low for each in estimates)) / len(estimates)
    above = math.hypot(*(each.high - each.value for each in estimates)) / len(estimates)
    return Estimate(mean, mean - below, mean + above)
