"""Where a model's weights came from and what they scored. It travels in the config, and the card is made from it."""

import json
import os
import zlib
from dataclasses import asdict, fields
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
import torch

from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.utils.errors import unknown_name


class Data(msgspec.Struct, omit_defaults=True):
    name: str  # what `rawdet prepare` was told: rawdet7, aodraw, coco or voc; or simulated, pictures or scenes
    frames: int | None = None
    hub_id: str | None = None
    sensors: list[str] = []  # set where only some were used
    labels: str | None = None  # the name of a file that replaced the dataset's labels
    labelling_models: list[str] = []  # those known to have drawn the boxes


class Provenance(msgspec.Struct, omit_defaults=True):
    """`datasets` holds for every descendant of the weights; the rest only while `checksum` fits them."""

    datasets: list[str] = []  # all that shaped the weights, whose terms they inherit
    checksum: str = ""
    command: str | None = None  # train, pretrain or import
    base_model: str | None = None  # the Hub id that training started from
    data: Data | None = None
    settings: dict[str, Any] = {}
    results: dict[str, Any] = {}  # in the form of metrics.json

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Provenance":
        return msgspec.convert(config.get("provenance") or {}, cls)

    def attach(self, model: Any) -> None:
        model.config.provenance = msgspec.to_builtins(msgspec.structs.replace(self, checksum=_checksum(model)))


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


def is_local(name: str) -> bool:
    return name.startswith(("/", "\\", ".", "~")) or bool(PureWindowsPath(name).drive) or os.path.exists(name)  # noqa: PTH110  (pathlib raises on long text)


def without_paths(value: Any) -> Any:
    """Settings as plain JSON values, with each local path cut down to its last part."""
    if isinstance(value, dict):
        return {key: without_paths(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [without_paths(entry) for entry in value]
    if isinstance(value, Path) or (isinstance(value, str) and is_local(value)):
        return PureWindowsPath(value).name  # splits at either kind of slash
    return value


def _checksum(model: Any) -> str:
    meaning = [asdict(saved_settings(model)), sorted(model.config.id2label.items())]
    checksum = zlib.crc32(json.dumps(meaning).encode())
    for _, tensor in sorted(model.state_dict().items()):
        checksum = zlib.crc32(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy(), checksum)
    return f"{checksum:08x}"
