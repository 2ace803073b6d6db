"""The region proposal network (Ren et al. 2015)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.base import TrainableConfig
from rawdet_hf.models.layers.basic import conv3x3, normal
from rawdet_hf.ops.anchors import Anchors, make_anchors, per_anchor
from rawdet_hf.ops.assignment import BACKGROUND, IGNORED, assign_by_iou
from rawdet_hf.ops.boxes import clip, decode, encode, has_area, take
from rawdet_hf.ops.nms import best_per_level, suppress
from rawdet_hf.ops.sampling import sample_matches
from rawdet_hf.ops.structures import Detections, Targets

POSITIVE_IOU, NEGATIVE_IOU, NMS_IOU = 0.7, 0.3, 0.7
TRAIN_CANDIDATES_PER_LEVEL, TEST_CANDIDATES_PER_LEVEL = 2000, 1000


class ProposalConfig(TrainableConfig):
    anchor_scales: tuple[float, ...] | list[float] = (8.0,)  # sides, in strides
    anchor_ratios: tuple[float, ...] | list[float] = (0.5, 1.0, 2.0)  # height ÷ width
    anchor_samples: int = 256  # for each frame; at most half are positive
    ignore_border_anchors: bool = False  # those that cross the frame's border are not trained
    proposal_l1_beta: float = 0.0  # where the smooth L1 loss turns linear
    train_proposals: int = 1000
    test_proposals: int = 1000


class ProposalOutputs(NamedTuple):
    anchors: Anchors
    logits: Tensor  # B×N
    deltas: Tensor  # B×N×4


class ProposalNetwork(nn.Module):
    def __init__(self, config: ProposalConfig) -> None:
        super().__init__()
        self.config = config
        width, anchors = config.neck_channels, len(config.anchor_scales) * len(config.anchor_ratios)
        self.conv = normal(conv3x3(width, width))
        self.objectness = normal(nn.Conv2d(width, anchors, 1))
        self.boxes = normal(nn.Conv2d(width, anchors * 4, 1))

    def forward(self, features: Sequence[Tensor], strides: Sequence[int]) -> ProposalOutputs:
        hidden = [self.conv(level).relu_() for level in features]
        return ProposalOutputs(
            make_anchors(features, strides, self.config.anchor_scales, self.config.anchor_ratios),
            per_anchor([self.objectness(level) for level in hidden], 1)[..., 0],
            per_anchor([self.boxes(level) for level in hidden], 4),
        )

    def losses(self, outputs: ProposalOutputs, image_sizes: Tensor, targets: Targets) -> Losses:
        config, anchors = self.config, outputs.anchors
        usable = anchors.within(image_sizes) if config.ignore_border_anchors else anchors.usable(image_sizes)
        matches = assign_by_iou(anchors.boxes, usable, targets, POSITIVE_IOU, NEGATIVE_IOU, rescue=NEGATIVE_IOU)
        indices, matches = sample_matches(matches, config.anchor_samples, positive_share=0.5)
        positive = matches >= 0
        count = (positive.sum(1).clamp(min=1) + (matches == BACKGROUND).sum(1).clamp(min=1)).sum()
        logits, deltas = take(outputs.logits, indices), take(outputs.deltas, indices)
        objectness = functional.binary_cross_entropy_with_logits(logits, positive.float(), reduction="none")
        wanted = encode(anchors.boxes[indices], take(targets.boxes, matches))
        errors = functional.smooth_l1_loss(deltas, wanted, reduction="none", beta=config.proposal_l1_beta).sum(-1)
        return {
            "proposal_class": (objectness * (matches != IGNORED)).sum() / count,
            "proposal_box": (errors * positive).sum() / count,
        }

    @torch.no_grad()
    def propose(self, outputs: ProposalOutputs, image_sizes: Tensor, for_training: bool) -> Detections:
        """Proposals have logits for scores, and their level for a class."""
        anchors = outputs.anchors
        per_level = TRAIN_CANDIDATES_PER_LEVEL if for_training else TEST_CANDIDATES_PER_LEVEL
        limit = self.config.train_proposals if for_training else self.config.test_proposals
        indices = best_per_level(outputs.logits, anchors.counts, per_level)
        boxes = clip(decode(anchors.boxes[indices], take(outputs.deltas, indices)), image_sizes)
        return suppress(boxes, take(outputs.logits, indices), anchors.levels[indices], has_area(boxes), NMS_IOU, limit)
