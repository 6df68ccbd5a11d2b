"""The one numba decorator, and the view of a tensor that kernels take."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch

from pcclass.runtime.files import cache_dir


@functools.cache
def _shared_source_digest() -> str:
    # numba notices edits to a kernel's own file, but not to the code compiled into it from these.
    sources = (Path(__file__).with_name(name).read_bytes() for name in ("jit.py", "vectors.py"))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


def _writable_cache() -> str | None:
    root = os.environ.get("NUMBA_CACHE_DIR") or cache_dir() / "kernels"
    folder = Path(root) / _shared_source_digest()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return str(folder)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` at its first call, to run without the GIL, and cache it if possible.

    Kernels are serial, and `team.for_each` spreads clouds over the cores: numba's own
    `parallel=True` is unsafe under fork and under the caller's threads.
    """
    folder = _writable_cache()
    config: Any = numba.config
    # The folder is read only while decorating, so the caller's own numba code is unaffected.
    previous, config.CACHE_DIR = config.CACHE_DIR, folder or ""
    try:
        return numba.njit(  # type: ignore[call-overload]
            function, nogil=True, cache=bool(folder), error_model="numpy", no_cfunc_wrapper=True
        )
    finally:
        config.CACHE_DIR = previous


def as_array(tensor: torch.Tensor, dtype: type = np.float32) -> np.ndarray:
    """A tensor's values as a contiguous array, copied only if they must be."""
    return np.ascontiguousarray(tensor.detach().numpy(), dtype)
