"""Running a converted tower, and the small file of our own numbers that goes with it."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from pcclass.errors import ModelError
from pcclass.models import registry
from pcclass.models.image_text.siglip import Tokens
from pcclass.models.onnx_scorer import import_onnxruntime
from pcclass.runtime.extras import require

Tower = Callable[[Tokens], np.ndarray]  # To a (C,) vector of unit length. Threads may share it.
COMPANION = registry.WEIGHTS / "open.safetensors"


@functools.cache
def companion() -> dict[str, np.ndarray]:
    """What tools/open_model.py made: the names' vectors, and what poses and shortens pictures."""
    return {name: array.astype(np.float32) for name, array in load_file(COMPANION).items()}


def unit(vectors: np.ndarray) -> np.ndarray:
    """(..., C) vectors at unit length."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def open_tower(folder: Path, name: str, device: str = "cpu", threads: int = 1) -> Tower:
    """The tower `name` of an installed model. On a CPU, each call is shared among `threads`."""
    run: Tower
    if device == "cpu":
        run = _onnx_tower(folder, name, threads)
    else:
        require("onnx", extra="open", purpose="The model open on a GPU")
        from pcclass.models.image_text.torch_tower import TorchTower

        run = TorchTower(folder, name, device)
    return lambda tokens: unit(run(tokens))


def _onnx_tower(folder: Path, name: str, threads: int) -> Tower:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        session = onnxruntime.InferenceSession(
            folder / f"{name}.onnx", options, ["CPUExecutionProvider"]
        )
    except Exception as error:  # onnxruntime's errors share no narrower base.
        raise ModelError(f"the model open is damaged: delete {folder}, and try again") from error
    return lambda tokens: session.run(None, tokens._asdict())[0][0]
