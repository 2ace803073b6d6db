"""A model and its processor from a name: one of our folders or Hub ids, or any stock detector, wrapped frozen."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForObjectDetection

from rawdet_hf.models import auto  # noqa: F401  (registers our configs)
from rawdet_hf.models.base import (
    RawDetector,
    RawDetectorConfig,
    change_quantizer,
    check_loaded,
    label_fields,
    unloaded_weights,
)
from rawdet_hf.models.frozen.detector import FrozenDetector, FrozenDetectorConfig
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.utils.errors import RawDetError


def read_config(source: str | Path, **hub: Any) -> Any:
    if Path(source).is_file():
        raise RawDetError(f"{source} is a file, not a model folder; for a .pth checkpoint, run `rawdet import` first")
    if Path(source).is_dir() and not Path(source, hub.get("subfolder", ""), "config.json").is_file():
        raise RawDetError(f"{source} holds no model (no config.json); if its run was stopped, run that command again")
    try:
        return AutoConfig.from_pretrained(source, trust_remote_code=False, **hub)
    except (OSError, ValueError, StrictDataclassError) as error:
        cause = str(error).splitlines()[0]
        raise RawDetError(f"cannot load the model {source}: {cause} Give a model folder or a Hub id.") from None


@contextmanager
def naming_damage(source: str | Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        cause = str(error).partition("\n")[0].split(". ")[0].rstrip(".")
        raise RawDetError(f"cannot load the model {source} ({cause}); copy or download it again") from None


def load_detector(
    source: str | Path, class_names: Sequence[str] | None = None, protocol: str = "calibrated"
) -> tuple[RawDetector, RawDetImageProcessor]:
    """`class_names` reach frozen detectors, which can take any. `protocol` reaches stock ones, which have none.

    The weights are float32 however they were saved, since `--precision` chooses what a command computes in.
    """
    config = read_config(source)
    if not isinstance(config, RawDetectorConfig):
        with naming_damage(source):
            model = FrozenDetector.wrap(source, class_names, protocol=protocol)
        return model, stock_processor(model)
    if isinstance(config, FrozenDetectorConfig) and class_names is not None:
        config.update(label_fields(class_names))
    model = load_whole(source, config=config, dtype=torch.float32)
    with naming_damage(source):
        return model, RawDetImageProcessor.from_pretrained(source).changed(num_labels=config.num_labels)


def load_whole(source: str | Path, **options: Any) -> RawDetector:
    """One of our detectors, with every weight from its file. `options` are those of `from_pretrained`."""
    options |= {"trust_remote_code": False, "output_loading_info": True, "ignore_mismatched_sizes": True}
    with naming_damage(source):
        model, report = AutoModelForObjectDetection.from_pretrained(source, **options)
    check_loaded(source, unloaded_weights(report))
    return model


def stock_processor(model: FrozenDetector) -> RawDetImageProcessor:
    return RawDetImageProcessor(size_divisor=1, protocol=model.config.protocol, num_labels=model.config.num_labels)


def reconfigure(
    model: RawDetector, processor: RawDetImageProcessor, short_side: int | None = None, **changes: Any
) -> RawDetImageProcessor:
    """Changes the quantizer settings that are not None (`bits="none"` unquantizes); gives a processor to match."""
    changes = {name: None if value == "none" else value for name, value in changes.items() if value is not None}
    change_quantizer(model, **changes)
    processor = processor.changed(srgb=model.quantizer.settings.curve == "srgb")
    return processor if short_side is None else processor.changed(short_side=short_side)
