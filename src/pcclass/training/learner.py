"""A network with its optimisers and averaged weights, and the step that updates them."""

import copy
from collections.abc import Callable

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pcclass.errors import UsageError
from pcclass.runtime.distributed import world_size
from pcclass.training.cuda_graph import Replayed
from pcclass.training.optimisers import build_optimisers
from pcclass.training.recipes import Recipe

PRECISIONS = {"bf16": torch.bfloat16, "fp32": torch.float32}


def choose_precision(request: str, device: str) -> str:
    """Resolve "auto" to bf16 where the hardware multiplies it natively, and else to fp32."""
    if request in PRECISIONS:
        return request
    if request != "auto":
        raise UsageError(f"precision must be one of auto, bf16, fp32, not {request!r}")
    if device == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if get_host_cpu_features().get("avx512bf16") else "fp32"


class Learner:
    """Trains `network`, already on its device, to lower `loss(logits, *targets)`."""

    def __init__(
        self,
        network: nn.Module,
        loss: Callable[..., Tensor],
        recipe: Recipe,
        precision: str,
        cuda_graphs: bool = True,
    ):
        self.network = network.train()
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self._loss, self._recipe, self._dtype = loss, recipe, PRECISIONS[precision]
        self.device = next(network.parameters()).device
        self._rate = torch.tensor(float(recipe.rate), device=self.device)
        self._newest_share = torch.ones((), device=self.device)
        self._optimisers = build_optimisers(network, recipe, self._rate, self._dtype)
        self._weights, self._averages = _floats(network), _floats(self.averaged)
        self._forward: nn.Module = network
        self._update: Callable[..., Tensor] = self._descend
        if world_size() > 1:
            self._forward = DistributedDataParallel(network)
        elif cuda_graphs and self.device.type == "cuda":
            self._update = Replayed(self._descend)

    def step(self, batch: tuple[Tensor, ...], number: int, rate: float) -> Tensor:
        """Take step `number` on (points, *targets). Returns the loss without waiting for it."""
        self._rate.fill_(rate)
        self._newest_share.fill_(1 / (1 + self._recipe.averaging * number))
        return self._update(*batch)

    def _descend(self, points: Tensor, *targets: Tensor) -> Tensor:
        is_mixed = self._dtype != torch.float32
        with torch.autocast(self.device.type, torch.bfloat16, is_mixed, cache_enabled=False):
            logits = self._forward(points)
        loss = self._loss(logits.float(), *targets)
        loss.backward()
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()
        with torch.no_grad():
            changes = torch._foreach_sub(self._weights, self._averages)
            torch._foreach_mul_(changes, self._newest_share)
            torch._foreach_add_(self._averages, changes)
        return loss.detach()

    def is_finite(self) -> bool:
        """Whether every weight is a number."""
        return bool(torch.stack([weight.isfinite().all() for weight in self._weights]).all())

    def state(self) -> dict[str, Tensor]:
        """Every tensor that the next step depends on."""
        tensors = self.network.state_dict(prefix="network/")
        tensors.update(self.averaged.state_dict(prefix="averaged/"))
        for name, weight in self.network.named_parameters():
            for optimiser in self._optimisers:
                for key, value in optimiser.state.get(weight, {}).items():
                    tensors[f"optimiser/{name}/{key}"] = value
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Go back to a `state`, which may come from another device."""
        self.network.load_state_dict(_under("network/", tensors))
        self.averaged.load_state_dict(_under("averaged/", tensors))
        names = {weight: name for name, weight in self.network.named_parameters()}
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                for weight in group["params"]:
                    for key, value in _under(f"optimiser/{names[weight]}/", tensors).items():
                        optimiser.state[weight][key] = value.to(self.device, copy=True)


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
