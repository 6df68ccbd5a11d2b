"""From a name or a file to a classifier."""

from collections.abc import Sequence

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
) -> Classifier:
    """Open the default model, a named one or a model file.

    A training-free model such as "point-sim" builds its bank from `data` (by default ModelNet40)
    with `head`, once. `scales` are PointFormer's neighbourhood sizes.
    """
    entry = registry.find(model)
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
    return Classifier(info, tensors, device, scales)
