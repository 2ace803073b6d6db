"""YOLOv8: C2f blocks, box sides as distributions, and task alignment. The defaults are n's."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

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
from rawdet_hf.models.layers.folding import ConvUnit
from rawdet_hf.ops.boxes import complete_iou, take
from rawdet_hf.ops.dynamic_assignment import Grid, assign_aligned
from rawdet_hf.ops.losses import distribution_focal_loss, divided, mean_over_ranks
from rawdet_hf.ops.structures import Targets

BINS = 16  # a side lies 0 to 15 strides from its anchor
CLASS_WEIGHT, BOX_WEIGHT, DISTRIBUTION_WEIGHT = 0.5, 7.5, 1.5
CLASS_SPACING = 2560  # a class starts as if it occurred once in a square of this side: no focal term quiets background


class YOLOv8Config(YoloConfig):
    model_type = "rawdet_yolov8"

    stage_blocks: tuple[int, ...] | list[int] = (1, 2, 2, 1)
    neck_channels: int = 64
    nms_iou: float = 0.7


class ChainedCrossStage(nn.Module):
    """C2f: half of the channels pass through the bottlenecks, and the output of every one is merged."""

    def __init__(self, inputs: int, outputs: int, depth: int, shortcut: bool) -> None:
        super().__init__()
        self.entry = ConvUnit(inputs, outputs)
        self.blocks = nn.ModuleList(Bottleneck(outputs // 2, 3, shortcut) for _ in range(depth))
        self.merge = ConvUnit(outputs + depth * outputs // 2, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        parts = [self.entry(maps)]
        current = parts[0].chunk(2, 1)[1]
        for block in self.blocks:
            parts.append(current := block(current))
        return self.merge(torch.cat(parts, 1))


class YOLOv8(Yolo):
    config_class = YOLOv8Config

    def stem(self, width: int) -> nn.Module:
        return ConvUnit(3, width, 3, stride=2)

    def stage(self, index: int, inputs: int) -> nn.Module:
        width = 2 * inputs
        return nn.Sequential(
            ConvUnit(inputs, width, 3, stride=2),
            ChainedCrossStage(width, width, self.config.stage_blocks[index], shortcut=True),
            *([PyramidPooling(width)] if index == 3 else []),
        )

    def pyramid(self, channels: Sequence[int]) -> PathAggregation:
        def block(inputs: int, outputs: int, _: int) -> nn.Module:
            return ChainedCrossStage(inputs, outputs, self.config.neck_layers, shortcut=False)

        return PathAggregation(channels, self.config.neck_channels, block, narrows=False)

    def head(self, inputs: int, stride: int) -> LevelHead:
        finest, count = self.config.neck_channels, self.config.num_labels
        class_width, box_width = max(finest, min(count, 100)), max(finest // 4, 4 * BINS)
        classes = output_layer(class_width, [2 * math.log(stride / CLASS_SPACING)] * count)
        boxes = output_layer(box_width, [0] * 4 * BINS)
        return LevelHead(nn.Identity(), tower(inputs, class_width, 2), tower(inputs, box_width, 2), classes, boxes)

    def decode(self, regression: Tensor, grid: Grid) -> Tensor:
        bins = torch.arange(BINS, device=regression.device)
        return super().decode((regression.unflatten(-1, (4, BINS)).softmax(-1) * bins).sum(-1), grid)

    def losses(self, logits: Tensor, regression: Tensor, grid: Grid, targets: Targets) -> Losses:
        boxes = self.decode(regression, grid)
        matches, quality = assign_aligned(grid, boxes, logits, targets, count=10, alpha=0.5)
        wanted = take(targets.boxes, matches)
        distances = torch.cat([grid.points - wanted[..., :2], wanted[..., 2:] - grid.points], -1) / grid.strides
        spread = distribution_focal_loss(regression.unflatten(-1, (4, BINS)), distances.clamp(0, BINS - 1.01))
        sums = {
            "class": CLASS_WEIGHT * class_cross_entropy(logits, take(targets.classes, matches), quality).sum(),
            "box": BOX_WEIGHT * ((1 - complete_iou(boxes, wanted)) * quality).sum(),
            "distribution": DISTRIBUTION_WEIGHT * (spread.mean(-1) * quality).sum(),
        }
        return divided(sums, mean_over_ranks(quality.sum(), self.training))
