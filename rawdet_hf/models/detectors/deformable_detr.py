"""Deformable DETR (Zhu et al. 2021): transformers' encoder and decoder, on any of our backbones."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.deformable_detr import modeling_deformable_detr as stock

from rawdet_hf.frontends.batch import inside_frames
from rawdet_hf.models.base import Losses
from rawdet_hf.models.detectors.base import TrainableConfig, TrainableDetector
from rawdet_hf.models.layers.basic import RARE_CLASS_BIAS, xavier
from rawdet_hf.models.necks import ChannelMapper
from rawdet_hf.models.patches.transformers import use_lean_attention
from rawdet_hf.ops.boxes import clip, extents, from_centre_form
from rawdet_hf.ops.nms import best_pairs
from rawdet_hf.ops.set_prediction import set_loss
from rawdet_hf.ops.structures import Detections, Targets

LEVELS = 4


class DeformableDETRConfig(TrainableConfig):
    model_type = "rawdet_deformable_detr"

    train_batch_norm_affine: bool = False
    num_queries: int = 300
    encoder_layers: int = 6
    decoder_layers: int = 6
    attention_heads: int = 8
    feedforward_channels: int = 1024
    dropout: float = 0.1


class DeformableDETR(TrainableDetector):
    """One stage, without box refinement, and with one head for all decoder layers."""

    config_class = DeformableDETRConfig
    float32_parts = (*TrainableDetector.float32_parts, "reference_points", "classes", "box_tower", "boxes")

    def __init__(self, config: DeformableDETRConfig) -> None:
        super().__init__(config, finest_stride=8)
        width = config.neck_channels
        self.neck = ChannelMapper(self.backbone.channels, width)
        self.positions = stock.DeformableDetrSinePositionEmbedding(width // 2, normalize=True)
        self.level_embedding = nn.Parameter(torch.randn(LEVELS, width))
        self.encoder, self.decoder = _transformer(config)
        use_lean_attention(self)
        self.queries = nn.Parameter(torch.randn(config.num_queries, 2 * width))  # position, then content
        self.reference_points = xavier(nn.Linear(width, 2))
        self.classes = nn.Linear(width, config.num_labels)
        self.box_tower = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.boxes = nn.Linear(width, 4)
        nn.init.constant_(self.classes.bias, RARE_CLASS_BIAS)
        nn.init.zeros_(self.boxes.weight)
        self.boxes.bias = nn.Parameter(torch.tensor([0.0, 0, -2, -2]))  # a small box at the reference point
        self.post_init()

    def detect(
        self, images: Tensor, image_sizes: Tensor, targets: Targets | None, predict: bool
    ) -> tuple[Losses | None, Detections | None]:
        features = self.neck(self.backbone(images))
        masks = _masks(features, images, image_sizes)
        inside, layout = _tokens([mask[:, None] for mask in masks])[..., 0], _layout(masks)
        positions = [
            self.positions(level.shape, level.device, torch.float32, mask) + embedding[:, None, None]
            for level, mask, embedding in zip(features, masks, self.level_embedding, strict=True)
        ]
        memory = self.encoder(_tokens(features).float(), inside, _tokens(positions), **layout).last_hidden_state

        query_positions, contents = self.queries.repeat(len(images), 1, 1).chunk(2, -1)
        # These are coordinates across the whole frame, which half precision would round by pixels.
        with torch.autocast(images.device.type, enabled=False):
            points = self.reference_points(query_positions).sigmoid()
        decoded = self.decoder(contents, memory, inside, query_positions, points, **layout)
        hidden = decoded.intermediate_hidden_states.transpose(0, 1).float()  # layers×B×Q×C
        with torch.autocast(images.device.type, enabled=False):
            logits = self.classes(hidden)
            shares = (self.boxes(self.box_tower(hidden)) + functional.pad(points.logit(1e-5), (0, 2))).sigmoid()
        boxes = from_centre_form(shares) * extents(image_sizes)

        losses = None if targets is None else set_loss(logits, boxes, targets, image_sizes, training=self.training)
        if not predict:
            return losses, None
        last_boxes, last_scores = clip(boxes[-1].detach(), image_sizes), logits[-1].detach().sigmoid()
        return losses, best_pairs(last_boxes, last_scores, self.config.max_detections)


def _transformer(config: DeformableDETRConfig) -> tuple[Any, Any]:
    settings = transformers.DeformableDetrConfig(
        d_model=config.neck_channels,
        num_feature_levels=LEVELS,
        encoder_layers=config.encoder_layers,
        decoder_layers=config.decoder_layers,
        encoder_attention_heads=config.attention_heads,
        decoder_attention_heads=config.attention_heads,
        encoder_ffn_dim=config.feedforward_channels,
        decoder_ffn_dim=config.feedforward_channels,
        dropout=config.dropout,
        attention_dropout=config.dropout,
        activation_dropout=config.dropout,
    )
    encoder, decoder = stock.DeformableDetrEncoder(settings), stock.DeformableDetrDecoder(settings)
    # The paper's model has no dropout on the encoder's input, and starts from Xavier's weights.
    encoder.dropout = 0.0
    for name, weight in [*encoder.named_parameters(), *decoder.named_parameters()]:
        if weight.ndim > 1 and "sampling_offsets" not in name and "attention_weights" not in name:
            nn.init.xavier_uniform_(weight)
    return encoder, decoder


def _masks(features: Sequence[Tensor], images: Tensor, image_sizes: Tensor) -> list[Tensor]:
    """B×H×W for each level, false on the padding."""
    inside = inside_frames(image_sizes, images.shape[-2:]).float()
    return [functional.interpolate(inside, size=level.shape[-2:])[:, 0].bool() for level in features]


def _layout(masks: Sequence[Tensor]) -> dict[str, Any]:
    """Where each level lies among the tokens, and what share of its width and height each frame fills."""
    shapes, device = [(mask.shape[1], mask.shape[2]) for mask in masks], masks[0].device
    starts = [0, *accumulate(rows * columns for rows, columns in shapes[:-1])]
    shares = [torch.stack([mask[:, 0].float().mean(1), mask[:, :, 0].float().mean(1)], -1) for mask in masks]
    return {
        "spatial_shapes": torch.tensor(shapes, device=device),
        "spatial_shapes_list": shapes,
        "level_start_index": torch.tensor(starts, device=device),
        "valid_ratios": torch.stack(shares, 1),
    }


def _tokens(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat([level.flatten(2).mT for level in maps], 1)
