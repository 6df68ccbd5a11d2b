"""Say what object a 3D file holds.

model = pcclass.load()
model.predict("chair.obj").label
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pcclass.errors import DatasetError, ModelError, PcclassError, ReadError, UsageError
from pcclass.runtime.threads import set_threads

if TYPE_CHECKING:
    from pcclass.banks import build_bank, remove_from_bank
    from pcclass.clouds.cloud import Cloud
    from pcclass.datasets import load_dataset
    from pcclass.evaluation import evaluate, evaluate_few_shot
    from pcclass.inference.answers import Answer, Embedding, Failure, Guess
    from pcclass.inference.classifier import Classifier
    from pcclass.inference.loading import download, load
    from pcclass.io import read_cloud, read_points
    from pcclass.models.export import export_onnx
    from pcclass.models.pretrained import load_network
    from pcclass.training import train

__version__ = "0.1.0"
__all__ = [
    "Answer",
    "Classifier",
    "Cloud",
    "DatasetError",
    "Embedding",
    "Failure",
    "Guess",
    "ModelError",
    "PcclassError",
    "ReadError",
    "UsageError",
    "build_bank",
    "download",
    "evaluate",
    "evaluate_few_shot",
    "export_onnx",
    "load",
    "load_dataset",
    "load_network",
    "read_cloud",
    "read_points",
    "remove_from_bank",
    "set_threads",
    "train",
]

# Imported at first use, so that nobody waits for a library that their job does not need.
_MODULES = {
    "Answer": "inference.answers",
    "Classifier": "inference.classifier",
    "Cloud": "clouds.cloud",
    "Embedding": "inference.answers",
    "Failure": "inference.answers",
    "Guess": "inference.answers",
    "build_bank": "banks",
    "download": "inference.loading",
    "evaluate": "evaluation",
    "evaluate_few_shot": "evaluation",
    "export_onnx": "models.export",
    "load": "inference.loading",
    "load_dataset": "datasets",
    "load_network": "models.pretrained",
    "read_cloud": "io",
    "read_points": "io",
    "remove_from_bank": "banks",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pcclass' has no attribute {name!r}")
    return getattr(import_module(f"pcclass.{_MODULES[name]}"), name)
