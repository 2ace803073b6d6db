"""YOLOX (Ge et al. 2021): CSPDarknet, a decoupled head with objectness, and SimOTA. The defaults are Tiny's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.yolo.base import Yolo, YoloConfig, class_cross_entropy
from rawdet_hf.models.detectors.yolo.blocks import (
    Bottleneck,
    LevelHead,
    PathAggregation,
    PyramidPooling,
    output_layer,
    tower,
)
from rawdet_hf.models.layers.basic import RARE_CLASS_BIAS
from rawdet_hf.models.layers.folding import ConvUnit
from rawdet_hf.ops.boxes import from_centre_form, iou, take
from rawdet_hf.ops.dynamic_assignment import Grid, assign_by_transport
from rawdet_hf.ops.losses import divided, mean_over_ranks
from rawdet_hf.ops.structures import Detections, Targets

BOX_WEIGHT = 5.0
FIRST_LOG_SIDE = 1.4  # four strides; from one, large objects start where the squared IoU has almost no slope
MAX_LOG_SIDE = 16.0  # nothing trains the boxes of background anchors, and an infinite one would poison the masked sum


class YOLOXConfig(YoloConfig):
    model_type = "rawdet_yolox"

    stem_channels: int = 24
    stage_blocks: tuple[int, ...] | list[int] = (1, 3, 3, 1)
    neck_channels: int = 96
    score_threshold: float = 0.01


class CrossStage(nn.Module):
    """Half of the channels pass through the bottlenecks, and half go around them."""

    def __init__(self, inputs: int, outputs: int, depth: int, shortcut: bool) -> None:
        super().__init__()
        self.main, self.bypass = ConvUnit(inputs, outputs // 2), ConvUnit(inputs, outputs // 2)
        self.blocks = nn.Sequential(*(Bottleneck(outputs // 2, 1, shortcut) for _ in range(depth)))
        self.merge = ConvUnit(outputs, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return self.merge(torch.cat([self.blocks(self.main(maps)), self.bypass(maps)], 1))


class YOLOX(Yolo):
    """The box tower gives five values: the centre's shift, the sides' logarithms, and objectness."""

    config_class = YOLOXConfig

    def stem(self, width: int) -> nn.Module:
        return ConvUnit(3, width, 6, stride=2)  # equals a 3×3 layer on the four phases of the picture, the "Focus"

    def stage(self, index: int, inputs: int) -> nn.Module:
        width, is_last = 2 * inputs, index == 3
        return nn.Sequential(
            ConvUnit(inputs, width, 3, stride=2),
            *([PyramidPooling(width)] if is_last else []),
            CrossStage(width, width, self.config.stage_blocks[index], shortcut=not is_last),
        )

    def pyramid(self, channels: Sequence[int]) -> PathAggregation:
        def block(inputs: int, outputs: int, _: int) -> nn.Module:
            return CrossStage(inputs, outputs, self.config.neck_layers, shortcut=False)

        return PathAggregation(channels, self.config.neck_channels, block)

    def head(self, inputs: int, stride: int) -> LevelHead:
        width = self.config.neck_channels
        classes = output_layer(width, [RARE_CLASS_BIAS] * self.config.num_labels)
        boxes = output_layer(width, [0.5, 0.5, FIRST_LOG_SIDE, FIRST_LOG_SIDE, RARE_CLASS_BIAS])
        return LevelHead(ConvUnit(inputs, width), tower(width, width, 2), tower(width, width, 2), classes, boxes)

    def decode(self, regression: Tensor, grid: Grid) -> Tensor:
        centres = grid.points + (regression[..., :2] - 0.5) * grid.strides  # shifts count from the cell's corner
        sides = regression[..., 2:4].clamp(max=MAX_LOG_SIDE).exp() * grid.strides
        return from_centre_form(torch.cat([centres, sides], -1))

    def candidates(self, logits: Tensor, regression: Tensor, grid: Grid) -> Detections:
        """An anchor stands for its best class only."""
        scores = logits.amax(2).sigmoid() * regression[..., 4].sigmoid()
        scores, best = scores.topk(min(self.config.candidate_detections, scores.shape[1]), sorted=False)
        boxes = self.decode(take(regression, best), Grid(grid.points[best], grid.strides[best]))
        return Detections(boxes, scores, take(logits, best).argmax(2))

    def losses(self, logits: Tensor, regression: Tensor, grid: Grid, targets: Targets) -> Losses:
        boxes, objectness = self.decode(regression, grid), regression[..., 4]
        scores = (logits.detach().sigmoid() * objectness.detach().sigmoid()[..., None]).sqrt()
        matches = assign_by_transport(grid, boxes, scores, targets)
        positive, overlaps = matches >= 0, iou(boxes, take(targets.boxes, matches))
        classes = class_cross_entropy(logits, take(targets.classes, matches), overlaps.detach())
        sums = {
            "objectness": (functional.softplus(objectness) - objectness * positive).sum(),
            "class": (classes * positive).sum(),
            "box": BOX_WEIGHT * ((1 - overlaps.square()) * positive).sum(),
        }
        return divided(sums, mean_over_ranks(positive.sum(), self.training))
