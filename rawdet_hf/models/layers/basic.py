"""Small pieces that backbones and heads share."""

import math
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.models.layers.folding import absorb_norm, run_folded

Layer = TypeVar("Layer", nn.Conv2d, nn.Linear)
RARE_CLASS_BIAS = -math.log(99)  # a sigmoid starts at 0.01, so that background does not swamp the first steps


def normal(layer: Layer, std: float = 0.01, bias: float = 0.0) -> Layer:
    nn.init.normal_(layer.weight, std=std)
    if layer.bias is not None:
        nn.init.constant_(layer.bias, bias)
    return layer


def xavier(layer: Layer) -> Layer:
    nn.init.xavier_uniform_(layer.weight)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class Conv2d(nn.Conv2d):
    """Under `folded_weights`, it casts and rearranges its weights only once."""

    def forward(self, maps: Tensor) -> Tensor:
        if torch.is_grad_enabled() and maps.is_cpu and maps.shape[-1] == 1:
            # Striding across one column changes nothing, but leaves part of a bf16 gradient unwritten (torch 2.14).
            return functional.conv2d(maps, self.weight, self.bias, (self.stride[0], 1), self.padding)
        return run_folded(self, lambda: (self.weight, self.bias), maps)


def conv3x3(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return Conv2d(inputs, outputs, 3, stride, padding=1, bias=bias)


def group_norm(channels: int) -> nn.GroupNorm:
    """32 groups; fewer in a narrow model, so that a group has several values even on a 1×1 map."""
    return nn.GroupNorm(math.gcd(32, max(channels // 4, 1)), channels)


def conv_then_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d, maps: Tensor) -> Tensor:
    """A bias-free convolution and its batch norm. Fixed statistics fold into the weights, saving a pass each way."""
    return norm(conv(maps)) if norm.training else run_folded(conv, lambda: absorb_norm(conv.weight, norm), maps)
