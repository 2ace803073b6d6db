"""RetinaNet (Lin et al. 2017)."""

from torch import Tensor

from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.dense import DenseConfig, DenseDetector, DenseOutputs
from rawdet_hf.ops.anchors import Anchors
from rawdet_hf.ops.assignment import assign_by_iou, matched_classes
from rawdet_hf.ops.boxes import decode, encode, take
from rawdet_hf.ops.losses import divided, focal_loss
from rawdet_hf.ops.structures import Targets


class RetinaNetConfig(DenseConfig):
    model_type = "rawdet_retinanet"

    anchor_scales: tuple[float, ...] | list[float] = (4.0, 4 * 2 ** (1 / 3), 4 * 2 ** (2 / 3))
    anchor_ratios: tuple[float, ...] | list[float] = (0.5, 1.0, 2.0)
    positive_iou: float = 0.5
    negative_iou: float = 0.4
    nms_iou: float = 0.5


class RetinaNet(DenseDetector):
    config_class = RetinaNetConfig

    def __init__(self, config: RetinaNetConfig) -> None:
        super().__init__(config, "backbone")

    def decode(self, regression: Tensor, anchors: Anchors, indices: Tensor) -> Tensor:
        return decode(anchors.boxes[indices], regression)

    def losses(self, outputs: DenseOutputs, anchors: Anchors, image_sizes: Tensor, targets: Targets) -> Losses:
        thresholds = self.config.positive_iou, self.config.negative_iou
        matches = assign_by_iou(anchors.boxes, anchors.usable(image_sizes), targets, *thresholds, rescue=0)
        positive = matches >= 0
        errors = (outputs.regression - encode(anchors.boxes, take(targets.boxes, matches))).abs().sum(-1)
        classes = focal_loss(outputs.logits, matched_classes(matches, targets))
        return divided({"class": classes.sum(), "box": (errors * positive).sum()}, positive.sum(1).clamp(min=1).sum())
