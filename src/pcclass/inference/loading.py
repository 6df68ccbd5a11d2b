"""From a name or a file to a classifier, and fetching what a name needs."""

import os
from collections.abc import Sequence
from pathlib import Path

from pcclass.errors import UsageError
from pcclass.inference.classifier import Classifier
from pcclass.models import registry
from pcclass.models.store import open_model
from pcclass.runtime.files import StrPath


def load(
    model: StrPath | None = None,
    *,
    data: StrPath | None = None,
    head: str | None = None,
    device: str = "auto",
    scales: Sequence[int] | None = None,
    labels: Sequence[str] | None = None,
    point_help: bool = True,
) -> Classifier:
    """Open the default model, a named one or a model file.

    A training-free model such as "point-sim" builds its bank from `data` (by default ModelNet40)
    with `head`, once. `scales` are PointFormer's neighbourhood sizes.

    "open" chooses among `labels`, which imply it. Without `point_help`, it never consults the
    default model.
    """
    entry = registry.find(chosen_model(model, labels))
    if entry.name == registry.OPEN and entry.path is None:
        from pcclass.inference.open_classifier import OpenClassifier

        if (data, head, scales) != (None, None, None):
            raise UsageError(
                "the model open takes labels, not data, a head or scales; to teach it by"
                " examples, use build-bank --model open"
            )
        return OpenClassifier(labels, device, point_help)
    if labels is not None:
        raise UsageError(f"the model {entry.name!r} has its classes already; labels go with open")
    if entry.path is None:
        from pcclass.banks import cached_bank

        info, tensors = open_model(cached_bank(entry.name, data or "modelnet40", head, device))
    elif data is not None:
        raise UsageError(
            f"the model {entry.name!r} has its classes already; "
            "to use those of the data, choose the model point-sim"
        )
    else:
        info, tensors = open_model(entry.path)
        if head is not None and head != info.config.get("head"):
            raise UsageError(f"{entry.name} has no {head} head; heads are chosen for new banks")
    if info.architecture == "bank" and info.config["encoder"].get("pictures"):
        from pcclass.inference.picture_bank import PictureBank

        return PictureBank(info, tensors, device, scales)
    return Classifier(info, tensors, device, scales)


def chosen_model(model: StrPath | None, labels: Sequence[str] | None = None) -> StrPath | None:
    """The model that was named, or else the one that `labels` or PCCLASS_MODEL imply."""
    if model is not None:
        return model
    return registry.OPEN if labels is not None else os.environ.get("PCCLASS_MODEL") or None


def download(name: str, *, source: StrPath | None = None, accept_terms: bool = False) -> Path:
    """Fetch the model "open" or a dataset, or install the copy at `source`. Gives its folder."""
    if name == registry.OPEN:
        from pcclass.models.image_text.installing import install

        return install(source)
    from pcclass import datasets

    return datasets.download(name, source=source, accept_terms=accept_terms)
