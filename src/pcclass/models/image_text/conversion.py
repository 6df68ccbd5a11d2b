"""From SigLIP's published weights to ONNX graphs whose matrices are 8-bit integers."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

from pcclass.models.image_text.siglip import HEAD_WIDTH, NORM_EPSILON, TOWERS, Tokens

# Without VNNI, x86 adds pairs of products in 16 bits, which 8-bit weights would overflow.
_LARGEST_WEIGHT = 63
_RUNTIME = "com.microsoft"


def save_tower(weights_file: Path, tower: str, folder: Path) -> None:
    """Write one of `TOWERS` as a graph from the fields of `Tokens` to "vector"."""
    graph = _Graph(_published_weights(weights_file, tower))
    graph.node("Identity", TOWERS[tower](graph, *Tokens._fields), output="vector")
    content = TensorProto.INT64 if tower == "text_model" else TensorProto.FLOAT
    kinds = zip(Tokens._fields, (content, TensorProto.INT64, TensorProto.FLOAT), strict=True)
    inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in kinds]
    outputs = [helper.make_tensor_value_info("vector", TensorProto.FLOAT, None)]
    whole = helper.make_graph(graph.nodes, tower, inputs, outputs, [*graph.constants.values()])
    operators = [helper.make_opsetid("", 18), helper.make_opsetid(_RUNTIME, 1)]
    model = helper.make_model(whole, opset_imports=operators, ir_version=9)
    # Weights in a file of their own are mapped, not parsed, which shortens every start.
    onnx.save(
        model, folder / f"{tower}.onnx", save_as_external_data=True, location=f"{tower}.weights"
    )


def _published_weights(weights_file: Path, tower: str) -> dict[str, np.ndarray]:
    """A tower's tensors, with every layer as a "weight" of two axes at most and a "bias"."""
    with safe_open(weights_file, "numpy") as file:
        names = [name for name in file.keys() if name.startswith(tower)]  # noqa: SIM118
        weights = {name.removeprefix(f"{tower}."): file.get_tensor(name) for name in names}
    if "head.probe" in weights:
        weights["head.probe.weight"] = weights.pop("head.probe")
        for kind in ("weight", "bias"):
            parts = np.split(weights.pop(f"head.attention.in_proj_{kind}"), 3)
            weights |= {
                f"head.attention.{n}_proj.{kind}": p for n, p in zip("qkv", parts, strict=True)
            }
    return {name: w.reshape(len(w), -1) if w.ndim > 2 else w for name, w in weights.items()}


class _Graph:
    """`siglip.Operations` that record nodes."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self._weights = weights
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self._scaled: dict[str, tuple[str, str]] = {}

    def node(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def _constant(self, name: str, value: np.ndarray | None = None) -> str:
        value = self._weights[name] if value is None else value
        self.constants[name] = numpy_helper.from_array(np.asarray(value, order="C"), name)
        return name

    def _integers(self, *values: int) -> str:
        return self._constant(str(values), np.array(values, np.int64))

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self._weights

    def rows(self, name: str, indices: str | None = None) -> str:
        table = self._constant(f"{name}.weight", self._weights[f"{name}.weight"].astype(np.float16))
        rows = table if indices is None else self.node("Gather", table, indices)
        return self.node("Cast", rows, to=TensorProto.FLOAT)

    def linear(self, name: str, values: str) -> str:
        weight = self._weights[f"{name}.weight"].T
        # The first and last layers cost little, and matter most.
        if not name.startswith("encoder."):
            product = self.node("MatMul", values, self._constant(f"{name}.weight", weight))
            return self.add(product, self._constant(f"{name}.bias"))
        steps = np.maximum(np.abs(weight).max(axis=0), 1e-12) / _LARGEST_WEIGHT
        matrix = self._constant(f"{name}.weight", np.rint(weight / steps).astype(np.int8))
        scaled, scales = self._row_by_row(values)
        steps = self._constant(f"{name}.steps", steps)
        product = self.node("DynamicQuantizeMatMul", scaled, matrix, steps, domain=_RUNTIME)
        return self.add(self.node("Mul", product, scales), self._constant(f"{name}.bias"))

    def _row_by_row(self, values: str) -> tuple[str, str]:
        """Each token over its largest value, as a few tokens are far larger than the rest."""
        if values not in self._scaled:
            scales = self.node("ReduceMax", self.node("Abs", values), self._integers(-1))
            scales = self.add(scales, self._constant("tiny", np.array(1e-12, np.float32)))
            self._scaled[values] = self.node("Div", values, scales), scales
        return self._scaled[values]

    def norm(self, name: str, values: str) -> str:
        gain, shift = self._constant(f"{name}.weight"), self._constant(f"{name}.bias")
        return self.node("LayerNormalization", values, gain, shift, epsilon=NORM_EPSILON)

    def gelu(self, values: str) -> str:
        return self.node("FastGelu", values, domain=_RUNTIME)

    def add(self, first: str, second: str) -> str:
        return self.node("Add", first, second)

    def last(self, values: str) -> str:
        return self.node("Gather", values, self._integers(-1))

    def attend(self, queries: str, keys: str, values: str, log_weights: str) -> str:
        def heads(rows: str, *order: int) -> str:
            split = self.node("Reshape", rows, self._integers(0, -1, HEAD_WIDTH))
            return self.node("Transpose", split, perm=order)

        pairs = heads(queries, 1, 0, 2), heads(keys, 1, 2, 0)
        scores = self.node("FusedMatMul", *pairs, alpha=HEAD_WIDTH**-0.5, domain=_RUNTIME)
        shares = self.node("Softmax", self.add(scores, log_weights))
        mixed = self.node("MatMul", shares, heads(values, 1, 0, 2))
        mixed = self.node("Transpose", mixed, perm=(1, 0, 2))
        return self.node("Reshape", mixed, self._integers(0, -1))
