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
from rawdet_hf.models.config_fields import field_types
from rawdet_hf.utils.errors import unknown_name

# They say where a model is or how it is computed, and change none of its boxes.
_NEUTRAL_FIELDS = (
    "provenance",
    "sensors",
    "base_model",
    "base_revision",
    "base_checksum",
    "recompute_activations",
    "teacher",
)


def attach_provenance(model: Any, provenance: Provenance) -> None:
    checksum = stated_checksum(model.state_dict(), model.config)
    tied = msgspec.structs.replace(provenance, checksum=checksum, fields=deciding_fields(model.config))
    model.config.provenance = msgspec.to_builtins(tied)


def current_provenance(model: Any) -> Provenance:
    """Forgets the run and its scores once the weights, or any setting that decides the boxes, have changed."""
    provenance = Provenance.of(vars(model.config))
    if is_outdated(model.state_dict(), model.config):
        provenance = Provenance(provenance.datasets)
        model.config.provenance = msgspec.to_builtins(provenance)
    return provenance


def is_outdated(weights: Mapping[str, torch.Tensor], config: Any) -> bool:
    provenance, now = Provenance.of(vars(config)), deciding_fields(config)
    has_other_fields = any(now.get(name, value) != value for name, value in provenance.fields.items())
    return bool(provenance.checksum) and (has_other_fields or provenance.checksum != stated_checksum(weights, config))


def deciding_fields(config: Any) -> dict[str, Any]:
    """Those that our configs add to transformers', such as the score threshold."""
    names = field_types(type(config)).keys() - {*_NEUTRAL_FIELDS}
    return json.loads(json.dumps({name: getattr(config, name) for name in sorted(names)}))


def fields_of_format_1(config: Any) -> dict[str, Any]:
    """It did not record them. They are as they are now, unless its run's settings tell otherwise."""
    provenance, now = Provenance.of(vars(config)), deciding_fields(config)
    if provenance.command != "train" or provenance.settings.get("model"):
        return now
    given = {name.lower().replace("-", "_"): value for name, value in provenance.settings.get("config", {}).items()}
    names = now.keys() & {"score_threshold", "nms_iou", "max_detections"}
    return now | {name: float(given.get(name, getattr(type(config), name))) for name in names}


def saved_settings(config: Any) -> QuantizerSettings:
    """Those that a saved folder loads with. They are not the live quantizer's once the config has been edited."""
    values, known = config.quantizer or {}, [field.name for field in fields(QuantizerSettings)]
    if unknown := values.keys() - known:
        raise unknown_name("quantizer setting", min(unknown), known)
    return QuantizerSettings(**values)


def weights_checksum(model: Any) -> str:
    """A frozen detector's weights count too, though they are not saved."""
    return _crc(dict(model.named_parameters()) | model.state_dict())


def stated_checksum(weights: Mapping[str, torch.Tensor], config: Any) -> str:
    settings = asdict(saved_settings(config))
    if (settings["curve"], settings["auto_version"]) != ("auto", 2):  # so that the checksums of format 1 hold
        del settings["auto_version"]
    meaning = [settings, sorted(config.id2label.items())]
    return _crc(weights, zlib.crc32(json.dumps(meaning).encode()))


def _crc(tensors: Mapping[str, torch.Tensor], checksum: int = 0) -> str:
    for _, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
