"""Object detection on camera RAW data, the Hugging Face way."""

from importlib import import_module
from typing import Any

from wrapt import register_post_import_hook

# Names load on first use: torch and transformers take seconds, and `read_raw` and `rawdet --help` need neither.
_PUBLIC_NAMES = {
    "RawDetError": "utils.errors",
    "RawBackboneForImageClassification": "models.backbones.model",
    "FrozenDetector": "models.frozen.detector",
    "RawDetImageProcessor": "models.processing",
    "train": "training.detection.train",
    "pretrain": "training.pretraining.train",
    "push": "tools.push.run",
    "run_command": "cli.main",
    "RawFrame": "sensor.frame",
    "read_raw": "sensor.reading",
    "Quantizer": "frontends.quantizer",
    "QuantizerSettings": "frontends.settings",
    "decode_row": "data.storage.rows",
    "open_dataset": "data.dataset",
    "prepare": "data.build.prepare",
    "simulate": "data.build.prepare",
    "SimulateOptions": "data.options",
    "PrepareOptions": "data.options",
    "RawDatasetBuilder": "data.build.builder",
}
__all__ = sorted(_PUBLIC_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC_NAMES[name]}"), name)


# Registers the Auto classes and the pipeline: now if transformers is imported already, else when it is.
register_post_import_hook(lambda _: import_module(f"{__name__}.inference.pipeline"), "transformers")
