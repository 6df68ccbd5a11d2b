"""Running a network's ONNX graph, which starts far sooner than PyTorch does."""

import functools
import os
import threading
from importlib import import_module
from types import ModuleType

import numpy as np

from pcclass.clouds.normalise import Batch
from pcclass.errors import ModelError
from pcclass.models.scoring import NetworkScorer
from pcclass.models.store import ModelInfo, Tensors
from pcclass.runtime import threads

_CLOUDS_A_TASK = 8
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_importing = threading.Lock()


@functools.cache
def import_onnxruntime() -> ModuleType:
    """onnxruntime, which left alone stores a device identifier and reports its use.

    It reads the variable as it is imported, so the caller's environment need not keep it.
    """
    with _importing:
        if _NO_TELEMETRY in os.environ:
            return import_module("onnxruntime")
        os.environ[_NO_TELEMETRY] = "1"
        try:
            return import_module("onnxruntime")
        finally:
            del os.environ[_NO_TELEMETRY]


class OnnxScorer(NetworkScorer):
    """A graph from normalised `points` to `logits` and `features`, on the CPU."""

    def __init__(self, info: ModelInfo, graph: bytes, weights: Tensors) -> None:
        super().__init__(len(info.labels))
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        # Whole clouds spread over threads better than the graph's small operations do.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        values = [
            onnxruntime.OrtValue.ortvalue_from_numpy(w.astype(np.float32)) for w in weights.values()
        ]
        try:
            options.add_external_initializers(list(weights), values)
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise ModelError("the model's ONNX graph is damaged or too new to open") from error

    def outputs(self, points: np.ndarray) -> np.ndarray:
        return self._run("logits", points)

    def features(self, batch: Batch) -> np.ndarray:
        return self._run("features", batch.points)

    def _run(self, output: str, points: np.ndarray) -> np.ndarray:
        def run(part: np.ndarray) -> np.ndarray:
            return self._session.run([output], {"points": part})[0]

        parts = np.array_split(points, -(-len(points) // _CLOUDS_A_TASK))
        return np.concatenate(list(threads.map_in_order(run, parts)))
