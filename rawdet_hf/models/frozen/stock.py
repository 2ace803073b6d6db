"""Loading a stock detector, and learning how it wants its pictures."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from transformers import (
    MODEL_FOR_OBJECT_DETECTION_MAPPING,
    AutoConfig,
    AutoImageProcessor,
    AutoModelForObjectDetection,
    AutoModelForZeroShotObjectDetection,
    AutoTokenizer,
)
from transformers.utils import CONFIG_NAME, cached_file

from rawdet_hf.hub.config import class_names_of
from rawdet_hf.models.base import load_every_weight
from rawdet_hf.models.frozen.adapters import ClosedSetAdapter, OwlAdapter
from rawdet_hf.models.frozen.changes import stored_checksum
from rawdet_hf.models.frozen.grounding import GroundingAdapter
from rawdet_hf.models.frozen.ties import check_ties, weight_files
from rawdet_hf.models.patches.transformers import recompute_activations
from rawdet_hf.utils.errors import RawDetError

PROMPTED = {
    "grounding-dino": GroundingAdapter,
    "mm-grounding-dino": GroundingAdapter,
    "owlvit": OwlAdapter,
    "owlv2": OwlAdapter,
}
HUB_OPTIONS = ("token", "cache_dir", "local_files_only", "force_download")  # `hub`, below


def load_stock_detector(source: str, revision: str | None, **hub: Any) -> tuple[Any, torch.dtype]:
    """The detector in float32, so that a later cast can spare its heads, and the dtype that it was saved in."""
    if Path(source).is_absolute() and not Path(source).is_dir():
        raise RawDetError(f"the frozen detector {source} is gone; set `base_model` in config.json to where it is now")
    config = AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False, **hub)
    if config.model_type in PROMPTED:
        auto_class = AutoModelForZeroShotObjectDetection
    elif type(config) in MODEL_FOR_OBJECT_DETECTION_MAPPING and not config.model_type.startswith("rawdet"):
        auto_class = AutoModelForObjectDetection
    else:
        raise RawDetError(
            f"{source} is a {config.model_type} model, which cannot be wrapped as a detector; "
            f"use a closed-set transformers detector or one of {', '.join(PROMPTED)}"
        )
    detector = load_every_weight(auto_class, source, revision=revision, dtype=torch.float32, **hub)
    check_ties(source, detector, _folder(source, revision, **hub))
    return detector, config.dtype or torch.float32


def as_stored(source: str, revision: str | None, **hub: Any) -> Any:
    """For a detector that someone else loaded, which tells neither what its file lacked nor what has changed since."""
    return load_stock_detector(source, revision, **hub)[0] if weight_files(_folder(source, revision, **hub)) else None


def base_checksum(source: str, revision: str | None, **hub: Any) -> str | None:
    return stored_checksum(_folder(source, revision, **hub))


def pin(source: str, revision: str | None = None, **hub: Any) -> tuple[str, str | None]:
    """A name and a revision that keep meaning these weights: a full path, or a Hub id and its commit."""
    if Path(source).is_dir():
        return str(Path(source).resolve()), None
    return source, _folder(source, revision, **hub).name  # the cache's folders are commits


def _folder(source: str, revision: str | None, **hub: Any) -> Path:
    return Path(
        source if Path(source).is_dir() else Path(cached_file(source, CONFIG_NAME, revision=revision, **hub)).parent
    )


def picture_settings(source: str, revision: str | None, **hub: Any) -> dict[str, Any]:
    """The config fields that repeat what the detector's own processor would do."""
    processor = AutoImageProcessor.from_pretrained(source, revision=revision, trust_remote_code=False, **hub)
    size = dict(processor.size)
    return {
        "image_mean": list(processor.image_mean) if processor.do_normalize else [0.0] * 3,
        "image_std": list(processor.image_std) if processor.do_normalize else [1.0] * 3,
        "fixed_size": [size["height"], size["width"]] if size.get("height") else None,
    }


def adapt(detector: Any, config: Any, **hub: Any) -> nn.Module:
    """Puts a detector that is frozen behind the adapter for its kind."""
    class_names = class_names_of(config)
    if config.recompute_activations:
        recompute_activations(detector)
    if detector.config.model_type not in PROMPTED:
        return ClosedSetAdapter(detector, class_names, config.fixed_size and tuple(config.fixed_size))
    tokenizer = AutoTokenizer.from_pretrained(
        config.base_model, revision=config.base_revision, trust_remote_code=False, **hub
    )
    return PROMPTED[detector.config.model_type](detector, class_names, tokenizer)
