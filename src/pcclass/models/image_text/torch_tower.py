"""A converted tower in PyTorch: the form for a GPU, and the plain twin of the 8-bit graph."""

from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor

from pcclass.models.image_text.siglip import HEAD_WIDTH, NORM_EPSILON, TOWERS, Tokens


class TorchTower:
    """`siglip.Operations` on `device`, in half precision on a GPU."""

    def __init__(self, folder: Path, name: str, device: str) -> None:
        self._tower, self._device = TOWERS[name], device
        self._dtype = torch.float32 if device == "cpu" else torch.float16
        constants = onnx.load(folder / f"{name}.onnx").graph.initializer
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in constants}
        for steps in [key for key in arrays if key.endswith(".steps")]:
            weight = steps.replace(".steps", ".weight")
            arrays[weight] = arrays[weight] * arrays[steps]
        self._weights = {key: self._tensor(array) for key, array in arrays.items()}

    def __call__(self, tokens: Tokens) -> np.ndarray:
        with torch.inference_mode():
            return self._tower(self, *map(self._tensor, tokens))[0].float().cpu().numpy()

    def _tensor(self, array: np.ndarray) -> Tensor:
        dtype = self._dtype if array.dtype.kind == "f" else None
        return torch.tensor(array, dtype=dtype, device=self._device)

    def _layer(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self._weights

    def rows(self, name: str, indices: Tensor | None = None) -> Tensor:
        table = self._weights[f"{name}.weight"]
        return table if indices is None else table[indices]

    def linear(self, name: str, values: Tensor) -> Tensor:
        weight, bias = self._layer(name)
        return torch.addmm(bias, values, weight)

    def norm(self, name: str, values: Tensor) -> Tensor:
        return F.layer_norm(values, values.shape[1:], *self._layer(name), NORM_EPSILON)

    def gelu(self, values: Tensor) -> Tensor:
        return F.gelu(values, approximate="tanh")

    def add(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second

    def last(self, values: Tensor) -> Tensor:
        return values[-1:]

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, log_weights: Tensor) -> Tensor:
        asking, key, value = (
            rows.view(len(rows), -1, HEAD_WIDTH).transpose(0, 1) for rows in (queries, keys, values)
        )
        mixed = F.scaled_dot_product_attention(asking, key, value, log_weights[None])
        return mixed.transpose(0, 1).flatten(1)
