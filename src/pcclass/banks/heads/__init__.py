"""Heads that need no gradient step: the paper's vote and kernel ridge."""

from torch import Tensor

from pcclass.banks.heads.examples import Head
from pcclass.banks.heads.ridge import ridge_logits
from pcclass.banks.heads.similarity import Features, Memory, take
from pcclass.banks.heads.vote import vote_logits

_LOGITS = {"vote": vote_logits, "ridge": ridge_logits}
HEADS = tuple(_LOGITS)


class AppliedHead:
    """A head and the features that it was fitted to, held on `device`."""

    def __init__(self, head: Head, features: Features, device: str = "cpu") -> None:
        if len(head.support) < len(features["size"]):
            features = take(features, head.support, head.kernel.weights)
        self.kernel = head.kernel.to(device)
        self.memory = Memory(head.kernel.embed(features).to(device))
        self._coefficients = head.coefficients.to(device)
        self._logits = _LOGITS[head.name]

    def __call__(self, features: Features) -> tuple[Tensor, Tensor]:
        """Logits (B, K), and similarity (B,) to the nearest object that the head compares with."""
        log_kernel = self.memory.log_kernel(self.kernel.embed(features))
        familiarity = self.kernel.similarity(log_kernel.amax(1))
        return self._logits(log_kernel, self._coefficients), familiarity
