"""The skeleton of the real-time detectors: a backbone, a two-way pyramid, and a head for each of three levels."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rawdet_hf.models.backbones.catalog import build_backbone
from rawdet_hf.models.base import Losses, RawDetector
from rawdet_hf.models.detectors.base import TrainableConfig
from rawdet_hf.models.detectors.yolo.blocks import LevelHead, PathAggregation, StagedBackbone
from rawdet_hf.ops.anchors import make_anchors, per_anchor
from rawdet_hf.ops.boxes import clip, has_area, take
from rawdet_hf.ops.dynamic_assignment import Grid
from rawdet_hf.ops.losses import own_logits
from rawdet_hf.ops.nms import best_pairs, suppress
from rawdet_hf.ops.structures import Detections, Targets
from rawdet_hf.utils.errors import RawDetError

OWN_BACKBONE = "own"
STRIDES = (8, 16, 32)


class YoloConfig(TrainableConfig):
    """`neck_channels` is the width at stride 8. Any other backbone can stand in for the detector's own."""

    backbone: str = OWN_BACKBONE
    freeze_batch_norm: bool = False
    stem_channels: int = 16  # each stage doubles it
    stage_blocks: tuple[int, ...] | list[int] = (1, 1, 1, 1)
    neck_layers: int = 1
    score_threshold: float = 0.001
    candidate_detections: int = 3000  # the best, before suppression
    nms_iou: float = 0.65

    def check(self) -> None:
        super().check()
        if len(self.stage_blocks) != 4 or not all(isinstance(count, int) and count > 0 for count in self.stage_blocks):
            raise RawDetError(f"the config field stage_blocks cannot be {self.stage_blocks}; list four counts above 0")
        if self.stem_channels % 2 or self.neck_channels % 2:
            raise RawDetError("a YOLO splits its channels in two; choose even stem_channels and neck_channels")


class Yolo(RawDetector):
    """A subclass supplies the parts, and says how to train them. Boxes are distances from each cell's centre."""

    def __init__(self, config: YoloConfig) -> None:
        config.check()
        super().__init__(config)
        if config.backbone == OWN_BACKBONE:
            stages = [self.stage(index, config.stem_channels * 2**index) for index in range(4)]
            self.backbone = StagedBackbone(config, config.stem_channels, [self.stem(config.stem_channels), *stages])
        else:
            self.backbone = build_backbone(config, STRIDES[0])  # type: ignore[assignment]
        self.neck = self.pyramid(self.backbone.channels)
        self.heads = nn.ModuleList(map(self.head, self.neck.channels, STRIDES))
        self.post_init()

    def stem(self, width: int) -> nn.Module:
        raise NotImplementedError

    def stage(self, index: int, inputs: int) -> nn.Module:
        raise NotImplementedError

    def pyramid(self, channels: Sequence[int]) -> PathAggregation:
        raise NotImplementedError

    def head(self, inputs: int, stride: int) -> LevelHead:
        raise NotImplementedError

    def losses(self, logits: Tensor, regression: Tensor, grid: Grid, targets: Targets) -> Losses:
        """From B×N×classes logits and the B×N×D outputs of the box towers."""
        raise NotImplementedError

    def decode(self, regression: Tensor, grid: Grid) -> Tensor:
        distances = regression * grid.strides
        return torch.cat([grid.points - distances[..., :2], grid.points + distances[..., 2:]], -1)

    def candidates(self, logits: Tensor, regression: Tensor, grid: Grid) -> Detections:
        """The best (anchor, class) pairs, which lie among as many best anchors. Only those are decoded."""
        limit = self.config.candidate_detections
        best = logits.amax(2).topk(min(limit, logits.shape[1]), sorted=False).indices
        boxes = self.decode(take(regression, best), Grid(grid.points[best], grid.strides[best]))
        found = best_pairs(boxes, take(logits, best), limit)
        return found._replace(scores=found.scores.sigmoid())

    def detect(
        self, images: Tensor, image_sizes: Tensor, targets: Targets | None, predict: bool
    ) -> tuple[Losses | None, Detections | None]:
        features = self.neck(self.backbone(images))
        class_maps, box_maps = zip(
            *(head(level) for head, level in zip(self.heads, features, strict=True)), strict=True
        )
        logits, regression = per_anchor(class_maps, class_maps[0].shape[1]), per_anchor(box_maps, box_maps[0].shape[1])
        anchors = make_anchors(features, STRIDES, scales=[1], ratios=[1])
        strides = anchors.boxes[:, 2:3] - anchors.boxes[:, :1]
        grid = Grid(anchors.points + strides / 2, strides)
        losses = None if targets is None else self.losses(logits, regression, grid, targets)
        return losses, self.select(logits, regression, grid, image_sizes) if predict else None

    @torch.no_grad()
    def select(self, logits: Tensor, regression: Tensor, grid: Grid, image_sizes: Tensor) -> Detections:
        config = self.config
        boxes, scores, classes = self.candidates(logits, regression, grid)
        eligible = (scores > config.score_threshold) & has_area(clip(boxes, image_sizes))
        found = suppress(boxes, scores, classes, eligible, config.nms_iou, config.max_detections)
        return found._replace(boxes=clip(found.boxes, image_sizes))


def class_cross_entropy(logits: Tensor, classes: Tensor, quality: Tensor) -> Tensor:
    """Sigmoid cross-entropy summed over classes, with `quality` as the target of `classes`: B×N×C → B×N."""
    return nn.functional.softplus(logits).sum(-1) - own_logits(logits, classes) * quality
