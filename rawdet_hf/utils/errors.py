"""What users are told: errors and messages, which name a flag in the shell and its keyword in Python."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

logger = logging.getLogger("rawdet_hf")

# A command in backticks, or else `--flag` or `--flag=value`.
_FLAG = re.compile(r"`[^`]*`|(?<![^\s(])--([a-z]+(?:-[a-z]+)*)(?:=(\S*[^\s,;.:)]))?(?=[\s,;:)]|\.(?!\S)|$)")
_is_shell = False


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


def worded(message: str, for_python: bool = False) -> str:
    """Messages are written with flags: `--short-side=480` reads as `--short-side 480` or as `short_side=480`."""

    def spelled(found: re.Match[str]) -> str:
        flag, value = found.groups()
        if flag is None:
            return found[0]
        if _is_shell and not for_python:
            words = found[0].removesuffix("=True").replace("=", " ", 1).replace(",", " ")
            return f"--no-{flag}" if value == "False" else words
        if value and not (value.isdecimal() or value in ("True", "False")):
            value = f"({value.replace(',', ', ')})" if "," in value else repr(value)
        return f"`{flag.replace('-', '_')}{f'={value}' if value else ''}`"

    return _FLAG.sub(spelled, message)


def show(result: object) -> None:
    """A command's output. A Python call returns its results, and prints them only where INFO is logged."""
    logger.info("%s", result)


def say(message: str) -> None:
    """On standard error, beside the progress bars."""
    print(worded(message), file=sys.stderr)


@contextmanager
def naming_flags() -> Iterator[None]:
    """For the `rawdet` command. It holds for all threads, since errors are worded where frames are read."""
    global _is_shell
    before, _is_shell = _is_shell, True
    try:
        yield
    finally:
        _is_shell = before
