"""Reads a checkpoint that mmengine saved, without mmengine and without running anything in the file."""

import ast
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from rawdet_hf.utils.errors import RawDetError

MAX_CONFIG_CHARACTERS = 1_000_000  # real configs have about 15,000


@dataclass(frozen=True)
class MmengineFile:
    weights: dict[str, Tensor]
    config: dict[str, Any]  # the training config's literal values; empty if the file has none
    class_names: tuple[str, ...]  # empty if the file has none


class _SkippedArray:
    """Stands in for NumPy's classes and functions."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


class _SkippedObject:
    """Stands in for any other class or function. It gives a mapping, so a subclass of dict keeps its items."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def read_checkpoint(path: Path) -> MmengineFile:
    content = _load(path)
    weights = lookup(content, "state_dict") or lookup(content, "model") or content
    if not (isinstance(weights, Mapping) and weights and all(isinstance(v, Tensor) for v in weights.values())):
        raise RawDetError(f"{path} holds no `state_dict` of tensors; pass a checkpoint that MMDetection saved")
    weights = {str(name).removeprefix("module."): value.detach() for name, value in weights.items()}
    for name, value in weights.items():
        if not value.isfinite().all():
            raise RawDetError(f"{path}: {name} is not finite, so its training had diverged; use an earlier checkpoint")
    names = lookup(content, "meta.dataset_meta.classes") or lookup(content, "meta.CLASSES") or ()
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        names = ()
    text = lookup(content, "meta.cfg")
    return MmengineFile(weights, parse_config(text) if isinstance(text, str) else {}, tuple(names))


def parse_config(text: str) -> dict[str, Any]:
    """The literal values that a config's Python text assigns. Anything that would need running reads as None."""
    try:
        statements = ast.parse(text).body if len(text) <= MAX_CONFIG_CHARACTERS else []
        return {
            target.id: _literal(statement.value)
            for statement in statements
            if isinstance(statement, ast.Assign)
            for target in statement.targets
            if isinstance(target, ast.Name)
        }
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}


def lookup(tree: Any, path: str) -> Any:
    """The value at a dotted path through mappings, or None."""
    for key in path.split("."):
        tree = tree[key] if isinstance(tree, Mapping) and key in tree else None
    return tree


def _load(path: Path) -> Any:
    try:
        # torch's restricted unpickler does the reading. Every name that it does not trust gets an inert stand-in.
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        stand_ins: list[Any] = [(_SkippedArray if n.startswith("numpy.") else _SkippedObject, n) for n in names]
        with torch.serialization.safe_globals(stand_ins):
            return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise RawDetError(f"cannot read {path}: {error.strerror}; download it again") from None
    except Exception as error:  # a damaged pickle can fail in any way
        cause = "it holds objects that cannot be read safely, or is not a PyTorch file"
        cause = cause if isinstance(error, pickle.UnpicklingError) else "it is cut short, or is not a PyTorch file"
        raise RawDetError(f"cannot read {path}: {cause}; download it again, or save its `state_dict` alone") from None


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=keywords):
            return {keyword.arg: _literal(keyword.value) for keyword in keywords}
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {k.value: _literal(v) for k, v in zip(keys, values, strict=True) if isinstance(k, ast.Constant)}
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
