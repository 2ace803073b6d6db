"""Ties a provenance to the weights that it describes."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import msgspec
import torch

from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.hub.config import Provenance
from rawdet_hf.utils.errors import unknown_name


def attach_provenance(model: Any, provenance: Provenance) -> None:
    model.config.provenance = msgspec.to_builtins(msgspec.structs.replace(provenance, checksum=_checksum(model)))


def current_provenance(model: Any) -> Provenance:
    """Forgets the run and its scores once the weights, the quantizer or the classes have changed."""
    provenance = Provenance.of(vars(model.config))
    if provenance.checksum and provenance.checksum != _checksum(model):
        provenance = Provenance(provenance.datasets)
        model.config.provenance = msgspec.to_builtins(provenance)
    return provenance


def saved_settings(model: Any) -> QuantizerSettings:
    """Those that a saved folder loads with. They are not the live quantizer's once the config has been edited."""
    values, known = model.config.quantizer or {}, [field.name for field in fields(QuantizerSettings)]
    if unknown := values.keys() - known:
        raise unknown_name("quantizer setting", min(unknown), known)
    return QuantizerSettings(**values)


def weights_checksum(model: Any) -> str:
    """A frozen detector's weights count too, though they are not saved."""
    return _crc(dict(model.named_parameters()) | model.state_dict())


def _checksum(model: Any) -> str:
    meaning = [asdict(saved_settings(model)), sorted(model.config.id2label.items())]
    return _crc(model.state_dict(), zlib.crc32(json.dumps(meaning).encode()))


def _crc(tensors: Mapping[str, torch.Tensor], checksum: int = 0) -> str:
    for _, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
