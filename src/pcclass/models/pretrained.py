"""A trained network as an ordinary PyTorch module, for researchers' own code."""

from torch import Tensor, nn

from pcclass.clouds.normalise import prepare_in_own_frame
from pcclass.errors import UsageError
from pcclass.models import registry
from pcclass.models.base import Network
from pcclass.models.store import ModelInfo, open_network
from pcclass.models.torch_scorer import stored_network
from pcclass.ops.dispatch import is_tracing
from pcclass.ops.normalise import normalise_raw
from pcclass.runtime.files import StrPath


class PretrainedNetwork(nn.Module):
    """Clouds (B, N, 3) in any unit and place -> logits (B, K), in the order of `labels`.

    In evaluation mode the logits are those of `pcclass eval`, before calibration. `network` is
    the part that takes clouds as `prepare` gives them.
    """

    def __init__(self, network: Network, info: ModelInfo) -> None:
        super().__init__()
        self.network, self.labels = network, info.labels
        self.pose = info.preprocessing.pose

    def prepare(self, points: Tensor) -> Tensor:
        """(B, N, 3) -> the same in the unit sphere and, for any pose, in their own frames."""
        fewest = self.network.fewest_points
        if points.dim() != 3 or points.shape[2] != 3 or points.shape[1] < fewest:
            raise UsageError(f"expected clouds (B, N, 3), N >= {fewest}, not {tuple(points.shape)}")
        points = normalise_raw(points)
        if self.pose != "any":
            return points
        if is_tracing():
            raise UsageError(
                "a graph cannot find a cloud's own frame: export this module's `network`,"
                " and give that the clouds from its `prepare`"
            )
        frames = prepare_in_own_frame(points.detach().cpu().numpy(), points.shape[1])[1]
        return points @ points.new_tensor(frames)

    def features(self, points: Tensor) -> Tensor:
        """(B, N, 3) -> the (B, D) vectors that enter the head."""
        return self.network.features(self.prepare(points))

    def forward(self, points: Tensor) -> Tensor:
        network = self.network
        logits = network.logits if self.training else network.predict_logits
        return network.spread(logits, self.prepare(points))


def load_network(model: StrPath | None = None) -> PretrainedNetwork:
    """A named network or a network's file as an `nn.Module`, on the CPU in evaluation mode."""
    info, tensors = open_network(registry.find(model))
    network = stored_network(info, tensors)
    # A network for any pose has further outputs, which are not classes.
    last, count = network.head[-1], len(info.labels)
    assert isinstance(last, nn.Linear)
    last.weight, last.bias = (nn.Parameter(p.detach()[:count]) for p in (last.weight, last.bias))
    last.out_features = count
    return PretrainedNetwork(network, info).eval()
