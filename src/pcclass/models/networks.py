"""The trainable networks by name: their settings, and building them from those."""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import MISSING
from typing import Any

from torch import nn

from pcclass.errors import ModelError, UsageError
from pcclass.models import registry
from pcclass.models.base import Joined, Network
from pcclass.models.layers import EdgeLayer
from pcclass.ops.dispatch import use_backend

_MOST_MEMBERS = 64


def network_config(architecture: str, size: str, /, **overrides: Any) -> dict[str, Any]:
    """A size's settings as JSON values, with some replaced."""
    sizes = registry.architecture(architecture).sizes
    if size not in sizes:
        raise UsageError(f"no size is called {size!r}: choose {' or '.join(sizes)}")
    config = _as_json(sizes[size]) | overrides
    try:
        return _as_json(_checked(architecture, config))
    except ValueError as error:
        raise UsageError(str(error)) from None


def build_network(architecture: str, config: dict[str, Any], class_count: int) -> Network:
    """A network with fresh weights, from the settings that `network_config` gave.

    A further setting, "members", makes it that many networks joined.
    """
    config = dict(config)
    members = config.pop("members", None)
    build = registry.architecture(architecture).build
    try:
        if members is not None and members not in range(1, _MOST_MEMBERS + 1):
            raise ValueError(f"members must be a count of networks, up to {_MOST_MEMBERS}")
        settings = _checked(architecture, config)
        networks = [build(settings, class_count) for _ in range(int(members or 1))]
        return Joined(networks) if members else networks[0]
    except ValueError as error:
        raise ModelError(f"the network's settings are not usable: {error}") from None


@contextmanager
def plain_form(network: nn.Module) -> Iterator[None]:
    """Run a network as its paper writes it: one product an edge, and no kernels."""
    layers = [each for each in network.modules() if isinstance(each, EdgeLayer) and each.factored]
    try:
        for layer in layers:
            layer.factored = False
        with use_backend("plain"):
            yield
    finally:
        for layer in layers:
            layer.factored = True


def _as_json(config: Any) -> dict[str, Any]:
    settings = dataclasses.asdict(config)
    return {key: list(each) if isinstance(each, tuple) else each for key, each in settings.items()}


def _fits(value: Any, example: Any) -> bool:
    """Whether a setting is of its example's kind; no number is negative, nor 0 in a list."""
    if isinstance(example, tuple):
        many = isinstance(value, list | tuple)
        return many and all(_fits(each, (*example, 1)[0]) and each > 0 for each in value)
    if isinstance(example, bool | str):
        return type(value) is type(example)
    return type(value) in (int, type(example)) and 0 <= value < math.inf


def _checked(architecture: str, config: dict[str, Any]) -> Any:
    """The architecture's dataclass of these settings, or a ValueError that names the fault."""
    entry = registry.architecture(architecture)
    example = entry.sizes[entry.default_size]
    examples = dataclasses.asdict(example)
    optional = (field for field in dataclasses.fields(example) if field.default is not MISSING)
    config = {field.name: field.default for field in optional} | config
    for key in sorted(config.keys() - examples.keys()):
        raise ValueError(f"{architecture} has no setting {key!r}; it has {', '.join(examples)}")
    for key in examples:
        if not _fits(config.get(key), examples[key]):
            like = _as_json(example)[key]
            raise ValueError(f"{key} must be a value like {like!r}, not {config.get(key)!r}")
    return type(example)(
        **{key: tuple(each) if isinstance(each, list) else each for key, each in config.items()}
    )
