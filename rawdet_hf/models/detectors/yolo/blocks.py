"""The backbone, neck and pooling that the YOLOs fill with blocks of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.models.backbones.base import Backbone, BackboneConfig
from rawdet_hf.models.backbones.weights import Weights
from rawdet_hf.models.layers.folding import Activation, ConvUnit
from rawdet_hf.utils.errors import RawDetError

_NO_CLASSIFIER = "a YOLO's own backbone has no ImageNet weights; use --backbone-weights=random, or --model to fine-tune"


class StagedBackbone(Backbone):
    """A stem and four stages, each of which halves the size and doubles the width."""

    def __init__(self, config: BackboneConfig, width: int, parts: Sequence[nn.Module]) -> None:
        super().__init__(config, nn.Sequential(*parts), [width * 2**stage for stage in range(1, 5)], "", 8)

    def stages(self) -> list[list[nn.Module]]:
        return [[part] for part in self.body]

    def stage_maps(self, images: Tensor) -> list[Tensor]:
        maps = [self.body[0](images)]
        for stage in list(self.body)[1:]:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def load_pretrained(self, source: str | None = None, **hub: Any) -> None:
        if source is None:
            raise RawDetError(_NO_CLASSIFIER)
        super().load_pretrained(source, **hub)

    def adapt(self, weights: Weights) -> Weights:
        raise RawDetError(_NO_CLASSIFIER)


class Bottleneck(nn.Module):
    def __init__(self, width: int, first_kernel: int, shortcut: bool) -> None:
        super().__init__()
        self.first, self.second, self.shortcut = (
            ConvUnit(width, width, first_kernel),
            ConvUnit(width, width, 3),
            shortcut,
        )

    def forward(self, maps: Tensor) -> Tensor:
        branch = self.second(self.first(maps))
        return branch + maps if self.shortcut else branch


class PyramidPooling(nn.Module):
    """Maxima over 5², 9² and 13² windows beside the map. Each is a 5² pooling of the one before."""

    def __init__(self, width: int, activation: Activation = "silu") -> None:
        super().__init__()
        self.narrow = ConvUnit(width, width // 2, activation=activation)
        self.merge = ConvUnit(2 * width, width, activation=activation)

    def forward(self, maps: Tensor) -> Tensor:
        pooled = [self.narrow(maps)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, stride=1, padding=2))
        return self.merge(torch.cat(pooled, 1))


class PathAggregation(nn.Module):
    """PAN (Liu et al. 2018): down the pyramid and up again, to maps of `width`, twice and four times that.

    `block(inputs, outputs, level)` follows each concatenation. `narrows` puts a 1×1 layer before each upsampling.
    """

    def __init__(
        self,
        channels: Sequence[int],
        width: int,
        block: Callable[[int, int, int], nn.Module],
        narrows: bool = True,
        learns_upsampling: bool = False,
        activation: Activation = "silu",
    ) -> None:
        super().__init__()
        self.channels = [width, 2 * width, 4 * width]
        self.narrowing, self.upsampling, self.top_down = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        self.downsampling, self.bottom_up = nn.ModuleList(), nn.ModuleList()
        coarse, carried = channels[2], []
        for level in (1, 0):
            outputs = self.channels[level]
            self.narrowing.append(ConvUnit(coarse, outputs, activation=activation) if narrows else nn.Identity())
            carried.append(outputs if narrows else coarse)
            if learns_upsampling:
                self.upsampling.append(nn.ConvTranspose2d(carried[-1], carried[-1], 2, stride=2))
            self.top_down.append(block(carried[-1] + channels[level], outputs, level))
            coarse = outputs
        for level in (1, 2):
            fine = self.channels[level - 1]
            self.downsampling.append(ConvUnit(fine, fine, 3, stride=2, activation=activation))
            self.bottom_up.append(block(fine + carried.pop(), self.channels[level], level))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        current, carried = maps[2], []
        for step, fine in enumerate((maps[1], maps[0])):
            carried.append(self.narrowing[step](current))
            if self.upsampling:
                coarse = self.upsampling[step](carried[-1])[..., : fine.shape[2], : fine.shape[3]]
            else:  # CUDA's autocast upsamples in float32
                coarse = functional.interpolate(carried[-1], size=fine.shape[2:]).to(fine.dtype)
            current = self.top_down[step](torch.cat([coarse, fine], 1))
        pyramid = [current]
        for downsample, block in zip(self.downsampling, self.bottom_up, strict=True):
            pyramid.append(block(torch.cat([downsample(pyramid[-1]), carried.pop()], 1)))
        return pyramid


class LevelHead(nn.Module):
    """A decoupled head for one level: an entry layer, then a tower each for classes and boxes."""

    def __init__(
        self, entry: nn.Module, class_tower: nn.Module, box_tower: nn.Module, classes: nn.Conv2d, boxes: nn.Conv2d
    ) -> None:
        super().__init__()
        self.entry, self.class_tower, self.box_tower = entry, class_tower, box_tower
        self.classes, self.boxes = classes, boxes

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.entry(maps)
        return self.classes(self.class_tower(maps)), self.boxes(self.box_tower(maps))


def tower(inputs: int, width: int, depth: int) -> nn.Sequential:
    return nn.Sequential(*(ConvUnit(width if layer else inputs, width, 3) for layer in range(depth)))


def output_layer(inputs: int, biases: Sequence[float]) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, len(biases), 1)
    layer.bias = nn.Parameter(torch.tensor(biases, dtype=torch.float32))
    return layer
