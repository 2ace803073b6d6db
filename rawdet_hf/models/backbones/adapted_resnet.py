"""A ResNet with RAW-Adapter's model-level adapters (Cui and Harada 2024)."""

import torch
from torch import Tensor, nn

from rawdet_hf.models.backbones.base import BackboneConfig
from rawdet_hf.models.backbones.resnet import ResNet
from rawdet_hf.models.backbones.weights import Weights
from rawdet_hf.models.layers.basic import conv3x3

ISP_STAGES = 4
WIDTHS, BOTTLENECKS = (12, 24, 48), (32, 32, 64)


class SidePath(nn.Module):
    def __init__(self, stage_widths: list[int]) -> None:
        super().__init__()
        width = WIDTHS[0]
        self.entry = nn.Sequential(
            nn.Conv2d(3 * ISP_STAGES, width, 3, 2, padding=1, groups=ISP_STAGES),  # one layer for each picture
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 7, 2, padding=3),
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(conv3x3(width, width), nn.ReLU(inplace=True), conv3x3(width, width)) for _ in range(2)
        )
        self.merges = nn.ModuleList()
        for stage, side, bottleneck in zip(stage_widths, WIDTHS, BOTTLENECKS, strict=False):
            last = nn.Conv2d(bottleneck, stage, 1, bias=False)
            nn.init.zeros_(last.weight)  # pre-trained stages start undisturbed
            self.merges.append(nn.Sequential(nn.Conv2d(stage + side, bottleneck, 1), nn.ReLU(inplace=True), last))
        self.carries = nn.ModuleList(conv3x3(side, 2 * side, stride=2) for side in WIDTHS[:-1])

    def forward(self, pictures: Tensor) -> list[Tensor]:
        """Maps at strides 4, 8 and 16."""
        maps = [self.entry(pictures)]
        for block in self.blocks:
            maps[0] = (maps[0] + block(maps[0])).relu()
        for carry in self.carries:
            maps.append(carry(maps[-1]).relu())
        return maps


class AdaptedResNet(ResNet):
    """Takes 15 channels: the finished picture, then the ISP's four earlier ones, which join stages 1 to 3."""

    def __init__(self, config: BackboneConfig, finest_stride: int) -> None:
        super().__init__(config, finest_stride)
        self.side_path = SidePath([stage["num_chs"] for stage in self.body.feature_info[1:]])

    def stage_maps(self, images: Tensor) -> list[Tensor]:
        side_maps = self.side_path(images[:, 3:].contiguous(memory_format=torch.channels_last))
        current, maps = self.stem_map(images[:, :3].contiguous(memory_format=torch.channels_last)), []
        for stage in range(4):
            current = self.run_stage(stage, current)
            if stage < len(side_maps):
                current = current + self.side_path.merges[stage](torch.cat([current, side_maps[stage]], 1))
            maps.append(current)
        return maps

    def load_weights(self, weights: Weights, source: str) -> None:
        super().load_weights(self.side_path.state_dict(prefix="side_path.") | weights, source)
