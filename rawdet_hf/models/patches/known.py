"""A patch applies only to code that it was tested against. Any other takes the library's own path."""

import ast
import inspect
import textwrap
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

from torch import nn


def is_known(part: nn.Module, checksums: tuple[str, ...], method: str = "forward") -> bool:
    """By the code and not by the release, so a release that leaves a layer alone keeps its fast path."""
    return method not in vars(part) and code_checksum(getattr(type(part), method, None)) in checksums


@cache
def code_checksum(function: Callable[..., Any] | None) -> str | None:
    """Of its arguments' names and its statements. Comments, annotations and the docstring do not count."""
    try:
        definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]  # type: ignore[arg-type]
        statements = definition.body[ast.get_docstring(definition) is not None :]
    except (OSError, TypeError, SyntaxError, AttributeError):  # it has no source, or is a lambda
        return None
    words = [argument.arg for argument in definition.args.args] + [ast.unparse(line) for line in statements]
    return f"{zlib.crc32(' '.join(words).replace('(', '').replace(')', '').encode()):08x}"  # Pythons differ in brackets
