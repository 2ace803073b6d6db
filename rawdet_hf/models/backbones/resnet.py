"""ResNet-18 and -50."""

import timm
from torch import Tensor, nn

from rawdet_hf.models.backbones.base import Backbone, BackboneConfig
from rawdet_hf.models.backbones.weights import Renames, Weights, rename
from rawdet_hf.models.layers.basic import conv_then_norm
from rawdet_hf.models.patches.timm import block_runner

_ARCHITECTURES = {"r18": "resnet18", "r50": "resnet50"}
_RENAMES: Renames = [
    (r"^(fc|head\.fc|classifier)\.", None),
    # transformers
    (r"^resnet\.", ""),
    (r"^embedder\.embedder\.", "layer.0."),
    *((rf"^encoder\.stages\.{stage}\.layers\.", f"layer{stage + 1}.") for stage in range(4)),
    *((rf"layer\.{index}\.convolution", f"conv{index + 1}") for index in range(3)),
    *((rf"layer\.{index}\.normalization", f"bn{index + 1}") for index in range(3)),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"^", "body."),
]


class ResNet(Backbone):
    """timm's modules, run here so that frozen batch norms fold into their convolutions."""

    def __init__(self, config: BackboneConfig, finest_stride: int) -> None:
        architecture = _ARCHITECTURES[config.backbone]
        body = timm.create_model(architecture, num_classes=0, drop_path_rate=config.drop_path_rate or 0.0)
        widths = [stage["num_chs"] for stage in body.feature_info[1:]]
        super().__init__(config, body, widths, f"timm/{architecture}.tv_in1k", finest_stride)
        self.run_block = block_runner(body.layer1[0])

    def stages(self) -> list[list[nn.Module]]:
        body = self.body
        return [[body.conv1, body.bn1], [body.layer1], [body.layer2], [body.layer3], [body.layer4]]

    def default_frozen_stages(self, config: BackboneConfig) -> int:
        return 1 if config.freeze_batch_norm else -1

    def stage_maps(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem_map(images)]
        for stage in range(4):
            maps.append(self.run_stage(stage, maps[-1]))
        return maps[1:]

    def stem_map(self, images: Tensor) -> Tensor:
        # The ReLU commutes with the pooling, after which it has a quarter of the work.
        return self.body.maxpool(conv_then_norm(self.body.conv1, self.body.bn1, images)).relu()

    def run_stage(self, stage: int, maps: Tensor) -> Tensor:
        for block in getattr(self.body, f"layer{stage + 1}"):
            maps = self.run_block(block, maps)
        return maps

    def adapt(self, weights: Weights) -> Weights:
        return rename(weights, _RENAMES)
