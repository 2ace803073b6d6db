"""Object detection on camera RAW data, the Hugging Face way."""

import ast
from importlib import import_module
from importlib.resources import files
from typing import Any

from wrapt import register_post_import_hook

__version__ = "0.1.0"

# The stub lists the public names for editors and for us. Each loads on first use, since torch takes seconds.
_STUB = ast.parse(files(__name__).joinpath("__init__.pyi").read_bytes())
_MODULES = {name.name: line.module for line in _STUB.body if isinstance(line, ast.ImportFrom) for name in line.names}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


# Registers the Auto classes and the pipeline: now if transformers is imported already, else when it is.
register_post_import_hook(lambda _: import_module(f"{__name__}.inference.pipeline"), "transformers")
