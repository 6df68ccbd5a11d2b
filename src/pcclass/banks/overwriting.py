"""Whether a bank may be written at a path, found out before the work."""

import tempfile
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from pcclass.datasets import Dataset
from pcclass.errors import ModelError, UsageError
from pcclass.models.provenance import cloud_digests
from pcclass.models.store import ModelInfo, open_model, read_info


def check_output(output: Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but a bank."""
    if output.is_dir():
        raise UsageError(
            f"{output} is a folder; name a file, such as {output / 'bank.safetensors'}"
        )
    if (info := _existing_model(output)) and info.architecture != "bank":
        raise UsageError(f"{output} is a trained network, not a bank; give another -o")
    if not output.exists():
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=output.parent).close()
        except OSError as error:
            raise ModelError(f"{output}: cannot write there: {error.strerror}") from error


def check_nothing_is_lost(output: Path, dataset: Dataset) -> None:
    """A bank that grew by adding may be all that is left of its objects, so it is not replaced."""
    info = _existing_model(output)
    if info is None or info.training["fingerprint"] or info.training["data"] == dataset.name:
        return
    stored = open_model(output)[1]["digests"]
    if lost := (~np.isin(stored, cloud_digests(dataset.everything.points))).sum():
        raise UsageError(
            f"{output} was added to, and {dataset.name} lacks {lost:,} of its objects: "
            "keep them with --add, give another -o, or delete the file"
        )


def _existing_model(output: Path) -> ModelInfo | None:
    """The model at `output`; None if there is nothing, or only a damaged model file."""
    if not output.is_file() or not output.stat().st_size:
        return None
    try:
        return read_info(output)
    except ModelError as error:
        if output.suffix == ".safetensors" and isinstance(error.__cause__, SafetensorError):
            return None
        raise UsageError(
            f"{output} is not a model that this release reads, so it is left as it is"
        ) from error
