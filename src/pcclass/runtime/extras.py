"""Optional dependencies."""

from importlib import import_module
from types import ModuleType

from pcclass.errors import PcclassError


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise PcclassError(f"{purpose} needs {module}: pip install 'pcclass[{extra}]'") from error
