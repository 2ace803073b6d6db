"""GFL (Li et al. 2020): class scores that predict IoU, and box sides as distributions."""

import torch
from torch import Tensor

from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.dense import DenseConfig, DenseDetector, DenseOutputs
from rawdet_hf.ops.anchors import Anchors
from rawdet_hf.ops.assignment import assign_adaptively, matched_classes
from rawdet_hf.ops.boxes import generalized_iou, iou, take
from rawdet_hf.ops.losses import distribution_focal_loss, divided, mean_over_ranks, quality_focal_loss
from rawdet_hf.ops.structures import Targets
from rawdet_hf.utils.errors import RawDetError

GIOU_WEIGHT, DISTRIBUTION_WEIGHT = 2.0, 0.25


class GFLConfig(DenseConfig):
    model_type = "rawdet_gfl"

    max_distance: int = 16  # from an anchor's centre to a side, in strides


class GFL(DenseDetector):
    config_class = GFLConfig
    has_several_divisors = True

    def __init__(self, config: GFLConfig) -> None:
        if len(config.anchor_scales) * len(config.anchor_ratios) != 1:
            raise RawDetError("GFL has one anchor to a position; give one anchor scale and one anchor ratio")
        super().__init__(config, "pyramid", box_values=4 * (config.max_distance + 1), normed=True)

    def decode(self, regression: Tensor, anchors: Anchors, indices: Tensor) -> Tensor:
        bins = torch.arange(self.config.max_distance + 1, device=regression.device)
        distances = (regression.unflatten(-1, (4, -1)).softmax(-1) * bins).sum(-1) * _strides(anchors)[indices]
        points = anchors.points[indices]
        return torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)

    def losses(self, outputs: DenseOutputs, anchors: Anchors, image_sizes: Tensor, targets: Targets) -> Losses:
        matches = assign_adaptively(anchors, image_sizes, targets)
        positive, wanted = matches >= 0, take(targets.boxes, matches)
        boxes = self.decode(outputs.regression, anchors, torch.arange(matches.shape[1], device=matches.device))
        distances = torch.cat([anchors.points - wanted[..., :2], wanted[..., 2:] - anchors.points], -1)
        distances = (distances / _strides(anchors)).clamp(0, self.config.max_distance - 0.1)
        spread = distribution_focal_loss(outputs.regression.unflatten(-1, (4, -1)), distances).mean(-1)
        classes = quality_focal_loss(outputs.logits, matched_classes(matches, targets), iou(boxes.detach(), wanted))

        weights = outputs.logits.detach().amax(-1).sigmoid() * positive
        totals = torch.stack([positive.sum(1).clamp(min=1).sum(), weights.sum()])
        count, weight = mean_over_ranks(totals, self.training)
        sums = {
            "class": classes.sum(),
            "box": GIOU_WEIGHT * ((1 - generalized_iou(boxes, wanted)) * weights).sum(),
            "distribution": DISTRIBUTION_WEIGHT * (spread * weights).sum(),
        }
        return divided(sums, count, box=weight, distribution=weight)


def _strides(anchors: Anchors) -> Tensor:
    """N×1."""
    return anchors.strides[0] * 2 ** anchors.levels[:, None]
