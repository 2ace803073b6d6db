"""ConvNeXt-T."""

import timm
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from rawdet_hf.models.backbones.base import Backbone, BackboneConfig
from rawdet_hf.models.backbones.weights import Renames, Weights, rename
from rawdet_hf.models.patches.timm import block_runner

_RENAMES: Renames = [
    (r"^(head\.(fc\.)?|classifier\.)(weight|bias)$", None),
    # transformers
    (r"^(convnext\.)?(encoder\.)?", ""),
    (r"^embeddings\.patch_embeddings", "stem.0"),
    (r"^embeddings\.layernorm", "stem.1"),
    (r"\.downsampling_layer\.", ".downsample."),
    (r"\.layers\.", ".blocks."),
    (r"layer_scale_parameter", "gamma"),
    (r"layernorm", "norm"),
    # mmpretrain, and the ConvNeXt authors' own release
    (r"^downsample_layers\.0\.", "stem."),
    (r"^downsample_layers\.(\d)\.", r"stages.\1.downsample."),
    (r"^stages\.(\d)\.(\d+)\.", r"stages.\1.blocks.\2."),
    (r"depthwise_conv|dwconv", "conv_dw"),
    (r"pointwise_conv|pwconv", "mlp.fc"),
    (r"^norm(\d)\.", r"norms.\1."),
    (r"^(head\.)?norm\.", "norms.3."),
    (r"^(?!norms\.)", "body."),
]


class ConvNeXt(Backbone):
    num_layers = 8

    def __init__(self, config: BackboneConfig, finest_stride: int) -> None:
        drop_path_rate = 0.4 if config.drop_path_rate is None else config.drop_path_rate
        body = timm.create_model("convnext_tiny", num_classes=0, drop_path_rate=drop_path_rate)
        del body.head  # its norm is the last of `norms`
        widths = [stage["num_chs"] for stage in body.feature_info]
        super().__init__(config, body, widths, "timm/convnext_tiny.fb_in1k", finest_stride)
        self.run_block = block_runner(body.stages[0].blocks[0])

    def stages(self) -> list[list[nn.Module]]:
        return [[self.body.stem], *([stage] for stage in self.body.stages)]

    def layers(self) -> list[list[nn.Module]]:
        """The long third stage counts as three layers."""
        first, second, third, fourth = self.body.stages
        thirds = [[third.downsample, *third.blocks[:3]], [*third.blocks[3:6]], [*third.blocks[6:]]]
        return [[self.body.stem], [first], [second], *thirds, [fourth]]

    def output_norm(self, width: int) -> nn.Module:
        return LayerNorm2d(width, eps=1e-6)

    def stage_maps(self, images: Tensor) -> list[Tensor]:
        maps = [self.body.stem(images)]
        for stage in self.body.stages:
            current = stage.downsample(maps[-1])
            for block in stage.blocks:
                current = self.run_block(block, current)
            maps.append(current)
        return maps[1:]

    def pool(self, last_map: Tensor) -> Tensor:
        return self.norms[-1](last_map.mean((2, 3), keepdim=True)).flatten(1)

    def adapt(self, weights: Weights) -> Weights:
        return rename(weights, _RENAMES)
