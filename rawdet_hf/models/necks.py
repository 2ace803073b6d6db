"""Necks turn a backbone's maps into maps of one width."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.models.layers.basic import Conv2d, conv3x3, group_norm, xavier

# Where levels coarser than the backbone's come from: every other position of the last output,
# or strided convolutions on the backbone's last map or on the pyramid's.
ExtraSource = Literal["subsample", "backbone", "pyramid"]


class FeaturePyramid(nn.Module):
    """FPN (Lin et al. 2017), without norms or activations."""

    def __init__(
        self, channels: Sequence[int], strides: Sequence[int], width: int, levels: int, extra_source: ExtraSource
    ) -> None:
        super().__init__()
        self.strides = [strides[0] * 2**level for level in range(levels)]
        self.extra_source = extra_source
        self.laterals = nn.ModuleList(xavier(Conv2d(inputs, width, 1)) for inputs in channels)
        self.outputs = nn.ModuleList(xavier(conv3x3(width, width)) for _ in channels)
        for level in range(len(channels), levels):
            inputs = channels[-1] if extra_source == "backbone" and level == len(channels) else width
            subsample = extra_source == "subsample"
            self.outputs.append(nn.MaxPool2d(1, stride=2) if subsample else xavier(conv3x3(inputs, width, stride=2)))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        merged = [lateral(level) for lateral, level in zip(self.laterals, maps, strict=True)]
        for finer in reversed(range(len(merged) - 1)):
            coarse = functional.interpolate(merged[finer + 1], size=merged[finer].shape[-2:])
            merged[finer] = merged[finer] + coarse.to(merged[finer].dtype)  # CUDA's autocast upsamples in float32
        pyramid: list[Tensor] = []
        for level, output in enumerate(self.outputs):
            from_backbone = level == len(maps) and self.extra_source == "backbone"
            pyramid.append(output(merged[level] if level < len(maps) else maps[-1] if from_backbone else pyramid[-1]))
        return pyramid


class ChannelMapper(nn.Module):
    """Each map by itself through a 1×1 convolution and group norm, and one coarser level from the last."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        convs = [nn.Conv2d(inputs, width, 1, bias=False) for inputs in channels]
        convs.append(conv3x3(channels[-1], width, stride=2, bias=False))
        self.convs = nn.ModuleList(xavier(conv) for conv in convs)
        self.norms = nn.ModuleList(group_norm(width) for _ in convs)

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        return [norm(conv(level)) for conv, norm, level in zip(self.convs, self.norms, [*maps, maps[-1]], strict=True)]
