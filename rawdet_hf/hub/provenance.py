"""Where a model's weights came from and what they scored. It travels in config.json, and the card is made from it."""

import os
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec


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
    return str(value) if isinstance(value, str) else value
