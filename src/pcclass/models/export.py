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
from torch.export import Dim

import pcclass
from pcclass.errors import ModelError, UsageError
from pcclass.models import registry
from pcclass.models.base import Network
from pcclass.models.store import ModelInfo, Tensors, open_network, weights_outside_graph
from pcclass.models.torch_scorer import stored_network
from pcclass.ops.normalise import normalise_raw
from pcclass.runtime import progress
from pcclass.runtime.extras import require
from pcclass.runtime.files import OutputKind, StrPath, marked_with

OPSET = 18
# A graph starts with its IR version and its producer's name.
GRAPH_FILE = OutputKind("an ONNX graph", marked_with(rb"^\x08.\x12\x07pcclass"))
_DOMAIN = "pcclass"

# `ops.sampling.farthest_points`, which tracing would unroll into thousands of nodes.
_FARTHEST_POINTS = f"""
<domain: "{_DOMAIN}", opset_import: ["": {OPSET}]>
FarthestPoints <count> (points) => (sample) {{
    steps = Constant <value_int: int = @count> ()
    one = Constant <value_ints = [1]> ()
    two = Constant <value_ints = [2]> ()
    three = Constant <value_ints = [3]> ()
    axes = Transpose <perm = [0, 2, 1]> (points)
    columns = Unsqueeze (points, three)
    mean = ReduceMean (points, one)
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
    """Normalised points (B, N, 3) and their sample -> logits (B, K) and features (B, D)."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, points: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        # The exporter's optimiser merges the steps that these two have in common.
        return self.network.predict_logits(points, sample), self.network.encode(points, sample)


class _Scores(nn.Module):
    """Normalised points (B, P, 3) and their sample -> calibrated probabilities (B, K)."""

    def __init__(self, network: Network, temperature: float) -> None:
        super().__init__()
        self.network, self.temperature = network, temperature

    def forward(self, points: Tensor, sample: Tensor) -> Tensor:
        return (self.network.predict_logits(points, sample) / self.temperature).softmax(1)


class _Preparation(nn.Module):
    """Any number of points (B, N, 3) in any unit -> `count` normalised ones."""

    slots: Tensor
    _SLOT_STEPS = 2**16

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count
        # One point from each equal run of a long cloud, unevenly, as a scan's rows would alias.
        jitter = torch.randint(self._SLOT_STEPS, (count,), generator=torch.Generator())
        self.register_buffer("slots", torch.arange(count) * self._SLOT_STEPS + jitter)

    def forward(self, points: Tensor) -> Tensor:
        given = torch.ones_like(points[0, :, 0], dtype=torch.int64).sum()
        thinned = self.slots * given // (self.count * self._SLOT_STEPS)
        chosen = torch.where(given < self.count, torch.arange(self.count) % given, thinned)
        return normalise_raw(points).index_select(1, chosen)


def stored_graph(network: Network, tensors: Tensors) -> np.ndarray:
    """The bytes of the graph that a model file carries beside the network's `tensors`.

    It takes normalised `points` (batch, N, 3), with N at least `network.fewest_points`, to `logits`
    and `features`.
    """
    outside, outputs = weights_outside_graph(tensors), ["logits", "features"]
    graph = _network_graph(_Outputs(network), network, "points", outputs, outside)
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
    info, tensors = open_network(entry)
    if info.preprocessing.pose == "any":
        raise UsageError(
            f"{entry.name} first turns each cloud to its own frame, which a graph cannot do; "
            "export point-simp, pointformer or another network trained in a fixed pose"
        )
    if Path(output).suffix == ".safetensors":
        raise UsageError(f"{output} names a model file; give the graph a name that ends in .onnx")
    GRAPH_FILE.check(output)
    network = stored_network(info, tensors)
    with progress.task("Tracing the network"):
        graph = _whole_graph(network, info)
    metadata = {
        "labels": json.dumps(info.labels),
        "architecture": info.architecture,
        "pose": info.preprocessing.pose,
        "points": str(info.preprocessing.points),
        "terms": str(info.training.get("terms", "")),
    }
    for key, value in metadata.items():
        graph.metadata_props.add(key=key, value=value)
    with GRAPH_FILE.writing(output) as temporary:
        temporary.write_bytes(graph.SerializeToString())


def _whole_graph(network: Network, info: ModelInfo) -> Any:
    """An `onnx.ModelProto` from raw `points` to `scores`."""
    scores = _Scores(network, info.calibration.temperature)
    graph = _network_graph(scores, network, "prepared", ["scores"])
    import onnx.compose

    preparation = _Preparation(info.preprocessing.points)
    sizes = {"points": {0: Dim("batch"), 1: Dim("N", min=2)}}
    first = _traced(preparation, {"points": torch.zeros(2, 7, 3)}, sizes, ["prepared"]).graph
    first = onnx.compose.add_prefix_graph(first, "preparing/", rename_inputs=False)
    joins = [(first.output[0].name, "prepared")]
    graph.graph.CopyFrom(onnx.compose.merge_graphs(first, graph.graph, joins, name="pcclass"))
    del graph.graph.value_info[:]  # Each part has its own meaning for the size N.
    return graph


def _network_graph(
    module: nn.Module,
    network: Network,
    points: str,
    outputs: Sequence[str],
    unchanged: Iterable[str] = (),
) -> Any:
    """`module(points, sample)` as an `onnx.ModelProto` that takes its own sample."""
    require("onnxscript", extra="export", purpose="export to ONNX")
    import onnx.inliner
    import onnx.parser

    # The graph may read the batch size from the sample, even if the network takes none.
    count, batch = max(network.sample_count, 1), Dim("batch")
    examples = {
        points: torch.zeros(2, network.fewest_points + 7, 3),
        "sample": torch.zeros(2, count, dtype=torch.int64),
    }
    sizes = {points: {0: batch, 1: Dim("N", min=network.fewest_points)}, "sample": {0: batch}}
    graph = _traced(module, examples, sizes, outputs, unchanged)
    del graph.graph.input[1:]
    sampling = onnx.helper.make_node(
        "FarthestPoints", [points], ["sample"], domain=_DOMAIN, count=count
    )
    graph.graph.node.insert(0, sampling)
    graph.opset_import.add(domain=_DOMAIN, version=1)
    graph.functions.append(onnx.parser.parse_function(_FARTHEST_POINTS))
    graph = onnx.inliner.inline_local_functions(graph)
    del graph.functions[:], graph.opset_import[:]
    graph.opset_import.add(domain="", version=OPSET)
    graph.producer_name, graph.producer_version = "pcclass", pcclass.__version__
    return graph


def _traced(
    module: nn.Module,
    examples: dict[str, Tensor],
    sizes: dict[str, Any],
    outputs: Sequence[str],
    unchanged: Iterable[str] = (),
) -> Any:
    """An `onnx.ModelProto`, in which the weights named `unchanged` have nothing folded in."""
    with _tracing(module):
        try:
            program = torch.onnx.export(
                module,
                tuple(examples.values()),
                dynamo=True,
                verbose=False,
                opset_version=OPSET,
                input_names=list(examples),
                output_names=outputs,
                dynamic_shapes=list(sizes.values()),
                optimize=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise ModelError(
                f"PyTorch {torch.__version__} cannot trace this network;"
                " a newer one may: pip install --upgrade torch onnxscript"
            ) from error
        assert program is not None
        # The optimiser leaves a weight alone while it is also an input.
        inputs = program.model.graph.inputs
        inputs.extend(program.model.graph.initializers[name] for name in unchanged)
        program.optimize()
        while len(inputs) > len(examples):
            inputs.pop()
    graph = program.model_proto
    # The exporter notes each node's source file, which would give away this machine's paths.
    for part in (graph.graph, *graph.graph.node, *graph.graph.value_info):
        del part.metadata_props[:]
    return graph


@contextmanager
def _tracing(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, and none of the exporter's remarks on its own internals."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    module.eval()
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
