"""YOLO-MS (Chen et al. 2023): multi-scale blocks whose kernels grow with depth. The defaults are sized as XS."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.yolo.base import Yolo, YoloConfig
from rawdet_hf.models.detectors.yolo.blocks import LevelHead, PathAggregation, PyramidPooling, output_layer, tower
from rawdet_hf.models.layers.basic import RARE_CLASS_BIAS
from rawdet_hf.models.layers.folding import ConvUnit
from rawdet_hf.ops.assignment import matched_classes
from rawdet_hf.ops.boxes import distance_iou, iou, take
from rawdet_hf.ops.dynamic_assignment import Grid, assign_softly
from rawdet_hf.ops.losses import divided, mean_over_ranks, quality_focal_loss
from rawdet_hf.ops.structures import Targets

KERNELS = (3, 5, 7, 9)  # at strides 4, 8, 16 and 32
BRANCHES = 3
BOX_WEIGHT = 2.0


class YOLOMSConfig(YoloConfig):
    model_type = "rawdet_yolo_ms"

    stem_channels: int = 24
    stage_blocks: tuple[int, ...] | list[int] = (2, 2, 2, 2)  # inverted bottlenecks in each branch
    neck_channels: int = 64
    neck_layers: int = 2
    head_channels: int = 96


class MultiScaleBlock(nn.Module):
    """The first branch passes as it is. Each other adds the one before it, so each sees further than the last."""

    def __init__(self, inputs: int, outputs: int, kernel: int, depth: int) -> None:
        super().__init__()
        width = outputs // 2
        self.entry = ConvUnit(inputs, BRANCHES * width)
        self.branches = nn.ModuleList(
            nn.Sequential(*(_inverted_bottleneck(width, kernel) for _ in range(depth))) for _ in range(BRANCHES - 1)
        )
        self.merge = ConvUnit(BRANCHES * width, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        first, *rest = self.entry(maps).chunk(BRANCHES, 1)
        parts = [first]
        for branch, part in zip(self.branches, rest, strict=True):
            parts.append(branch(part + parts[-1]))
        return self.merge(torch.cat(parts, 1))


class YOLOMS(Yolo):
    config_class = YOLOMSConfig

    def stem(self, width: int) -> nn.Module:
        half = width // 2
        return nn.Sequential(ConvUnit(3, half, 3, stride=2), ConvUnit(half, half, 3), ConvUnit(half, width, 3))

    def stage(self, index: int, inputs: int) -> nn.Module:
        width = 2 * inputs
        return nn.Sequential(
            ConvUnit(inputs, width, 3, stride=2),
            *([PyramidPooling(width)] if index == 3 else []),
            MultiScaleBlock(width, width, KERNELS[index], self.config.stage_blocks[index]),
        )

    def pyramid(self, channels: Sequence[int]) -> PathAggregation:
        def block(inputs: int, outputs: int, level: int) -> nn.Module:
            return MultiScaleBlock(inputs, outputs, KERNELS[level + 1], self.config.neck_layers)

        return PathAggregation(channels, self.config.neck_channels, block)

    def head(self, inputs: int, stride: int) -> LevelHead:
        width = self.config.head_channels
        classes, boxes = output_layer(width, [RARE_CLASS_BIAS] * self.config.num_labels), output_layer(width, [1] * 4)
        return LevelHead(ConvUnit(inputs, width), tower(width, width, 1), tower(width, width, 1), classes, boxes)

    def losses(self, logits: Tensor, regression: Tensor, grid: Grid, targets: Targets) -> Losses:
        boxes = self.decode(regression, grid)
        matches = assign_softly(grid, boxes, logits, targets)
        wanted = take(targets.boxes, matches)
        quality = iou(boxes.detach(), wanted) * (matches >= 0)
        sums = {
            "class": quality_focal_loss(logits, matched_classes(matches, targets), quality).sum(),
            "box": BOX_WEIGHT * ((1 - distance_iou(boxes, wanted)) * quality).sum(),
        }
        return divided(sums, mean_over_ranks(quality.sum(), self.training))


def _inverted_bottleneck(width: int, kernel: int) -> nn.Sequential:
    wide = 2 * width
    return nn.Sequential(ConvUnit(width, wide), ConvUnit(wide, wide, kernel, groups=wide), ConvUnit(wide, width))
