"""The errors that users see."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from rawdet_hf.utils.messages import worded


class RawDetError(ValueError):
    """Bad input. The message is one line: what was wrong, why, and what to do about it."""

    def __init__(self, message: str = "") -> None:
        super().__init__(worded(message))


class IncompleteError(RawDetError):
    """Some inputs failed. The results of the others are written, and are in `results`."""

    def __init__(self, message: str, results: Any = None) -> None:
        super().__init__(message)
        self.results = results


def unknown_name(kind: str, name: str, known: Iterable[str]) -> RawDetError:
    """An error that offers the nearest valid name, or all of them where none is near."""
    known = list(known)
    nearest = get_close_matches(name, known, n=1)
    remedy = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(known)}"
    return RawDetError(f"unknown {kind} {name!r}; {remedy}")
