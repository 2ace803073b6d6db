"""The skeleton of one-stage detectors: a pyramid, two towers, and a prediction at every anchor."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.base import TrainableConfig, TrainableDetector
from rawdet_hf.models.layers.basic import RARE_CLASS_BIAS, conv3x3, group_norm, normal
from rawdet_hf.models.necks import ExtraSource, FeaturePyramid
from rawdet_hf.ops.anchors import Anchors, make_anchors, per_anchor
from rawdet_hf.ops.boxes import clip, has_area, take
from rawdet_hf.ops.nms import best_per_level, suppress
from rawdet_hf.ops.structures import Detections, Targets

LEVELS = 5


class DenseConfig(TrainableConfig):
    head_convs: int = 4
    anchor_scales: tuple[float, ...] | list[float] = (8.0,)  # sides, in strides
    anchor_ratios: tuple[float, ...] | list[float] = (1.0,)  # height ÷ width
    score_threshold: float = 0.05
    candidates_per_level: int = 1000
    nms_iou: float = 0.6


class DenseOutputs(NamedTuple):
    logits: Tensor  # B×N×classes
    regression: Tensor  # B×N×box_values
    quality: Tensor | None  # B×N logits of each box's IoU


class DenseHead(nn.Module):
    """One head for all levels. A `normed` one has group norm in its towers and a learned box scale for each level."""

    def __init__(self, config: DenseConfig, box_values: int = 4, normed: bool = False, quality: bool = False) -> None:
        super().__init__()
        width, anchors = config.neck_channels, len(config.anchor_scales) * len(config.anchor_ratios)
        self.class_count, self.box_values = config.num_labels, box_values
        self.class_tower = _tower(width, config.head_convs, normed)
        self.box_tower = _tower(width, config.head_convs, normed)
        self.classes = normal(conv3x3(width, anchors * config.num_labels), bias=RARE_CLASS_BIAS)
        self.boxes = normal(conv3x3(width, anchors * box_values))
        self.quality = normal(conv3x3(width, anchors)) if quality else None
        self.scales = nn.Parameter(torch.ones(LEVELS)) if normed else None

    def forward(self, features: Sequence[Tensor], anchors: Anchors) -> DenseOutputs:
        logits = per_anchor([self.classes(self.class_tower(level)) for level in features], self.class_count)
        box_features = [self.box_tower(level) for level in features]
        regression = per_anchor([self.boxes(level) for level in box_features], self.box_values)
        if self.scales is not None:
            levels = zip(regression.split(anchors.counts, 1), self.scales.unbind(), strict=True)
            regression = torch.cat([level * scale for level, scale in levels], 1)
        if self.quality is None:
            return DenseOutputs(logits, regression, None)
        return DenseOutputs(logits, regression, per_anchor([self.quality(level) for level in box_features], 1)[..., 0])


class DenseDetector(TrainableDetector):
    """A subclass shapes the head, and says how to decode its boxes and how to train it."""

    def __init__(self, config: DenseConfig, extra_source: ExtraSource, **head_options: Any) -> None:
        super().__init__(config, finest_stride=8)
        channels, strides = self.backbone.channels, self.backbone.strides
        self.neck = FeaturePyramid(channels, strides, config.neck_channels, LEVELS, extra_source)
        self.head = DenseHead(config, **head_options)
        self.post_init()

    def decode(self, regression: Tensor, anchors: Anchors, indices: Tensor) -> Tensor:
        """B×K×4 boxes from the B×K×box_values predicted at B×K anchors."""
        raise NotImplementedError

    def losses(self, outputs: DenseOutputs, anchors: Anchors, image_sizes: Tensor, targets: Targets) -> Losses:
        raise NotImplementedError

    def detect(
        self, images: Tensor, image_sizes: Tensor, targets: Targets | None, predict: bool
    ) -> tuple[Losses | None, Detections | None]:
        features = self.neck(self.backbone(images))
        anchors = make_anchors(features, self.neck.strides, self.config.anchor_scales, self.config.anchor_ratios)
        outputs = self.head(features, anchors)
        losses = None if targets is None else self.losses(outputs, anchors, image_sizes, targets)
        return losses, self.select(outputs, anchors, image_sizes) if predict else None

    @torch.no_grad()
    def select(self, outputs: DenseOutputs, anchors: Anchors, image_sizes: Tensor) -> Detections:
        """The best (anchor, class) pairs of each level, after suppression within each class."""
        config, classes = self.config, outputs.logits.shape[2]
        logits = outputs.logits.flatten(1)
        pairs = best_per_level(logits, [count * classes for count in anchors.counts], config.candidates_per_level)
        scores, indices = take(logits, pairs).sigmoid(), pairs // classes
        boxes = clip(self.decode(take(outputs.regression, indices), anchors, indices), image_sizes)
        eligible = (scores > config.score_threshold) & has_area(boxes)
        return suppress(boxes, scores, pairs % classes, eligible, config.nms_iou, config.max_detections)


def _tower(width: int, depth: int, normed: bool) -> nn.Sequential:
    def layer() -> nn.Sequential:
        conv, norm = normal(conv3x3(width, width, bias=not normed)), group_norm(width) if normed else nn.Identity()
        return nn.Sequential(OrderedDict(conv=conv, norm=norm, activation=nn.ReLU(inplace=True)))

    return nn.Sequential(*(layer() for _ in range(depth)))
