"""Each network in each size, beside its equations in plain PyTorch."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from pcclass.bench.timing import Bench, Job, Row, generated_clouds
from pcclass.clouds.normalise import Preprocessing, prepare
from pcclass.models import registry
from pcclass.models.base import Network
from pcclass.models.networks import build_network, network_config, plain_form
from pcclass.models.store import ModelInfo
from pcclass.models.torch_scorer import TorchScorer
from pcclass.training.cuda_graph import EAGER_CALLS
from pcclass.training.learner import Learner, choose_precision
from pcclass.training.recipes import Recipe, preset

_CLASSES = 40
_BASELINE = "plain PyTorch, same size"
_BATCHES: dict[str, dict[str, Sequence[int]]] = {
    "small": {"cpu": (128,), "cuda": (64, 1024)},
    "large": {"cpu": (8,), "cuda": (64, 256)},
}
# On a CPU, the plain form is quickest on what fits the cache.
_PLAIN_BATCHES: dict[str, dict[str, Sequence[int]]] = {
    "small": {"cpu": (8, 32), "cuda": (64, 1024)},
    "large": {"cpu": (2,), "cuda": (16, 64)},
}
_CPU_TRAINING_BATCH = 8  # At the papers' batches, the plain form needs too much memory.


def rows(models: Sequence[str], bench: Bench) -> Iterator[Row]:
    """Classifying and training. Speed does not depend on the weights, so they are random."""
    for architecture in models:
        for size in registry.architecture(architecture).sizes:
            info = ModelInfo(architecture, network_config(architecture, size), ("",) * _CLASSES)
            with torch.random.fork_rng(devices=[]):
                network = build_network(architecture, info.config, _CLASSES).to(bench.device)
            yield from _classifying(network.eval(), info, size, bench)
            yield from _training(network, architecture, size, bench)


def _is_large(network: Network) -> bool:
    return network.clouds_a_task == 1


def _classifying(network: Network, info: ModelInfo, size: str, bench: Bench) -> Iterator[Row]:
    """From raw clouds to scores. A network with `scales` takes one, but for the GMPF row."""

    def row(task: str, scales: list[int] | None, fast: Sequence[int], plain: Sequence[int]) -> Row:
        scorer = TorchScorer(network, info, bench.device, scales)

        def job(clouds: np.ndarray) -> object:
            return scorer.scores(prepare(clouds, Preprocessing()))

        rate = bench.rate(job, fast)
        with plain_form(network):
            return bench.row(info.architecture, task, rate, _BASELINE, bench.rate(job, plain))

    bulk = "large" if _is_large(network) else "small"
    batches = _BATCHES[bulk][bench.device], _PLAIN_BATCHES[bulk][bench.device]
    one_scale = [info.config["neighbours"]] if "scales" in info.config else None
    yield row(f"classify, {size}", one_scale, *batches)
    if one_scale and bulk == "small":
        yield row(f"classify, {size}, GMPF", info.config["scales"], *batches)
    if bulk == "large" and bench.device == "cuda":
        yield row(f"classify, {size}, one cloud", one_scale, [1], [1])


def _training(network: Network, architecture: str, size: str, bench: Bench) -> Iterator[Row]:
    """The real step, beside the plain form in the same precision and in the papers' fp32."""
    recipe = preset("paper", architecture, size, "upright", False) if size == "paper" else Recipe()
    is_cramped = _is_large(network) and bench.device == "cpu"
    batches = [_CPU_TRAINING_BATCH if is_cramped else recipe.batch_size]

    def steps(precision: str, cuda_graphs: bool) -> Job:
        loss = torch.nn.functional.cross_entropy
        learner = Learner(network, loss, recipe, precision, cuda_graphs)

        def step(clouds: np.ndarray) -> object:
            labels = torch.arange(len(clouds), device=bench.device) % _CLASSES
            return learner.step((torch.tensor(clouds).to(bench.device), labels), 0, 1e-4)

        # On a card, the step is captured as a graph; on a CPU, the heap has to grow first.
        for _ in range(EAGER_CALLS if bench.device == "cuda" else 1):
            step(generated_clouds(batches[0]))
        return step

    chosen = choose_precision("auto", bench.device)
    fast = bench.rate(steps(chosen, cuda_graphs=True), batches)
    tasks = {chosen: f"train, {size}"}
    if size == "paper":
        tasks.setdefault("fp32", f"train, paper, {chosen} against fp32")
    for precision, task in tasks.items():
        with plain_form(network):
            plain = bench.rate(steps(precision, cuda_graphs=False), batches)
        baseline = f"{_BASELINE}, {precision}" + (", eager" if bench.device == "cuda" else "")
        yield bench.row(architecture, task, fast, baseline, plain)
