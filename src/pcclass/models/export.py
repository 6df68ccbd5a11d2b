"""Networks as ONNX graphs of standard operators, which onnxruntime alone can run."""

import json
import logging
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import pcclass
from pcclass.errors import ModelError, UsageError
from pcclass.models import registry
from pcclass.models.base import Network
from pcclass.models.pointformer import PointFormer
from pcclass.models.store import ModelInfo, Tensors, open_model, read_info, weights_outside_graph
from pcclass.models.torch_scorer import stored_network
from pcclass.ops.dispatch import use_backend
from pcclass.runtime import progress
from pcclass.runtime.extras import require
from pcclass.runtime.files import StrPath, atomic_path

OPSET = 18
_DOMAIN = "pcclass"

# `ops.sampling.farthest_points`, which tracing would unroll into thousands of nodes.
_FARTHEST_POINTS = f"""
<domain: "{_DOMAIN}", opset_import: ["": {OPSET}]>
FarthestPoints <count> (points, mean) => (sample) {{
    steps = Constant <value_int: int = @count> ()
    one = Constant <value_ints = [1]> ()
    two = Constant <value_ints = [2]> ()
    three = Constant <value_ints = [3]> ()
    axes = Transpose <perm = [0, 2, 1]> (points)
    columns = Unsqueeze (points, three)
    from_mean = Sub (points, mean)
    radii = ReduceSumSquare <keepdims = 0> (from_mean, two)
    first = ArgMax <axis = 1> (radii)
    cloud_shape = Shape (radii)
    index_shape = Shape (first)
    far = ConstantOfShape <value = float[1] {{3e38}}> (cloud_shape)
    taken = ConstantOfShape <value = float[1] {{-1}}> (index_shape)
    last_gaps, last, chosen = Loop (steps, "", far, first) <body = choose (
        int64 step, bool going, float[?, ?] gaps, int64[?, 1] latest
    ) => (bool still_going, float[?, ?] new_gaps, int64[?, 1] next, int64[?, 1] found) {{
        centre = GatherND <batch_dims = 1> (columns, latest)
        offsets = Sub (axes, centre)
        squares = Mul (offsets, offsets)
        distances = ReduceSum <keepdims = 0> (squares, one)
        nearer = Min (gaps, distances)
        new_gaps = ScatterElements <axis = 1> (nearer, latest, taken)
        next = ArgMax <axis = 1> (new_gaps)
        found = Identity (latest)
        still_going = Identity (going)
    }}>
    by_step = Squeeze (chosen, two)
    sample = Transpose <perm = [1, 0]> (by_step)
}}
"""


class _Outputs(nn.Module):
    """Normalised points (B, N, 3) -> logits (B, K), by GMPF for PointFormer, and features."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        network = self.network
        if network.sample_count:
            sample = torch.onnx.ops.symbolic(
                f"{_DOMAIN}::FarthestPoints",
                (points, points.mean(1, keepdim=True)),
                {"count": network.sample_count},
                dtype=torch.int64,
                shape=(points.shape[0], network.sample_count),
                version=1,
            )
        else:
            sample = network.sample(points)
        features = network.encode(points, sample)  # Tracing drops what no output needs.
        if isinstance(network, PointFormer):
            return network.multiscale(points, sample, network.config.scales), features
        return network.head(features), features


class _Scores(nn.Module):
    """Any number of points (B, N, 3) in any unit -> calibrated class probabilities (B, K)."""

    slots: Tensor
    _SLOT_STEPS = 2**16

    def __init__(self, network: Network, info: ModelInfo) -> None:
        super().__init__()
        self.outputs = _Outputs(network)
        self.temperature = info.calibration.temperature
        self.count = info.preprocessing.points
        # One point from each equal run of a long cloud, unevenly, as a scan's rows would alias.
        jitter = torch.randint(self._SLOT_STEPS, (self.count,), generator=torch.Generator())
        self.register_buffer("slots", torch.arange(self.count) * self._SLOT_STEPS + jitter)

    def forward(self, points: Tensor) -> Tensor:
        given = torch.ones_like(points[0, :, 0], dtype=torch.int64).sum()
        thinned = self.slots * given // (self.count * self._SLOT_STEPS)
        chosen = torch.where(given < self.count, torch.arange(self.count) % given, thinned)
        points = points - points[:, :1]
        points = points / points.abs().amax((1, 2), keepdim=True)
        points = points - points.mean(1, keepdim=True)
        points = points / (points * points).sum(2, keepdim=True).amax(1, keepdim=True).sqrt()
        logits, _ = self.outputs(points.index_select(1, chosen))
        return (logits / self.temperature).softmax(1)


def stored_graph(network: Network, tensors: Tensors) -> np.ndarray:
    """The bytes of the graph that a model file carries beside the network's `tensors`.

    It takes normalised `points` (batch, N, 3), with N at least `network.fewest_points`, to `logits`
    and `features`.
    """
    outside, outputs = weights_outside_graph(tensors), ["logits", "features"]
    graph = _graph(_Outputs(network), network, outputs, network.fewest_points, outside)
    from onnx.numpy_helper import to_array

    held = {weight.name: weight for weight in graph.graph.initializer}
    for name, weight in outside.items():
        if not np.array_equal(to_array(held[name]), weight):
            raise ModelError(f"the exporter changed {name}, so the stored weight cannot stand in")
        held[name].ClearField("raw_data")
        held[name].data_location = held[name].EXTERNAL
        held[name].external_data.add(key="location", value=name)
    return np.frombuffer(graph.SerializeToString(), np.uint8)


def export_onnx(model: StrPath | None, output: StrPath) -> None:
    """Write a network as one graph from `points` (batch, N, 3) to `scores` (batch, classes).

    The graph centres and scales each cloud, and thins or repeats its points to the model's count.
    It does not turn it. The metadata's "labels" is a JSON list.
    """
    entry = registry.find(model)
    if entry.path is None or read_info(entry.path).architecture == "bank":
        raise UsageError(f"{entry.name} is a bank; only Point-SimP and PointFormer can be exported")
    info, tensors = open_model(entry.path)
    if info.preprocessing.pose == "any":
        raise UsageError(
            f"{entry.name} first turns each cloud to its own frame, which a graph cannot do; "
            "export point-simp, pointformer or another network trained in a fixed pose"
        )
    if Path(output).suffix == ".safetensors" or Path(output).resolve() == entry.path.resolve():
        raise UsageError(f"{output} names a model file; give the graph a name that ends in .onnx")
    network = stored_network(info, tensors)
    with progress.task("Tracing the network"):
        graph = _graph(_Scores(network, info), network, ["scores"], 2)
    metadata = {
        "labels": json.dumps(info.labels),
        "architecture": info.architecture,
        "pose": info.preprocessing.pose,
        "points": str(info.preprocessing.points),
        "terms": str(info.training.get("terms", "")),
    }
    for key, value in metadata.items():
        graph.metadata_props.add(key=key, value=value)
    with atomic_path(output) as temporary:
        temporary.write_bytes(graph.SerializeToString())


def _graph(
    module: nn.Module,
    network: Network,
    outputs: Sequence[str],
    fewest: int,
    unchanged: Iterable[str] = (),
) -> Any:
    """An `onnx.ModelProto`, in which the weights named `unchanged` have nothing folded in."""
    require("onnxscript", extra="export", purpose="export to ONNX")
    import onnx.inliner
    import onnx.parser

    example = torch.zeros(2, network.fewest_points + 7, 3)
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("N", min=fewest)}
    with _tracing(module, network):
        program = torch.onnx.export(
            module,
            (example,),
            dynamo=True,
            verbose=False,
            opset_version=OPSET,
            input_names=["points"],
            output_names=outputs,
            dynamic_shapes=[sizes],
            optimize=False,
        )
        assert program is not None
        # The optimiser leaves a weight alone while it is also an input.
        inputs = program.model.graph.inputs
        inputs.extend(program.model.graph.initializers[name] for name in unchanged)
        program.optimize()
        while len(inputs) > 1:
            inputs.pop()
    graph = program.model_proto
    graph.functions.append(onnx.parser.parse_function(_FARTHEST_POINTS))
    graph = onnx.inliner.inline_local_functions(graph)
    del graph.functions[:], graph.opset_import[:]
    graph.opset_import.add(domain="", version=OPSET)
    graph.producer_name, graph.producer_version = "pcclass", pcclass.__version__
    # The exporter notes each node's source file, which would give away this machine's paths.
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info):
        del part.metadata_props[:]
    return graph


@contextmanager
def _tracing(module: nn.Module, network: Network) -> Iterator[None]:
    """Evaluation mode, the plain twins, and none of the exporter's remarks on its own internals."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels, training = [logger.level for logger in loggers], network.training
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    module.eval()
    try:
        with use_backend("plain"), warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        network.train(training)
