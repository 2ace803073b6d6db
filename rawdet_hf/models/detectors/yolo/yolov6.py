"""YOLOv6 (Li et al. 2022): RepVGG blocks, task alignment, varifocal and SIoU losses. The defaults are N's."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.yolo.base import Yolo, YoloConfig
from rawdet_hf.models.detectors.yolo.blocks import LevelHead, PathAggregation, PyramidPooling, output_layer, tower
from rawdet_hf.models.layers.basic import RARE_CLASS_BIAS
from rawdet_hf.models.layers.folding import ConvUnit, RepUnit
from rawdet_hf.ops.boxes import scylla_iou, take
from rawdet_hf.ops.dynamic_assignment import Grid, assign_aligned
from rawdet_hf.ops.losses import FOCAL_ALPHA, divided, mean_over_ranks, own_logits
from rawdet_hf.ops.structures import Targets

BOX_WEIGHT = 2.5


class YOLOv6Config(YoloConfig):
    model_type = "rawdet_yolov6"

    stage_blocks: tuple[int, ...] | list[int] = (2, 4, 6, 2)
    neck_channels: int = 32
    neck_layers: int = 4


class YOLOv6(Yolo):
    config_class = YOLOv6Config

    def stem(self, width: int) -> nn.Module:
        return RepUnit(3, width, stride=2)

    def stage(self, index: int, inputs: int) -> nn.Module:
        width = 2 * inputs
        return nn.Sequential(
            RepUnit(inputs, width, stride=2),
            _rep_block(width, width, self.config.stage_blocks[index]),
            *([PyramidPooling(width, "relu")] if index == 3 else []),
        )

    def pyramid(self, channels: Sequence[int]) -> PathAggregation:
        def block(inputs: int, outputs: int, _: int) -> nn.Module:
            return _rep_block(inputs, outputs, self.config.neck_layers)

        return PathAggregation(channels, self.config.neck_channels, block, learns_upsampling=True, activation="relu")

    def head(self, inputs: int, stride: int) -> LevelHead:
        classes = output_layer(inputs, [RARE_CLASS_BIAS] * self.config.num_labels)
        boxes = output_layer(inputs, [1] * 4)
        return LevelHead(ConvUnit(inputs, inputs), tower(inputs, inputs, 1), tower(inputs, inputs, 1), classes, boxes)

    def losses(self, logits: Tensor, regression: Tensor, grid: Grid, targets: Targets) -> Losses:
        boxes = self.decode(regression, grid)
        matches, quality = assign_aligned(grid, boxes, logits, targets, count=13, alpha=1.0)
        classes = varifocal_loss(logits, take(targets.classes, matches).masked_fill(matches < 0, -1), quality)
        sums = {
            "class": classes.sum(),
            "box": BOX_WEIGHT * ((1 - scylla_iou(boxes, take(targets.boxes, matches))) * quality).sum(),
        }
        return divided(sums, mean_over_ranks(quality.sum(), self.training))


def varifocal_loss(logits: Tensor, classes: Tensor, quality: Tensor) -> Tensor:
    """Zhang et al. 2021, summed over classes: focal for absent ones, and weighted by its target for the present one."""

    def as_absent(values: Tensor) -> Tensor:
        return (1 - FOCAL_ALPHA) * functional.softplus(values) * values.sigmoid().square()

    own = own_logits(logits, classes)
    present = quality * (functional.softplus(own) - own * quality)
    return as_absent(logits).sum(-1) + (present - as_absent(own)) * (classes >= 0)


def _rep_block(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*(RepUnit(outputs if layer else inputs, outputs) for layer in range(depth)))
