"""Any stored model, as users run it."""

from pcclass.bench.timing import Bench, Row
from pcclass.inference.classifier import Classifier
from pcclass.inference.loading import load
from pcclass.models.store import GRAPH

_BATCHES = {"cpu": (128,), "cuda": (64, 1024)}
_PLAIN_BATCHES = {"cpu": (1, 4, 16), "cuda": (16, 64, 256)}


def stored_row(model: str, bench: Bench) -> Row:
    """A model's name or file, beside the same model in plain PyTorch."""
    classifier = load(model, device=bench.device)
    fast = bench.rate(classifier.probabilities, _BATCHES[bench.device])
    without_graph = {name: array for name, array in classifier.tensors.items() if name != GRAPH}
    twin = Classifier(classifier.info, without_graph, bench.device)
    plain = bench.plain_rate(twin.probabilities, _PLAIN_BATCHES[bench.device])
    return bench.row(model, "classify", fast, "plain PyTorch, same size", plain)
