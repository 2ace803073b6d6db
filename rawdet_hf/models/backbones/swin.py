"""Swin-T, at any input size."""

import timm
import torch
from timm.layers import LayerNorm2d
from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.models.backbones.base import Backbone, BackboneConfig
from rawdet_hf.models.backbones.weights import Renames, Weights, rename
from rawdet_hf.models.patches.timm import WINDOW, block_runner, run_unshifted

PATCH = 4
_RENAMES: Renames = [
    (r"^(head|classifier)\.|relative_position_index$|attn_mask$", None),
    # transformers
    (r"^(swin\.)?(encoder\.)?", ""),
    (r"^embeddings\.(patch_embeddings\.)?", "patch_embed."),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.self\.", "attn."),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    # MMDetection and mmpretrain
    (r"^stages\.", "layers."),
    (r"\.projection\.", ".proj."),
    (r"\.w_msa\.", "."),
    (r"ffn\.layers\.0\.0", "mlp.fc1"),
    (r"ffn\.layers\.1", "mlp.fc2"),
    (r"^norm(\d)\.", r"norms.\1."),
    (r"^(layer)?norm\.", "norms.3."),
    (r"^(?!norms\.)", "body."),
]
# Everyone but timm counts a patch merging with the stage before it.
_MERGE_FIRST: Renames = [(rf"layers\.{stage}\.downsample", f"layers.{stage + 1}.downsample") for stage in (2, 1, 0)]


class Swin(Backbone):
    """Windows are padded and then shifted, however small the map, as in the Swin authors' detectors."""

    def __init__(self, config: BackboneConfig, finest_stride: int) -> None:
        body = timm.create_model(
            "swin_tiny_patch4_window7_224",
            num_classes=0,
            drop_path_rate=0.2 if config.drop_path_rate is None else config.drop_path_rate,
            strict_img_size=False,
            always_partition=True,
        )
        del body.norm, body.head  # that norm is the last of `norms`
        widths = [stage["num_chs"] for stage in body.feature_info]
        super().__init__(config, body, widths, "timm/swin_tiny_patch4_window7_224.ms_in1k", finest_stride)
        self.run_block = block_runner(body.layers[0].blocks[0])

    def stages(self) -> list[list[nn.Module]]:
        return [[self.body.patch_embed], *([stage] for stage in self.body.layers)]

    def output_norm(self, width: int) -> nn.Module:
        return LayerNorm2d(width, eps=1e-5)

    def pooled(self, images: Tensor) -> Tensor:
        """Swin's classifiers, unlike its detectors, do not shift a map that is one window."""
        return self.pool(self.stage_maps(images, shift_small_maps=False)[-1])

    def stage_maps(self, images: Tensor, shift_small_maps: bool = True) -> list[Tensor]:
        height, width = images.shape[-2:]
        tokens = self.body.patch_embed(functional.pad(images, (0, -width % PATCH, 0, -height % PATCH)))  # B×H×W×C
        maps = []
        for stage in self.body.layers:
            tokens = stage.downsample(tokens)
            run = self.run_block if shift_small_maps or max(tokens.shape[1:3]) > WINDOW else run_unshifted
            for block in stage.blocks:
                tokens = run(block, tokens)
            maps.append(tokens.permute(0, 3, 1, 2))
        return maps

    def adapt(self, weights: Weights) -> Weights:
        channel_major = any(".w_msa." in name for name in weights)
        weights = rename(weights, _RENAMES)
        if "body.layers.0.downsample.norm.weight" in weights:
            weights = rename(weights, _MERGE_FIRST)
        for name in list(weights):
            if channel_major and ".downsample." in name:
                # MMDetection orders a 2×2 patch by channel, row, column; timm by column, row, channel.
                weights[name] = weights[name].unflatten(-1, (-1, 2, 2)).transpose(-1, -3).flatten(-3)
            elif ".query." in name:
                parts = [weights.pop(name.replace(".query.", part)) for part in (".query.", ".key.", ".value.")]
                weights[name.replace(".query.", ".qkv.")] = torch.cat(parts)
        return weights
