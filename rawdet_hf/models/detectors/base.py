"""The start of every trainable detector: a quantizer and a backbone."""

from rawdet_hf.models.backbones.base import BackboneConfig
from rawdet_hf.models.backbones.catalog import build_backbone
from rawdet_hf.models.base import RawDetector, RawDetectorConfig
from rawdet_hf.utils.errors import RawDetError

# Config fields whose names end like this are sizes.
_SIZES = ("_channels", "_samples", "_proposals", "_queries", "num_stages", "_layers", "_heads", "_level", "_detections")


class TrainableConfig(RawDetectorConfig, BackboneConfig):
    neck_channels: int = 256

    def check(self) -> None:
        """Names a value that would otherwise fail deep inside a layer."""
        if self.num_labels < 1:
            raise RawDetError("a detector needs at least one class; name them in id2label")
        for name, value in vars(self).items():
            if name.endswith(_SIZES) and isinstance(value, int) and value < 1:
                raise RawDetError(f"the config field {name} cannot be {value}; choose 1 or more")
            if name in ("anchor_scales", "anchor_ratios") and not (value and min(value) > 0):
                raise RawDetError(f"the config field {name} cannot be {value}; list numbers above 0")
        if self.neck_channels % (heads := getattr(self, "attention_heads", 1)):
            raise RawDetError(f"{self.neck_channels} channels do not split into {heads} attention heads; change one")


class TrainableDetector(RawDetector):
    def __init__(self, config: TrainableConfig, finest_stride: int) -> None:
        config.check()
        super().__init__(config)
        self.backbone = build_backbone(config, finest_stride)
