"""Choosing the ridge head's settings by leave-one-out."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from pcclass.banks.heads.examples import Examples, even_sample, gain
from pcclass.banks.heads.ridge import SHARPNESS, solve_exactly
from pcclass.banks.heads.similarity import Features, Kernel, Memory, exponentiate
from pcclass.runtime import progress

_REGULARISATION = "regularisation"
_SEARCH_SAMPLE = 1500
# With fewer objects than this, a search finds only luck.
_FEWEST_TO_SEARCH = 60
_STEPS = (4.0, 2.0)
_STARTING_REGULARISATION = 0.05
_SIZE_SHARE = 0.5 / 1.12  # Beside all the blocks of shape.


def starting_weights(features: Features, vertical: str | None, use_size: bool) -> dict[str, float]:
    """Weights for the blocks of objects that stand on the axis `vertical`, or on none of them."""
    weights = {"final": 0.12, "stages": 0.12, "radial": 0.08}
    for axis in "xyz":
        share = 1 / 3 if vertical is None else 0.8 if axis == vertical else 0.1
        for block, weight in (("grid", 0.4), ("profile", 0.2), ("proportions", 0.2)):
            weights[f"{block}-{axis}"] = round(weight * share, 3)
    weights = {name: weight for name, weight in weights.items() if name in features}
    if "picture" in features:  # It counts as much as all the geometry.
        weights = {name: weight / 2 for name, weight in weights.items()}
        weights["picture"] = sum(weights.values())
    return {**weights, "size": _SIZE_SHARE * sum(weights.values())} if use_size else weights


def choose_settings(examples: Examples, use_size: bool) -> tuple[Kernel, float]:
    """The kernel and the regularisation for `examples`."""
    verticals = ["y"] if examples.upright else [None, *"xyz"]
    starts = [
        {_REGULARISATION: _STARTING_REGULARISATION}
        | starting_weights(examples.features, vertical, use_size)
        for vertical in verticals
    ]
    kernel = Kernel.fit(examples.features, _weights(starts[0]))
    sample = examples.subset(even_sample(examples.labels, _SEARCH_SAMPLE))
    rows = sample.testable(len(sample))
    enough = len(rows) >= _FEWEST_TO_SEARCH
    settings = _search(sample, rows, kernel, starts) if enough else starts[0]
    return replace(kernel, weights=_weights(settings)), settings[_REGULARISATION]


def _weights(settings: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in settings.items() if name != _REGULARISATION}


def _search(
    sample: Examples, rows: Tensor, kernel: Kernel, starts: list[dict[str, float]]
) -> dict[str, float]:
    """Scale one setting at a time, and keep a change only if it gains more than chance would."""
    blocks = list(kernel.weights)
    log_kernels = torch.empty(len(blocks), len(sample), len(sample))
    for name, log_kernel in zip(blocks, log_kernels, strict=True):
        vectors = kernel.standardise(name, sample.features[name])
        log_kernel.copy_(Memory(vectors).log_kernel(vectors)).fill_diagonal_(0)
    targets, importance = sample.one_hot(), sample.importance(rows)

    def losses_of(settings: Mapping[str, float]) -> Tensor:
        weights = torch.tensor([settings[name] for name in blocks])
        gram = exponentiate(torch.tensordot(weights, log_kernels, 1))
        scores = solve_exactly(gram, targets, settings[_REGULARISATION])[1]
        # Squared error would favour a sharper kernel than is best for accuracy.
        return cross_entropy(SHARPNESS * scores[rows], sample.labels[rows], reduction="none")

    best, losses = starts[0], losses_of(starts[0])

    def adopt(settings: dict[str, float]) -> bool:
        nonlocal best, losses
        tried = losses_of(settings)
        gained, error = gain(losses, tried, importance)
        if gained > error + 1e-3:
            best, losses = settings, tried
        return best is settings

    for start in starts[1:]:
        adopt(start)
    groups = [*([name] for name in reversed(best)), blocks]
    with progress.task("Choosing the ridge head's settings", len(_STEPS) * len(groups)) as task:
        for step in _STEPS:
            for group in groups:
                for factor in (step, 1 / step):
                    if adopt({**best, **{name: best[name] * factor for name in group}}):
                        break
                task.advance()
    return best
