"""A quantizer and a backbone by themselves: what `AutoModel` opens, and what detectors start from."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional
from transformers.utils import ModelOutput

from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.hub.config import RAW_BACKBONE
from rawdet_hf.models.backbones.base import STRIDES, BackboneConfig
from rawdet_hf.models.backbones.catalog import build_backbone
from rawdet_hf.models.base import RawInputConfig, RawInputModel
from rawdet_hf.models.layers.basic import normal
from rawdet_hf.models.layers.casting import in_own_dtype


class RawBackboneConfig(RawInputConfig, BackboneConfig):
    model_type = RAW_BACKBONE

    # What pre-training gave it.
    image_size: int = 224
    readout: str = "blend"
    photosites: int = 1  # along the side of a crop's pixel
    demosaic: bool = True  # otherwise each pixel was a whole quad
    random_bits: list[int] | None = None  # depths that it saw besides the quantizer's own
    teacher: str | None = None  # None is the backbone's default sRGB weights
    teacher_classes: int | None = None  # set where they are not `id2label`'s, and so have a head of their own


@dataclass
class RawBackboneOutput(ModelOutput):
    last_hidden_state: Tensor | None = None  # the last of the maps
    pooler_output: Tensor | None = None  # B×C, over the padded input
    feature_maps: tuple[Tensor, ...] | None = None  # B×C×H×W at strides 4, 8, 16 and 32


@dataclass
class RawClassifierOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None  # B×classes
    pooler_output: Tensor | None = None  # B×C, over the padded input


class RawBackboneModel(RawInputModel):
    config_class = RawBackboneConfig
    _keys_to_ignore_on_load_unexpected = (r"^classifier\.", r"^teacher_head\.")

    def __init__(self, config: RawBackboneConfig) -> None:
        super().__init__(config)
        self.backbone = build_backbone(config)
        self.post_init()

    @in_own_dtype
    def forward(
        self,
        pixel_values: Tensor,
        black_level: Tensor,
        white_level: Tensor,
        image_sizes: Tensor,
        groups: Tensor | None = None,
        overview: Tensor | None = None,
        sensor_sizes: Tensor | None = None,
        readouts: Tensor | None = None,
        colour: Tensor | None = None,
        pixel_mask: Tensor | None = None,
    ) -> RawBackboneOutput:
        """Takes the processor's output."""
        batch = RawBatch(
            pixel_values,
            black_level,
            white_level,
            image_sizes,
            groups,
            overview,
            sensor_sizes,
            readouts,
            colour,
            pixel_mask,
        )
        stage_maps = self.backbone.stage_maps(self.images(batch))
        maps = self.backbone.normalise(stage_maps)
        return RawBackboneOutput(maps[-1], self.backbone.pool(stage_maps[-1]), tuple(maps))


class RawBackboneForImageClassification(RawInputModel):
    config_class = RawBackboneConfig

    def __init__(self, config: RawBackboneConfig) -> None:
        super().__init__(config)
        self.backbone = build_backbone(config, finest_stride=STRIDES[-1])
        width = self.backbone.channels[-1]
        self.classifier = _head(width, config.num_labels)
        self.teacher_head = _head(width, config.teacher_classes) if config.teacher_classes else None
        self.post_init()

    @property
    def head_for_teacher(self) -> nn.Linear:
        """The head that has the teacher's classes."""
        return self.teacher_head or self.classifier

    def features(self, batch: RawBatch) -> Tensor:
        """B×C: what the heads read."""
        return self.backbone.pooled(self.images(batch))

    @in_own_dtype
    def forward(
        self,
        pixel_values: Tensor,
        black_level: Tensor,
        white_level: Tensor,
        image_sizes: Tensor,
        groups: Tensor | None = None,
        overview: Tensor | None = None,
        sensor_sizes: Tensor | None = None,
        labels: Tensor | None = None,
        readouts: Tensor | None = None,
        colour: Tensor | None = None,
        pixel_mask: Tensor | None = None,
    ) -> RawClassifierOutput:
        """Takes the processor's output. `labels` holds a class for each frame."""
        batch = RawBatch(
            pixel_values,
            black_level,
            white_level,
            image_sizes,
            groups,
            overview,
            sensor_sizes,
            readouts,
            colour,
            pixel_mask,
        )
        features = self.features(batch)
        logits = self.classifier(features)
        loss = None if labels is None else functional.cross_entropy(logits.float(), labels)
        return RawClassifierOutput(loss=loss, logits=logits, pooler_output=features)


def _head(width: int, classes: int) -> nn.Linear:
    return normal(nn.Linear(width, classes), std=0.02)
