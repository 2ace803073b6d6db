"""Registers our models with transformers' Auto classes."""

from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModel,
    AutoModelForImageClassification,
    AutoModelForObjectDetection,
)

from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneForImageClassification, RawBackboneModel
from rawdet_hf.models.base import RawDetector
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.models.frozen.detector import FrozenDetector
from rawdet_hf.models.processing import RawDetImageProcessor

_PROCESSORS = {"torchvision": RawDetImageProcessor, "pil": RawDetImageProcessor}
_DETECTORS: list[type[RawDetector]] = [*DETECTORS.values(), FrozenDetector]

for _detector in _DETECTORS:
    AutoConfig.register(_detector.config_class.model_type, _detector.config_class)
    AutoModelForObjectDetection.register(_detector.config_class, _detector)
    AutoModel.register(_detector.config_class, _detector)
    AutoImageProcessor.register(_detector.config_class, image_processor_classes=dict(_PROCESSORS))

AutoConfig.register(RawBackboneConfig.model_type, RawBackboneConfig)
AutoModel.register(RawBackboneConfig, RawBackboneModel)
AutoModelForImageClassification.register(RawBackboneConfig, RawBackboneForImageClassification)
AutoImageProcessor.register(RawBackboneConfig, image_processor_classes=dict(_PROCESSORS))
