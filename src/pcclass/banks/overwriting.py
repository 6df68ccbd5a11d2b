"""Whether a bank may be written at a path, found out before the work."""

import logging
import tempfile
from itertools import compress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from pcclass.banks.stored import Bank, unpack_objects
from pcclass.clouds.copies import cloud_digests
from pcclass.datasets import Dataset
from pcclass.datasets.loading import load_again
from pcclass.errors import ModelError, UsageError
from pcclass.models.store import MODEL_FILE, ModelInfo, open_model, read_info
from pcclass.runtime.files import StrPath, cache_dir
from pcclass.runtime.text import some_of

log = logging.getLogger(__name__)


def check_output(output: Path) -> None:
    """Refuse a path that cannot be written, or that holds anything but a bank."""
    MODEL_FILE.check(output)
    if (info := _existing_model(output)) and info.architecture != "bank":
        raise UsageError(f"{output} is a trained network, not a bank; give another -o")
    if not output.exists():
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=output.parent).close()
        except OSError as error:
            raise ModelError(f"{output}: cannot write there: {error.strerror}") from error


def open_bank(path: Path) -> Bank:
    """The bank at `path`, to change it."""
    info, tensors = open_model(path)
    if info.architecture != "bank":
        raise UsageError(f"{path} is a trained network, not a bank")
    return info, tensors


def check_nothing_is_lost(output: Path, data: StrPath, dataset: Dataset) -> None:
    """Say which objects the bank at `output` would lose to one built from `dataset`.

    A bank that was edited may be all that is left of its objects, so it must lose none.
    """
    info = _existing_model(output)
    if info is None or info.training["fingerprint"] == dataset.fingerprint:
        return
    was_edited = not info.training["fingerprint"]
    if not was_edited and output.is_relative_to(cache_dir()):
        return
    objects, points = unpack_objects(open_model(output)[1]), info.preprocessing.points
    if points != dataset.everything.points.shape[1]:
        dataset = load_again(data, points)
    # A likeness could be chance, so only the very points prove that an object is still there.
    lacking = ~np.isin(objects.digests, cloud_digests(dataset.everything.points))
    if not (lost := sorted(compress(objects.names, lacking))):
        return
    if was_edited:
        raise UsageError(
            f"{output} was edited, and {dataset.name} lacks {len(lost):,} of its objects "
            f"({some_of(lost, 3)}): keep them with --add, drop them with --remove, give another "
            "-o, or delete the file"
        )
    log.warning(
        "The new bank replaces %s, and lacks %d of its objects (%s). --add would keep them",
        *(output, len(lost), some_of(lost, 3)),
    )


def _existing_model(output: Path) -> ModelInfo | None:
    """The model at `output`; None if there is nothing, or only a damaged model file."""
    if not output.is_file() or not output.stat().st_size:
        return None
    try:
        return read_info(output)
    except ModelError as error:
        if isinstance(error.__cause__, SafetensorError):
            return None
        raise UsageError(
            f"{output} is not a model that this release reads, so it is left as it is"
        ) from error
