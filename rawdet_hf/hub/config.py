"""What a model says that it holds in its config.json, before anything heavy is imported."""

import json
from pathlib import Path
from typing import Any

from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.kinds import Loaded

RAW_BACKBONE = "rawdet_backbone"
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


def check_model(source: str | None) -> None:
    if source is not None and not isinstance(source, Loaded):
        find_config(source)


def model_name(config: dict[str, Any]) -> str:
    kind = config["model_type"].removeprefix("rawdet_").replace("_", "-")
    if kind == "frozen":
        return f"Frozen {Path(config['base_model']).name}"
    backbone = BACKBONE_TITLES.get(config.get("backbone", ""), config.get("backbone", ""))
    return f"RAW {backbone}" if kind == "backbone" else f"{DETECTOR_TITLES.get(kind, kind)} {backbone}".strip()
