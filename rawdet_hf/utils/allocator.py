"""Tells glibc when to keep freed memory, and when to give it back."""

import ctypes
import platform
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
KEPT_BYTES = 2**31 - 1


@cache
def keep_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, and faulting it in again takes a third of a model's time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)


def release_freed_memory() -> None:
    """glibc does not reuse the hole of an aligned tensor, so holes pile up between small results that are kept."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
