"""Point-Sim's whole job: normalise, encode, and vote in a bank of ModelNet40's size."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np
import torch

from pcclass.banks.encoder import BankEncoder
from pcclass.banks.heads.examples import Examples, Head
from pcclass.banks.heads.similarity import Kernel, take
from pcclass.banks.stored import Objects, pack
from pcclass.bench.timing import Bench, Job, Row, generated_clouds
from pcclass.clouds.normalise import Preprocessing, prepare
from pcclass.inference.classifier import Classifier
from pcclass.models.point_sim import CONFIGS
from pcclass.models.store import ModelInfo

MODELS = tuple(CONFIGS)
_OBJECTS, _CLASSES, _GAMMA = 9843, 40, 27.0
_BATCHES = {"cpu": (128,), "cuda": (64, 1024)}
_PLAIN_BATCHES = {"cpu": (1, 2, 4, 8), "cuda": (4, 16, 64, 256)}
_SMALL_PLAIN_BATCHES = {"cpu": (4, 16, 32), "cuda": (64, 256, 1024)}


def rows(models: Sequence[str], bench: Bench) -> Iterator[Row]:
    """Each model beside plain Point-NN; `point-sim` also beside its own plain form."""
    device = bench.device
    if "point-sim" in models:  # Its smaller size is part of its speed, so the paper's is shown too.
        models = MODELS
    baseline = "plain PyTorch, Point-NN's size"
    point_nn = _job("point-nn", device)
    plain = bench.plain_rate(point_nn, _PLAIN_BATCHES[device])
    plain_alone = bench.plain_rate(point_nn, [1]) if device == "cuda" else None
    for model in models:
        job = _job(model, device)
        fast = bench.rate(job, _BATCHES[device])
        yield bench.row(model, "classify", fast, baseline, plain)
        if model == "point-sim":
            own = bench.plain_rate(job, _SMALL_PLAIN_BATCHES[device])
            yield bench.row(model, "classify, like for like", fast, "plain PyTorch, same size", own)
        if plain_alone:
            alone = bench.rate(job, [1])
            yield bench.row(model, "classify, one cloud", alone, baseline, plain_alone)


def _job(model: str, device: str) -> Job:
    """Classify with a bank whose objects are a few generated clouds, many times over."""
    encoder, preprocessing = BankEncoder(CONFIGS[model], None), Preprocessing()
    few = encoder.encode(prepare(generated_clouds(8), preprocessing), device)
    labels = torch.arange(_OBJECTS) % _CLASSES
    features = take({name: block.cpu() for name, block in few.items()}, labels % 8)
    votes = Examples(features, labels, _CLASSES).one_hot()
    kernel = Kernel.fit(take(features, slice(8)), {"final": _GAMMA})
    head = Head("vote", kernel, torch.arange(_OBJECTS), votes)
    objects = Objects(features, labels.numpy(), np.zeros(_OBJECTS, np.uint64), [""] * _OBJECTS)
    settings, tensors = pack(objects, head)
    info = ModelInfo(
        architecture="bank",
        config={"encoder": asdict(encoder), **settings},
        labels=tuple(map(str, range(_CLASSES))),
        preprocessing=preprocessing,
    )
    return Classifier(info, tensors, device).probabilities
