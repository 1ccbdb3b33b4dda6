"""How the C allocator treats a training process on a CPU."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """glibc returns a pass's activations to the system, and the next pays for each page again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, -1)  # never
        libc.mallopt(_MMAP_THRESHOLD, 2**25)  # the most that it takes
