"""The skeleton of two-stage detectors: proposals, then one or more box heads that each refine the last's boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.base import TrainableDetector
from rawdet_hf.models.detectors.proposals import ProposalConfig, ProposalNetwork
from rawdet_hf.models.layers.basic import conv3x3, conv_then_norm, normal, xavier
from rawdet_hf.models.necks import FeaturePyramid
from rawdet_hf.ops.assignment import BACKGROUND, IGNORED, assign_by_iou, matched_classes
from rawdet_hf.ops.boxes import DeltaScales, clip, decode, take
from rawdet_hf.ops.nms import suppress_classes
from rawdet_hf.ops.roi_align import BINS, RegionPooler
from rawdet_hf.ops.sampling import sample_matches
from rawdet_hf.ops.structures import Detections, Targets


class TwoStageConfig(ProposalConfig):
    roi_samples: int = 512  # for each frame and stage; at most a quarter are positive
    fc_channels: int = 1024
    score_threshold: float = 0.05
    nms_iou: float = 0.5


class Stage(NamedTuple):
    positive_iou: float
    delta_scales: DeltaScales
    weight: float = 1.0


class BoxHead(nn.Module):
    """Pooled regions → logits, with background last, and deltas for each class or for all."""

    def __init__(self, config: TwoStageConfig, convs: int, fcs: int, per_class: bool) -> None:
        super().__init__()
        width, hidden = config.neck_channels, config.fc_channels
        # torch shares statistics between processes on GPUs only.
        shared = distributed.is_available() and distributed.is_initialized() and "nccl" in distributed.get_backend()
        self.convs = nn.ModuleList(conv3x3(width, width, bias=False) for _ in range(convs))
        self.norms = nn.ModuleList((nn.SyncBatchNorm if shared else nn.BatchNorm2d)(width) for _ in range(convs))
        for weight in self.convs.parameters():
            nn.init.kaiming_normal_(weight, mode="fan_out", nonlinearity="relu")
        # The first reads a region by row, column and channel.
        self.fcs = nn.ModuleList(xavier(nn.Linear(hidden if fc else width * BINS**2, hidden)) for fc in range(fcs))
        self.classes = normal(nn.Linear(hidden, config.num_labels + 1))
        self.boxes = normal(nn.Linear(hidden, 4 * config.num_labels if per_class else 4), std=0.001)

    def forward(self, pooler: RegionPooler, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """B×R×(C + 1) logits, and B×R×C×4 or B×R×1×4 deltas."""
        hidden = pooler(boxes).permute(0, 3, 1, 2)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            hidden = conv_then_norm(conv, norm, hidden).relu_()  # type: ignore[arg-type]
        hidden = hidden.permute(0, 2, 3, 1).flatten(1)
        for fc in self.fcs:
            hidden = fc(hidden).relu_()
        batch, regions = boxes.shape[:2]
        return self.classes(hidden).float().view(batch, regions, -1), self.boxes(hidden).float().view(
            batch, regions, -1, 4
        )


class TwoStageDetector(TrainableDetector):
    """A subclass gives its stages, their heads' shape, and a box loss."""

    def __init__(self, config: TwoStageConfig, stages: Sequence[Stage], convs: int, fcs: int, per_class: bool) -> None:
        super().__init__(config, finest_stride=4)
        self.stages = stages
        self.neck = FeaturePyramid(self.backbone.channels, self.backbone.strides, config.neck_channels, 5, "subsample")
        self.proposer = ProposalNetwork(config)
        self.heads = nn.ModuleList(BoxHead(config, convs, fcs, per_class) for _ in stages)
        self.post_init()

    def box_losses(self, regions: Tensor, deltas: Tensor, wanted: Tensor, scales: DeltaScales) -> Tensor:
        """B×R, from B×R×4 regions, the deltas for their true classes, and their objects' boxes."""
        raise NotImplementedError

    def detect(
        self, images: Tensor, image_sizes: Tensor, targets: Targets | None, predict: bool
    ) -> tuple[Losses | None, Detections | None]:
        features = self.neck(self.backbone(images))
        outputs = self.proposer(features, self.neck.strides)
        pooler = RegionPooler(features[:4], self.neck.strides[:4])
        losses = found = None
        if targets is not None:
            proposals = self.proposer.propose(outputs, image_sizes, for_training=True)
            losses = self.proposer.losses(outputs, image_sizes, targets)
            losses |= self._stage_losses(pooler, proposals, image_sizes, targets)
        if predict:
            found = self._select(pooler, self.proposer.propose(outputs, image_sizes, for_training=False), image_sizes)
        return losses, found

    def _stage_losses(
        self, pooler: RegionPooler, proposals: Detections, image_sizes: Tensor, targets: Targets
    ) -> Losses:
        regions, real = proposals.boxes, proposals.classes >= 0
        objects = targets.boxes.shape[1]
        own_matches = torch.arange(objects, device=real.device).where(targets.valid, IGNORED)
        losses = {}
        for number, (stage, head) in enumerate(zip(self.stages, self.heads, strict=True), 1):
            # The objects' own boxes join the candidates, so that there are positives from the first step on.
            matches = assign_by_iou(regions, real, targets, stage.positive_iou, stage.positive_iou)
            indices, matches = sample_matches(torch.cat([own_matches, matches], 1), self.config.roi_samples, 0.25)
            regions = take(torch.cat([targets.boxes, regions], 1), indices)
            logits, deltas = head(pooler, regions)

            classes, positive, drawn = matched_classes(matches, targets), matches >= 0, matches != IGNORED
            deltas = _of_class(deltas, classes.where(positive, logits[..., :-1].argmax(-1)))
            classes = classes.masked_fill(classes == BACKGROUND, logits.shape[2] - 1)
            entropy = functional.cross_entropy(
                logits.flatten(0, 1), classes.flatten(), ignore_index=IGNORED, reduction="sum"
            )
            errors = self.box_losses(regions, deltas, take(targets.boxes, matches), stage.delta_scales)
            prefix, weight = f"stage{number}_" if len(self.stages) > 1 else "", stage.weight / drawn.sum().clamp(min=1)
            losses[f"{prefix}class"] = entropy * weight
            losses[f"{prefix}box"] = (errors * positive).sum() * weight

            regions = clip(decode(regions, deltas.detach(), stage.delta_scales), image_sizes)
            real = drawn & (indices >= objects)
        return losses

    @torch.no_grad()
    def _select(self, pooler: RegionPooler, proposals: Detections, image_sizes: Tensor) -> Detections:
        """The last stage's boxes, scored by the mean of all stages' logits."""
        regions, stage_logits = proposals.boxes, []
        for stage, head in zip(self.stages, self.heads, strict=True):
            logits, deltas = head(pooler, regions)
            boxes = decode(regions[:, :, None], deltas, stage.delta_scales)
            boxes = clip(boxes.flatten(1, 2), image_sizes).view_as(boxes)
            regions = _of_class(boxes, logits[..., :-1].argmax(-1))
            stage_logits.append(logits)
        scores = torch.stack(stage_logits).mean(0).softmax(-1)[..., :-1] * (proposals.classes >= 0)[..., None]
        config = self.config
        return suppress_classes(boxes, scores, config.score_threshold, config.nms_iou, config.max_detections)


def _of_class(values: Tensor, classes: Tensor) -> Tensor:
    """B×R×4 from B×R×C×4 at B×R classes; or from B×R×1×4, which serves all classes."""
    index = classes.clamp(max=values.shape[2] - 1)[..., None, None].expand(-1, -1, 1, 4)
    return values.gather(2, index)[:, :, 0]
