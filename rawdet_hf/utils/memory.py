"""Memory: running out of it, and when glibc keeps or returns what was freed."""

import ctypes
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from rawdet_hf.utils.errors import RawDetError

Result = TypeVar("Result")
# How CUDA, ROCm and MPS say it, then cuBLAS and cuDNN, then PyTorch on a CPU under Linux and Windows.
_NO_MEMORY = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED", "can't allocate memory", "not enough memory")
FREE_MEMORY = "stop other programs that hold memory and repeat the command"
MORE_MEMORY = f"{FREE_MEMORY}, or add another --device, such as cpu"  # what a run that has begun allows
LESS_MEMORY = "lower --short-side, or stop other programs that hold memory"
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
KEPT_BYTES = 2**31 - 1


def is_out_of_memory(error: BaseException) -> bool:
    """Most allocators raise a plain RuntimeError, so the words must tell."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and any(words in str(error) for words in _NO_MEMORY)


@contextmanager
def naming_memory(where: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise RawDetError(f"out of memory {where}; {remedy}") from None


class Halving:
    """Calls a function on parts of a batch, which it halves until they fit. It remembers their size."""

    def __init__(self) -> None:
        self.size = sys.maxsize

    def __call__(self, function: Callable[[Any], Result], batch: Any) -> list[Result]:
        """Where one entry is too much, the allocator's error passes."""
        results, done = [], 0
        while len(part := batch[done:][: self.size]):
            try:
                results.append(function(part))
                done += len(part)
            except (RuntimeError, MemoryError) as error:
                if len(part) == 1 or not is_out_of_memory(error):
                    raise
                self.size = len(part) // 2
        return results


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
