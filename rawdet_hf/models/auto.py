"""Registers our models with transformers' Auto classes."""

from typing import Any

from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    AutoModelForImageClassification,
    AutoModelForObjectDetection,
)

from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneForImageClassification, RawBackboneModel
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.models.frozen.detector import FrozenDetector
from rawdet_hf.models.processing import RawDetImageProcessor as Processor

_DETECTORS: list[Any] = [*DETECTORS.values(), FrozenDetector]

for _model in (*_DETECTORS, RawBackboneModel):
    _config = _model.config_class
    AutoConfig.register(_config.model_type, _config)
    AutoModel.register(_config, _model)
    AutoImageProcessor.register(_config, image_processor_classes=dict.fromkeys(("torchvision", "pil"), Processor))
    if _model in _DETECTORS:
        AutoModelForObjectDetection.register(_config, _model)
AutoModelForImageClassification.register(RawBackboneConfig, RawBackboneForImageClassification)
