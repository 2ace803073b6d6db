"""Sparse R-CNN (Sun et al. 2021): learned proposals, refined by stages whose weights each proposal generates."""

import torch
from torch import Tensor, nn

from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.base import TrainableConfig, TrainableDetector
from rawdet_hf.models.layers.basic import RARE_CLASS_BIAS
from rawdet_hf.models.necks import FeaturePyramid
from rawdet_hf.ops.boxes import decode, extents, from_centre_form
from rawdet_hf.ops.nms import best_pairs
from rawdet_hf.ops.roi_align import BINS, RegionPooler
from rawdet_hf.ops.set_prediction import set_loss
from rawdet_hf.ops.structures import Detections, Targets

DELTA_SCALES = (0.5, 1.0)


class SparseRCNNConfig(TrainableConfig):
    model_type = "rawdet_sparse_rcnn"

    num_queries: int = 100
    num_stages: int = 6
    attention_heads: int = 8
    dynamic_channels: int = 64
    feedforward_channels: int = 2048


class SparseStage(nn.Module):
    def __init__(self, config: SparseRCNNConfig) -> None:
        super().__init__()
        width, inner, wide = config.neck_channels, config.dynamic_channels, config.feedforward_channels
        self.attention = nn.MultiheadAttention(width, config.attention_heads, batch_first=True)
        self.attention_norm = nn.LayerNorm(width)
        self.generator = nn.Linear(width, 2 * width * inner)
        self.inner_norm, self.outer_norm = nn.LayerNorm(inner), nn.LayerNorm(width)
        self.summary = nn.Sequential(nn.Linear(width * BINS**2, width), nn.LayerNorm(width), nn.ReLU())
        self.interaction_norm = nn.LayerNorm(width)
        self.feedforward = nn.Sequential(nn.Linear(width, wide), nn.ReLU(), nn.Linear(wide, width))
        self.feedforward_norm = nn.LayerNorm(width)
        self.class_tower, self.box_tower = _tower(width, 1), _tower(width, 3)
        self.classes, self.boxes = nn.Linear(width, config.num_labels), nn.Linear(width, 4)
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.xavier_uniform_(weight)
        nn.init.constant_(self.classes.bias, RARE_CLASS_BIAS)

    def forward(self, queries: Tensor, regions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """B×Q×C queries and their BQ×7×7×C regions → new queries, logits and deltas."""
        queries = self.attention_norm(queries + self.attention(queries, queries, queries, need_weights=False)[0])
        width = queries.shape[2]
        inward, outward = self.generator(queries.flatten(0, 1)).chunk(2, 1)
        hidden = self.inner_norm(regions.flatten(1, 2) @ inward.unflatten(1, (width, -1))).relu()
        hidden = self.outer_norm(hidden @ outward.unflatten(1, (-1, width))).relu()
        queries = self.interaction_norm(queries + self.summary(hidden.flatten(1)).view_as(queries))
        queries = self.feedforward_norm(queries + self.feedforward(queries))
        return queries, self.classes(self.class_tower(queries)).float(), self.boxes(self.box_tower(queries)).float()


class SparseRCNN(TrainableDetector):
    config_class = SparseRCNNConfig

    def __init__(self, config: SparseRCNNConfig) -> None:
        super().__init__(config, finest_stride=4)
        self.neck = FeaturePyramid(self.backbone.channels, self.backbone.strides, config.neck_channels, 4, "subsample")
        # cxcywh as shares of the frame; each starts as the whole of it.
        self.proposal_boxes = nn.Parameter(torch.tensor([0.5, 0.5, 1, 1]).repeat(config.num_queries, 1))
        self.proposal_features = nn.Parameter(torch.randn(config.num_queries, config.neck_channels))
        self.stages = nn.ModuleList(SparseStage(config) for _ in range(config.num_stages))
        self.post_init()

    def detect(
        self, images: Tensor, image_sizes: Tensor, targets: Targets | None, predict: bool
    ) -> tuple[Losses | None, Detections | None]:
        pooler = RegionPooler(self.neck(self.backbone(images)), self.neck.strides, samples=2)
        regions = from_centre_form(self.proposal_boxes.float()) * extents(image_sizes)
        queries = self.proposal_features.repeat(len(images), 1, 1)
        logits, boxes = [], []
        for stage in self.stages:
            queries, stage_logits, deltas = stage(queries, pooler(regions))
            logits.append(stage_logits)
            boxes.append(decode(regions, deltas, DELTA_SCALES))
            regions = boxes[-1].detach()
        losses = None
        if targets is not None:
            stacked = torch.stack(logits), torch.stack(boxes)
            losses = set_loss(*stacked, targets, image_sizes, corner_l1=True, training=self.training)
        found = best_pairs(regions, logits[-1].detach().sigmoid(), self.config.max_detections) if predict else None
        return losses, found


def _tower(width: int, depth: int) -> nn.Sequential:
    layers = ((nn.Linear(width, width, bias=False), nn.LayerNorm(width), nn.ReLU()) for _ in range(depth))
    return nn.Sequential(*(part for layer in layers for part in layer))
