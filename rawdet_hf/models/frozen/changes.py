"""Which of a frozen detector's weights are no longer those of its files. Only those are saved with the model."""

from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_utils import load_state_dict
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME, cached_file
from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from rawdet_hf.models.frozen.ties import weight_files
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import read_json

PREFIX = "stock.detector."


class Baseline:
    """It lies on the detector, which several wrappers may share in turn."""

    def __init__(self, original: nn.Module) -> None:
        self.shapes = {name: tensor.shape for name, tensor in _tensors(original).items()}
        self.digests = _digests(original)
        self.changed: set[str] = set()

    def compare(self, detector: nn.Module) -> None:
        self.changed |= {name for name, digest in _digests(detector).items() if self.digests.get(name) != digest}

    def follow_cast(self, detector: nn.Module) -> None:
        """Rounding is no change, since loading repeats it."""
        self.digests = _digests(detector)

    def to_save(self, detector: nn.Module) -> dict[str, Tensor]:
        """Also those that may be training at this moment, which `compare` would take too long to tell."""
        tensors = _tensors(detector).items()
        return {name: tensor.detach() for name, tensor in tensors if tensor.requires_grad or name in self.changed}

    def check_fits(self, detector: nn.Module, base_model: str) -> None:
        if {name: tensor.shape for name, tensor in _tensors(detector).items()} != self.shapes:
            raise RawDetError(
                f"the detector has other layers than {base_model}; change the stock model, save that, and wrap it then"
            )


def restore_changes(detector: Any, weights: Mapping[str, Tensor], source: str) -> None:
    """`weights` are a saved model's."""
    changes = {name.removeprefix(PREFIX): tensor for name, tensor in weights.items() if name.startswith(PREFIX)}
    if misfits := [name for name, tensor in changes.items() if detector.baseline.shapes.get(name) != tensor.shape]:
        raise RawDetError(
            f"{source} holds the trained weight {misfits[0]}, which its detector lacks here; "
            "install the transformers that its config.json names"
        )
    detector.load_state_dict(changes, strict=False)
    detector.baseline.changed |= changes.keys()


def saved_weights(source: str, options: Mapping[str, Any]) -> dict[str, Tensor]:
    """`options` say where on the Hub `source` is."""
    index = cached_file(source, SAFE_WEIGHTS_INDEX_NAME, _raise_exceptions_for_missing_entries=False, **options)
    names = set(read_json(Path(index))["weight_map"].values()) if index else {SAFE_WEIGHTS_NAME}
    files = (cached_file(source, name, **options) for name in names)
    return {name: tensor for file in files for name, tensor in load_state_dict(file).items()}


def stored_checksum(folder: Path) -> str | None:
    """Of the values in a detector's files, whatever their names, order and format, and of its labels."""
    digests = {_digest(tensor) for file in weight_files(folder) for tensor in load_state_dict(str(file)).values()}
    labels = sorted(read_json(folder / CONFIG_NAME, dict).get("id2label", {}).items())
    return xxh3_64_hexdigest(ascii([sorted(digests), labels]).encode()) if digests else None


def _tensors(detector: nn.Module) -> dict[str, Tensor]:
    """Each once, however many layers share it."""
    saved = detector.state_dict().keys()
    return {
        name: tensor for name, tensor in chain(detector.named_parameters(), detector.named_buffers()) if name in saved
    }


def _digests(detector: nn.Module) -> dict[str, int]:
    return {name: _digest(tensor) for name, tensor in _tensors(detector).items()}


def _digest(tensor: Tensor) -> int:
    return xxh3_64_intdigest(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
