"""The one model file: safetensors with JSON metadata. No pickle."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from pcclass.clouds.normalise import Preprocessing
from pcclass.errors import ModelError, UsageError
from pcclass.models.calibration import Calibration
from pcclass.models.registry import ARCHITECTURES, OPEN, Entry
from pcclass.runtime.files import OutputKind, StrPath, atomic_path, marked_with

FORMAT_VERSION = 1
_METADATA_KEY = "pcclass"
# Even a model that is cut short starts so.
MODEL_FILE = OutputKind("a model", marked_with(rb'^.{8}\{"__metadata__":\{"pcclass":'))
# The tensor in which a model file may carry its network's ONNX graph, to run without torch.
GRAPH = "onnx_graph"
_LARGE_WEIGHT = 2**14

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class ModelInfo:
    """Everything about a model but its numbers."""

    architecture: str
    config: dict[str, Any]
    labels: tuple[str, ...]
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    calibration: Calibration = field(default_factory=Calibration)
    # How it was made: data, terms, fingerprint, command, seed, accuracy and the like.
    training: dict[str, Any] = field(default_factory=dict)


def save_model(path: StrPath, info: ModelInfo, tensors: Tensors) -> None:
    """Write a model file. A failure leaves whatever was at `path` untouched."""
    metadata = {_METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(info)})}
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    try:
        with atomic_path(path) as temporary:
            save_file(contiguous, temporary, metadata)
    except SafetensorError as error:
        raise ModelError(f"{os.fspath(path)}: cannot write the model: {error}") from error


def read_info(path: StrPath) -> ModelInfo:
    """A model file's description, without reading its tensors."""
    with _opened(path) as (info, _):
        return info


def open_model(path: StrPath) -> tuple[ModelInfo, Tensors]:
    """A model file's description and tensors."""
    with _opened(path) as (info, file):
        names = file.keys()
        return info, {name: file.get_tensor(name) for name in names}


def open_network(entry: Entry) -> tuple[ModelInfo, Tensors]:
    """`open_model` for a model that must be a trained network."""
    if entry.path is None or read_info(entry.path).architecture == "bank":
        kind = "an image-text model" if entry.name == OPEN and not entry.path else "a bank"
        raise UsageError(f"{entry.name} is {kind}, not a network on points such as point-simp")
    return open_model(entry.path)


@contextmanager
def _opened(path: StrPath) -> Iterator[tuple[ModelInfo, Any]]:
    name = os.fspath(path)
    try:
        with safe_open(path, "numpy") as file:
            yield _parse_info(name, file.metadata() or {}), file
    except SafetensorError as error:
        raise ModelError(f"{name}: the file is cut short, damaged or not a model") from error
    except OSError as error:
        raise ModelError(f"{name}: cannot open the model: {error}") from error
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"{name}: the model's description is damaged") from error


def _parse_info(name: str, metadata: dict[str, str]) -> ModelInfo:
    if _METADATA_KEY not in metadata:
        raise ModelError(f"{name}: this safetensors file is not a pcclass model")
    stored = json.loads(metadata[_METADATA_KEY])
    is_known = stored["architecture"] in ("bank", *ARCHITECTURES)
    if stored["format_version"] > FORMAT_VERSION or not is_known:
        raise ModelError(
            f"{name}: the model is in a newer format (version {stored['format_version']}, "
            f"{stored['architecture']}) than this release reads: pip install --upgrade pcclass"
        )
    calibration = stored["calibration"]
    return ModelInfo(
        architecture=stored["architecture"],
        config=stored["config"],
        labels=tuple(stored["labels"]),
        preprocessing=Preprocessing(**stored["preprocessing"]),
        calibration=Calibration(
            **{**calibration, "familiarity": tuple(calibration["familiarity"])}
        ),
        training=stored["training"],
    )


def weights_outside_graph(tensors: Tensors) -> Tensors:
    """A joined model's large weights, which its graph names but does not hold a second time."""
    large = (name for name in tensors if name != GRAPH and tensors[name].size >= _LARGE_WEIGHT)
    return {f"network.{name}": tensors[name] for name in large}
