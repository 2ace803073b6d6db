"""Reading, renaming and checking named tensors."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import Loaded

Weights = dict[str, Tensor]
Renames = Sequence[tuple[str, str | None]]  # a pattern and its replacement; None drops the tensor


def read_weights(source: str, **hub: Any) -> Weights:
    """The tensors of a folder or a Hub repository, or those of a loaded model."""
    if isinstance(source, Loaded):
        return source.model.state_dict()
    remedy = f"name a Hub id or a folder that holds {SAFE_WEIGHTS_NAME} (`rawdet import` makes one from a .pth file)"
    try:
        return load_file(cached_file(source, SAFE_WEIGHTS_NAME, **hub) or "")
    except OSError:
        cause = "has no weights in it" if Path(source).is_dir() else "is neither a folder nor a reachable Hub model"
        raise RawDetError(f"the backbone source {source} {cause}; {remedy}") from None
    except SafetensorError as error:
        raise RawDetError(f"the weights in {source} are damaged ({error}); copy or download them again") from None


def rename(weights: Mapping[str, Tensor], renames: Renames) -> Weights:
    """Applies every rule to every name, in order."""
    renamed = {}
    for name, value in weights.items():
        for pattern, replacement in renames:
            if replacement is not None:
                name = re.sub(pattern, replacement, name)
            elif re.search(pattern, name):
                break
        else:
            if name in renamed:
                raise RawDetError(f"two tensors both stand for {name}; use a checkpoint that holds one model")
            renamed[name] = value
    return renamed


def check_fit(weights: Mapping[str, Tensor], expected: Mapping[str, Tensor], failure: str, remedy: str) -> None:
    """Raises unless names and shapes are exactly those expected."""
    faults = {
        "missing": sorted(expected.keys() - weights.keys()),
        "left over": sorted(weights.keys() - expected.keys()),
        "of another shape": [k for k in expected if k in weights and weights[k].shape != expected[k].shape],
    }
    if found := [f"{len(names)} {kind}, such as {names[0]}" for kind, names in faults.items() if names]:
        raise RawDetError(f"{failure} (tensors: {'; '.join(found)}); {remedy}")
