"""Choosing the device that PyTorch work runs on."""

import ctypes
import functools
import os
import sys

from pcclass.errors import PcclassError, UsageError
from pcclass.runtime import threads

DEVICES = ("auto", "cpu", "cuda")
# Starting CUDA and compiling its kernels takes seconds, in which a CPU does about this many clouds.
CLOUDS_THAT_REPAY_CUDA = 2000
_CPU_BATCH = 32
_LARGEST_CUDA_BATCH = 1024


def repays_cuda(cloud_count: int | None) -> bool:
    """Whether a job of `cloud_count` clouds (None: a long job) is worth starting CUDA for."""
    return cloud_count is None or cloud_count >= CLOUDS_THAT_REPAY_CUDA


def choose_device(request: str = "auto", cloud_count: int | None = None) -> str:
    """Resolve "auto", "cpu" or "cuda" for a job of `cloud_count` clouds (None: a long job).

    Imports torch only where the answer depends on it.
    """
    if request not in DEVICES:
        raise UsageError(f"the device must be one of {', '.join(DEVICES)}, not {request!r}")
    if request == "cpu" or (request == "auto" and not repays_cuda(cloud_count)):
        return "cpu"

    import torch

    if not torch.cuda.is_available():
        cause = (
            "PyTorch finds no NVIDIA GPU" if torch.version.cuda else "this PyTorch is a CPU build"
        )
    else:
        try:
            # A card may be too old for this build. Each torchrun process tries its own.
            card = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
            torch.ones(1, device=card % torch.cuda.device_count()).sum().item()
            return "cuda"
        except RuntimeError as error:
            cause = f"PyTorch cannot use the GPU ({str(error).splitlines()[0]})"
    if request == "auto":
        return "cpu"
    raise PcclassError(f"CUDA was asked for, but {cause}; use --device cpu")


@functools.cache
def has_nvidia_driver() -> bool:
    """Whether CUDA could be present at all. Costs no import of torch."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def batch_size(device: str, bytes_per_cloud: int) -> int:
    """How many clouds to process at once: on a card, what half of its free memory holds."""
    if not device.startswith("cuda"):
        return max(_CPU_BATCH, 4 * threads.thread_count())

    import torch

    free, _ = torch.cuda.mem_get_info()
    return max(1, min(_LARGEST_CUDA_BATCH, free // 2 // bytes_per_cloud))
