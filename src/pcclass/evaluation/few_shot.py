"""N-way K-shot episodes: how well a training-free model learns classes from a few examples."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pcclass.datasets import Dataset, Skipped, load_dataset
from pcclass.datasets.splitting import object_groups
from pcclass.errors import UsageError
from pcclass.evaluation.conditions import Conditions
from pcclass.evaluation.held_out import GENERATED_SPLIT_NOTE
from pcclass.evaluation.results import Z_95, Estimate
from pcclass.runtime.files import StrPath

QUERIES_PER_CLASS = 20
DEFAULT_EPISODES = 100

Episode = tuple[np.ndarray, np.ndarray]  # Rows of `Dataset.everything`: examples, then queries.


@dataclass(frozen=True, eq=False)
class FewShotResult:
    """The accuracy (episodes,) of each episode, and how they were drawn."""

    model: str
    head: str
    data: str
    conditions: Conditions
    ways: int
    shots: int
    accuracies: np.ndarray = field(repr=False)
    count: int  # Queries, over all episodes.
    clouds_per_second: float  # Distinct clouds, over the time to encode them and fit every episode.
    notes: Sequence[str]
    skipped: Sequence[Skipped]

    @property
    def accuracy(self) -> float:
        return float(self.accuracies.mean())

    @property
    def spread(self) -> float:
        """The standard deviation between episodes: the figure after the ± in papers."""
        return float(self.accuracies.std(ddof=1))

    @property
    def accuracy_estimate(self) -> Estimate:
        """The interval covers the choice of episodes, not the choice of dataset."""
        reach = Z_95 * self.spread / math.sqrt(len(self.accuracies))
        return Estimate(self.accuracy, max(0, self.accuracy - reach), min(1, self.accuracy + reach))

    @property
    def mean_class_accuracy(self) -> float | None:
        """The accuracy, as classes have equal queries; None where some class had too few."""
        equal = self.count == len(self.accuracies) * self.ways * QUERIES_PER_CLASS
        return self.accuracy if equal else None

    def facts(self) -> dict[str, str]:
        """What was tested and how, as text for a reader."""
        episodes = f"{len(self.accuracies):,} episodes, {self.ways}-way {self.shots}-shot"
        return {
            "Model": f"{self.model} ({self.head})",
            "Data": f"{self.data}: {episodes}, {self.count:,} queries",
            "Conditions": str(self.conditions),
        }

    def summary(self) -> dict[str, Any]:
        """What `pcclass eval --few-shot NxK --json` prints."""
        return {
            "model": self.model,
            "head": self.head,
            "data": self.data,
            **self.conditions.summary(),
            "ways": self.ways,
            "shots": self.shots,
            "episodes": len(self.accuracies),
            "count": self.count,
            "accuracy": self.accuracy,
            "accuracy_spread": self.spread,
            "accuracy_interval": self.accuracy_estimate.interval,
            "mean_class_accuracy": self.mean_class_accuracy,
            "clouds_per_second": self.clouds_per_second,
            "episode_accuracies": self.accuracies.tolist(),
            "notes": list(self.notes),
        }


def evaluate_few_shot(
    model: str = "point-sim",
    data: StrPath = "modelnet40",
    *,
    ways: int,
    shots: int,
    episodes: int = DEFAULT_EPISODES,
    head: str | None = None,
    rotate: str = "none",
    corrupt: str | Sequence[str] = (),
    points: int | None = None,
    seed: int = 0,
    device: str = "auto",
) -> FewShotResult:
    """Score seeded episodes, each fitted on its own examples alone.

    An episode has `ways` classes, each with `shots` examples from the training split and 20
    queries from the test split. `rotate`, `corrupt` and `points` apply to the queries.
    """
    from pcclass.banks import episode_accuracies
    from pcclass.models.point_sim import CONFIGS
    from pcclass.runtime.openmp import torch_threads

    conditions = Conditions.parse(rotate, corrupt, points, seed)
    if model not in CONFIGS:
        raise UsageError(f"few-shot needs a point model that is not trained: {', '.join(CONFIGS)}")
    if ways < 2 or shots < 1 or episodes < 2:
        raise UsageError("few-shot needs at least 2 ways, 1 shot and 2 episodes")
    dataset = load_dataset(data)
    rng = np.random.default_rng(seed)
    drawn, notes = draw_episodes(dataset, object_groups(dataset), ways, shots, episodes, rng)
    if head is None and dataset.benchmark:
        notes.append("This is the paper's vote. --head ridge is more accurate.")
    head = head or ("vote" if dataset.benchmark else "ridge")

    rows = np.unique(np.concatenate([part for episode in drawn for part in episode]))
    clouds = dataset.everything.points[rows]
    first_query = int(rows.searchsorted(len(dataset.train)))
    for place, cloud in enumerate(conditions.apply(clouds[first_query:], rng), first_query):
        clouds[place] = np.resize(cloud, clouds.shape[1:])
    began = time.perf_counter()
    places = [(rows.searchsorted(shown), rows.searchsorted(asked)) for shown, asked in drawn]
    labels = dataset.everything.labels[rows]
    with torch_threads():
        accuracies = episode_accuracies(
            clouds, labels, places, model=model, head=head, device=device
        )
    return FewShotResult(
        model=model,
        head=head,
        data=dataset.name,
        conditions=conditions,
        ways=ways,
        shots=shots,
        accuracies=accuracies,
        count=sum(len(queries) for _, queries in drawn),
        clouds_per_second=len(rows) / (time.perf_counter() - began),
        notes=notes,
        skipped=dataset.skipped,
    )


def draw_episodes(
    dataset: Dataset,
    groups: np.ndarray,
    ways: int,
    shots: int,
    count: int,
    rng: np.random.Generator,
) -> tuple[list[Episode], list[str]]:
    """Return `count` episodes, and notes on where the data fall short of the protocol.

    `groups` (n,) give the first row of `dataset.everything` that holds each row's object. No query
    is a copy of a training object, and in users' data no example is a copy of another.
    """
    first_query = len(dataset.train)
    is_new = groups[first_query:] >= first_query
    is_example = dataset.benchmark | (groups[:first_query] == np.arange(first_query))
    every_class = [
        (
            np.flatnonzero(is_example & (dataset.train.labels == label)),
            np.flatnonzero(is_new & (dataset.test.labels == label)) + first_query,
        )
        for label in range(len(dataset.classes))
    ]
    pools = [(train, test) for train, test in every_class if len(train) >= shots and len(test)]
    needs = f"{shots} training objects and a test object"
    if len(pools) < ways:
        raise UsageError(f"{ways} ways need {ways} classes with {needs}; there are {len(pools)}")

    notes = [GENERATED_SPLIT_NOTE] if dataset.split_generated else []
    if copies := (~is_new).sum():
        notes.append(f"Test objects that are also training objects are left out: {copies:,}.")
    if unusable := len(every_class) - len(pools):
        notes.append(f"Classes that are never drawn, for lack of {needs}: {unusable}.")
    if short := sum(len(test) < QUERIES_PER_CLASS for _, test in pools):
        notes.append(f"Classes with fewer than the usual {QUERIES_PER_CLASS} queries: {short}.")

    episodes = []
    for _ in range(count):
        chosen = [pools[k] for k in rng.choice(len(pools), ways, replace=False)]
        examples = [rng.choice(train, shots, replace=False) for train, _ in chosen]
        queries = [rng.permutation(test)[:QUERIES_PER_CLASS] for _, test in chosen]
        episodes.append((np.concatenate(examples), np.concatenate(queries)))
    return episodes, notes
