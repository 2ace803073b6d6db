"""Refusing a stock detector whose weights were tied by mistake. transformers would only warn, or say nothing."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from transformers.modeling_utils import load_state_dict

from rawdet_hf.utils.errors import RawDetError

# In transformers' order of preference.
WEIGHT_FILES = ("model.safetensors", "model-*-of-*.safetensors", "pytorch_model.bin", "pytorch_model-*-of-*.bin")


def weight_files(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES)), [])


def check_ties(source: str, detector: Any, folder: Path) -> None:
    """Where the file holds different tensors for names that are tied, it must hold them all, and each must have loaded.

    transformers unties two such names, but gives a third that the file leaves out the tensor of the wrong one.
    """
    loaded = detector.state_dict(keep_vars=True)
    ties = detector.get_expanded_tied_weights_keys(all_submodels=True)
    by_tensor = defaultdict(list)
    for name in loaded:
        by_tensor[loaded[ties.get(name, name)]].append(name)
    groups = [names for names in by_tensor.values() if len(names) > 1]
    if not groups:
        return
    stored = {name: tensor for file in weight_files(folder) for name, tensor in load_state_dict(str(file)).items()}
    for names in groups:
        held = [name for name in names if name in stored]
        differing = [name for name in held if not torch.equal(stored[name], stored[held[0]])]
        if differing and not (held == names and all(_is_loaded(loaded[name], stored[name]) for name in names)):
            raise RawDetError(
                f"{source} holds different weights for {held[0]} and {differing[0]}, which its model shares; "
                "turn the sharing off in its config.json, or upgrade transformers"
            )


def _is_loaded(loaded: torch.Tensor, stored: torch.Tensor) -> bool:
    return torch.equal(loaded, stored.to(loaded))
