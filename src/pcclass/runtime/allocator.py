"""Keeping freed memory in the process, for loops that make the same large tensors again."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the system, for the rest of the process.

    By default it does, and every training step then pays a page fault for each 4 kB it uses.
    Only commands call this: the library leaves its caller's allocator alone.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 1 << 30)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
