"""Stored models, made ready to run."""

from collections.abc import Sequence

from pcclass.errors import ModelError
from pcclass.models.scoring import Scorer
from pcclass.models.store import GRAPH, ModelInfo, Tensors, weights_outside_graph


def open_scorer(
    info: ModelInfo, tensors: Tensors, device: str, scales: Sequence[int] | None = None
) -> Scorer:
    """The scorer for a model file's contents. Only the libraries that it needs are imported."""
    scorer: Scorer
    try:
        if info.architecture == "bank":
            from pcclass.banks.scorer import BankScorer

            scorer = BankScorer(info, tensors, device)
        elif GRAPH in tensors and device == "cpu" and scales is None:
            from pcclass.models.onnx_scorer import OnnxScorer

            # The graph of a network that is not joined holds all its weights.
            outside = weights_outside_graph(tensors) if "members" in info.config else {}
            scorer = OnnxScorer(info, tensors[GRAPH].tobytes(), outside)
        else:
            from pcclass.models.torch_scorer import TorchScorer, stored_network

            scorer = TorchScorer(stored_network(info, tensors), info, device, scales)
            if "examples/labels" in tensors:
                from pcclass.inference.resemblance import WithResemblance

                scorer = WithResemblance(scorer, tensors)
    except (KeyError, TypeError) as error:
        raise ModelError(f"the model is damaged or needs a newer release ({error})") from error
    return scorer
