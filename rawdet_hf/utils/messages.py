"""What users are told. A message names a flag in the shell, and its keyword in Python."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger("rawdet_hf")

# A command in backticks, or else `--flag` or `--flag=value`.
_FLAG = re.compile(r"`[^`]*`|(?<![^\s(])--([a-z]+(?:-[a-z]+)*)(?:=(\S*[^\s,;.:)]))?(?=[\s,;:)]|\.(?!\S)|$)")
_is_shell = False


def worded(message: str) -> str:
    """Messages are written with flags: `--short-side=480` reads as `--short-side 480` or as `short_side=480`."""

    def spelled(found: re.Match[str]) -> str:
        flag, value = found.groups()
        if flag is None:
            return found[0]
        if _is_shell:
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
