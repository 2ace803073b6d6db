"""PAA (Kim and Lee 2020): positives chosen by their own losses, an IoU branch, and box voting."""

import torch
from torch import Tensor
from torch.nn import functional

from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.dense import LEVELS, DenseConfig, DenseDetector, DenseOutputs
from rawdet_hf.ops.anchors import Anchors
from rawdet_hf.ops.assignment import assign_by_iou, matched_classes
from rawdet_hf.ops.boxes import EPSILON, clip, decode, generalized_iou, has_area, iou, take
from rawdet_hf.ops.gaussian_mixture import keep_likely_positives
from rawdet_hf.ops.losses import divided, focal_loss
from rawdet_hf.ops.nms import best_per_level, suppress_classes
from rawdet_hf.ops.structures import Detections, Targets

DELTA_SCALES = (0.1, 0.2)
GIOU_WEIGHT, QUALITY_WEIGHT = 1.3, 0.5


class PAAConfig(DenseConfig):
    model_type = "rawdet_paa"

    positive_iou: float = 0.1  # of the candidates that the mixture chooses from
    box_voting: bool = True


class PAA(DenseDetector):
    config_class = PAAConfig
    has_several_divisors = True

    def __init__(self, config: PAAConfig) -> None:
        super().__init__(config, "pyramid", normed=True, quality=True)

    def decode(self, regression: Tensor, anchors: Anchors, indices: Tensor) -> Tensor:
        return decode(anchors.boxes[indices], regression, DELTA_SCALES)

    def losses(self, outputs: DenseOutputs, anchors: Anchors, image_sizes: Tensor, targets: Targets) -> Losses:
        assert outputs.quality is not None
        threshold = self.config.positive_iou
        matches = assign_by_iou(anchors.boxes, anchors.usable(image_sizes), targets, threshold, threshold, rescue=0)
        boxes, wanted = decode(anchors.boxes, outputs.regression, DELTA_SCALES), take(targets.boxes, matches)
        box_losses = GIOU_WEIGHT * (1 - generalized_iou(boxes, wanted))
        costs = focal_loss(outputs.logits.detach(), matched_classes(matches, targets)) + box_losses.detach()
        matches = keep_likely_positives(matches, costs, anchors.levels, LEVELS, targets.boxes.shape[1])

        positive = matches >= 0
        count, overlaps = positive.sum(), iou(boxes.detach(), wanted) * positive
        quality_losses = functional.binary_cross_entropy_with_logits(outputs.quality, overlaps, reduction="none")
        class_losses = focal_loss(outputs.logits, matched_classes(matches, targets))
        weights = overlaps / EPSILON  # so that their sum may be far under 1
        sums = {
            "class": class_losses.sum(),
            "box": (box_losses * weights).sum(),
            "quality": QUALITY_WEIGHT * (quality_losses * positive).sum(),
        }
        return divided(sums, count.clamp(min=len(matches)), box=weights.sum(), quality=count)

    @torch.no_grad()
    def select(self, outputs: DenseOutputs, anchors: Anchors, image_sizes: Tensor) -> Detections:
        """The best anchors of each level compete with all their classes."""
        assert outputs.quality is not None
        config, quality = self.config, outputs.quality.sigmoid()
        best = outputs.logits.amax(-1).sigmoid() * quality
        indices = best_per_level(best, anchors.counts, config.candidates_per_level)
        scores = (take(outputs.logits, indices).sigmoid() * take(quality, indices)[..., None]).sqrt()
        boxes = clip(self.decode(take(outputs.regression, indices), anchors, indices), image_sizes)
        scores = scores * ((scores > config.score_threshold) & has_area(boxes)[..., None])
        found = suppress_classes(boxes[:, :, None], scores, 0, config.nms_iou, config.max_detections)
        return _vote(found, boxes, scores) if config.box_voting else found


def _vote(found: Detections, boxes: Tensor, scores: Tensor) -> Detections:
    """Moves each detection to a mean of the B×N candidates, weighted by their score for its class and their overlap."""
    overlaps = iou(found.boxes[:, :, None], boxes[:, None])
    weights = take(scores.mT, found.classes) * (-(1 - overlaps).square() / 0.025).exp() * (overlaps > 0.01)
    weights = weights / weights.sum(-1, keepdim=True).clamp(min=1e-30)
    # Not a matrix product, which autocast and TF32 would round.
    voted = torch.stack([(weights * coordinate[:, None]).sum(-1) for coordinate in boxes.unbind(-1)], -1)
    return found._replace(boxes=voted)
