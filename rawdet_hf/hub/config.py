"""What a model's config.json says of it, before anything heavy is imported: what it is, and where it came from."""

import json
import os
from collections.abc import Sequence
from hashlib import file_digest
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec
from xxhash import xxh3_64

from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import Loaded

RAW_BACKBONE, PROCESSOR_FILE = "rawdet_backbone", "preprocessor_config.json"
DETECTOR_TITLES = {
    "retinanet": "RetinaNet", "faster-rcnn": "Faster R-CNN", "cascade-rcnn": "Cascade R-CNN", "paa": "PAA",
    "gfl": "GFL", "sparse-rcnn": "Sparse R-CNN", "deformable-detr": "Deformable DETR", "yolox": "YOLOX",
    "yolov6": "YOLOv6", "yolov8": "YOLOv8", "yolo-ms": "YOLO-MS",
}  # fmt: skip
BACKBONE_TITLES = {"r18": "ResNet-18", "r50": "ResNet-50", "convnext-t": "ConvNeXt-T", "swin-t": "Swin-T", "own": ""}


def peek_config(source: str) -> dict[str, Any]:
    """Empty if there is none to read: whatever loads the model then names the cause."""
    if isinstance(source, Loaded):  # of transformers, or else of timm
        model = source.model
        return model.config.to_dict() if hasattr(model, "config") else getattr(model, "pretrained_cfg", {})
    try:
        return dict(json.loads(find_config(source).read_bytes()))
    except (ValueError, TypeError, OSError):
        return {}


def peek_processor(source: str) -> dict[str, Any]:
    """The settings of the processor that was saved with a model. Empty if there are none to read."""
    from huggingface_hub import hf_hub_download

    name = getattr(source.model, "name_or_path", "") if isinstance(source, Loaded) else source
    try:
        file = Path(name, PROCESSOR_FILE) if Path(name).is_dir() else Path(hf_hub_download(name, PROCESSOR_FILE))
        return dict(json.loads(file.read_bytes())) if name else {}
    except Exception:  # whatever loads the processor then names the cause
        return {}


def files_checksum(source: str | None) -> str | None:
    """Of the weights in a local folder or file, which may come to hold others under the same name."""
    if not source or isinstance(source, Loaded) or not is_local(source):
        return None
    digest, path = xxh3_64(), Path(source)
    files = (
        [path]
        if path.is_file()
        else [file for kind in ("safetensors", "bin", "pth") for file in path.glob(f"*.{kind}")]
    )
    for file in sorted(files):
        with file.open("rb") as opened:
            file_digest(opened, lambda: digest)
    return digest.hexdigest() if files else None


def check_model(source: str | None) -> None:
    if source is not None and not isinstance(source, Loaded):
        find_config(source)


def find_config(source: str | Path, subfolder: str = "") -> Path:
    if Path(source).is_file():
        raise RawDetError(f"{source} is a file, not a model folder; for a .pth checkpoint, run `rawdet import` first")
    if (file := Path(source, subfolder, "config.json")).is_file():
        return file
    if Path(source).is_dir():
        raise RawDetError(f"{source} holds no model (no config.json); if its run was stopped, run that command again")
    from huggingface_hub import hf_hub_download

    from rawdet_hf.hub.connection import why_not_fetched

    try:
        return Path(hf_hub_download(str(source), "config.json"))
    except Exception as error:  # the HTTP library, and so its errors, differ between releases of huggingface_hub
        cause = (
            why_not_fetched(error) or f"the Hub gives none ({type(error).__name__}); check the name and `hf auth login`"
        )
        raise RawDetError(f"cannot load the model {source}: there is no such folder, and {cause}") from None


def model_name(config: dict[str, Any]) -> str:
    kind = config["model_type"].removeprefix("rawdet_").replace("_", "-")
    if kind == "frozen":
        return f"Frozen {Path(config['base_model']).name}"
    backbone = BACKBONE_TITLES.get(config.get("backbone", ""), config.get("backbone", ""))
    return f"RAW {backbone}" if kind == "backbone" else f"{DETECTOR_TITLES.get(kind, kind)} {backbone}".strip()


class Data(msgspec.Struct, omit_defaults=True):
    name: str  # what `rawdet prepare` was told: rawdet7, aodraw, coco or voc; or simulated, pictures or scenes
    frames: int | None = None
    hub_id: str | None = None
    sensors: list[str] = []  # set where only some were used
    labels: str | None = None  # the name of a file that replaced the dataset's labels
    labelling_models: list[str] = []  # those known to have drawn the boxes
    build: str | None = None  # tells datasets of one name apart


class Provenance(msgspec.Struct, omit_defaults=True):
    """`datasets` holds for every descendant of the weights; the rest only while `checksum` fits them."""

    datasets: list[str] = []  # all that shaped the weights, whose terms they inherit
    checksum: str = ""
    command: str | None = None  # train, pretrain or import
    base_model: str | None = None  # the Hub id that training started from
    data: Data | None = None
    settings: dict[str, Any] = {}
    results: dict[str, Any] = {}  # in the form of metrics.json
    fields: dict[str, Any] = {}  # of the config, as they were for those results
    processor: dict[str, Any] = {}  # likewise
    bits_per_frame: int | None = None  # that left the sensor for a training frame, on average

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


def label_fields(names: Sequence[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(names)), "label2id": {name: index for index, name in enumerate(names)}}


def class_names_of(config: Any) -> list[str]:
    return [config.id2label[index] for index in range(config.num_labels)]
