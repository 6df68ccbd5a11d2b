"""Running a trained network with PyTorch."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from pcclass.clouds.normalise import Batch
from pcclass.errors import ModelError, UsageError
from pcclass.models.base import Network
from pcclass.models.networks import build_network
from pcclass.models.scoring import NetworkScorer, extra_outputs
from pcclass.models.store import GRAPH, ModelInfo, Tensors
from pcclass.runtime import devices
from pcclass.runtime.openmp import torch_threads

# What the plain form of the largest network needs, as CUDA without Triton runs that form.
_BYTES_A_POINT = 128 * 1024


def new_network(info: ModelInfo) -> Network:
    """The network that `info` describes, with random weights."""
    columns = len(info.labels) + extra_outputs(info.preprocessing.pose)
    return build_network(info.architecture, info.config, columns)


def stored_network(info: ModelInfo, tensors: Tensors) -> Network:
    """The network of a model file, in single precision and evaluation mode."""
    with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random stream alone.
        network = new_network(info)
    # A model file may also hold its graph, and under "examples/" what it keeps of its examples.
    weights = {
        name: torch.tensor(array)
        for name, array in tensors.items()
        if name != GRAPH and not name.startswith("examples/")
    }
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise ModelError("the model's weights do not fit the network it describes") from error
    return network.eval()


class TorchScorer(NetworkScorer):
    """A network in evaluation mode on a device. `scales` replace those of its settings."""

    def __init__(
        self, network: Any, info: ModelInfo, device: str, scales: Sequence[int] | None = None
    ) -> None:
        super().__init__(len(info.labels))
        self.network = network.to(device)
        self.device = device
        self.attends = hasattr(network, "attention")
        logits = network.predict_logits
        if scales is not None:
            if not scales or min(scales) < 1:
                raise UsageError("each scale must be a count of neighbours, at least 1")
            logits = functools.partial(logits, scales=tuple(scales))
        self._forward = functools.partial(network.spread, logits)

    def outputs(self, points: np.ndarray) -> np.ndarray:
        return self._run(self._forward, points)

    def features(self, batch: Batch) -> np.ndarray:
        return self._run(self.network.features, batch.points)

    def attention(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The (B, M, 3) centres and the (B, M) global attention on each."""
        with torch.inference_mode(), torch_threads():
            centres, weights = self.network.attention(torch.tensor(batch.points).to(self.device))
        return centres.cpu().numpy(), weights.cpu().numpy()

    def _run(
        self, function: Callable[[torch.Tensor], torch.Tensor], points: np.ndarray
    ) -> np.ndarray:
        size = len(points)  # On a CPU the network itself spreads parts over the threads.
        if self.device != "cpu":
            size = devices.batch_size(self.device, _BYTES_A_POINT * points.shape[1])
        with torch.inference_mode(), torch_threads():
            parts = [
                function(part.to(self.device)) for part in torch.from_numpy(points).split(size)
            ]
            return torch.cat(parts).float().cpu().numpy()
