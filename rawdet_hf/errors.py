"""The error that users see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# How CUDA, ROCm and MPS say it, then cuBLAS and cuDNN, then PyTorch on a CPU under Linux and Windows.
_NO_MEMORY = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED", "can't allocate memory", "not enough memory")
LESS_MEMORY = "lower --short-side, or stop other programs that hold memory on the device"


class RawDetError(ValueError):
    """Bad input. The message is one line: what was wrong, why, and what to do about it."""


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


def unknown_name(kind: str, name: str, known: Iterable[str]) -> RawDetError:
    """An error that offers the nearest valid name, or all of them where none is near."""
    known = list(known)
    nearest = get_close_matches(name, known, n=1)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
    return RawDetError(f"unknown {kind} {name!r}; {remedy}")
