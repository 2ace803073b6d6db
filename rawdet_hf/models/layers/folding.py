"""Layers that train with batch norms and parallel branches, and predict as one convolution."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Self, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.optimizer import register_optimizer_step_post_hook

Derived = TypeVar("Derived")
# Held outside the layers, so that nothing of it is saved, copied or moved with them.
_KEPT: WeakKeyDictionary[nn.Module, tuple[Any, Any]] = WeakKeyDictionary()
Activation = Literal["silu", "relu", "none"]
_ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "none": nn.Identity}


def is_predicting(layer: nn.Module) -> bool:
    return not (torch.compiler.is_compiling() or layer.training or torch.is_grad_enabled())


def kept(layer: nn.Module, parts: Iterable[nn.Module], maps: Tensor, make: Callable[[torch.dtype], Derived]) -> Derived:
    """`make(dtype)` for the precision that `maps` are computed in, made anew only when a tensor of `parts` changes."""
    device = maps.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else maps.dtype
    tensors = (tensor for part in parts for tensor in (*part._parameters.values(), *part._buffers.values()))
    state = dtype, [(t.data_ptr(), t.is_inference() or t._version) for t in tensors if t is not None]
    entry = _KEPT.get(layer)
    if entry is None or entry[0] != state:
        entry = _KEPT[layer] = state, make(dtype)
    return entry[1]


def forget_kept(*_: Any) -> None:
    """For writes that leave a version as it was: by a fused optimizer, by a batch norm, or through `.data`."""
    _KEPT.clear()


register_optimizer_step_post_hook(forget_kept)


class FoldingLayer(nn.Module):
    """Folds itself when it runs in evaluation mode without gradients, and again whenever a weight has changed.

    The folded copy is never part of the state dict, so a model that has predicted can still be trained and saved.
    """

    conv: nn.Conv2d

    def __init__(self, activation: Activation) -> None:
        super().__init__()
        self.activation = _ACTIVATIONS[activation](inplace=True)

    def branches(self, maps: Tensor) -> Tensor:
        raise NotImplementedError

    def kernel_and_bias(self) -> tuple[Tensor, Tensor]:
        """Those of the one convolution that equals `branches` under the norms' running statistics."""
        raise NotImplementedError

    @torch.no_grad()
    def folded(self, dtype: torch.dtype = torch.float32) -> nn.Conv2d:
        like: Any = self.conv
        shape = like.in_channels, like.out_channels, like.kernel_size, like.stride, like.padding
        conv = nn.Conv2d(*shape, groups=like.groups, device="meta")
        kernel, bias = self.kernel_and_bias()
        conv.weight = nn.Parameter(kernel.to(dtype, memory_format=torch.channels_last), requires_grad=False)
        conv.bias = nn.Parameter(bias.to(dtype), requires_grad=False)
        return conv

    def forward(self, maps: Tensor) -> Tensor:
        if not is_predicting(self):
            return self.activation(self.branches(maps))
        return self.activation(kept(self, self.children(), maps, self.folded)(maps))

    def train(self, mode: bool = True) -> Self:
        forget_kept()
        return super().train(mode and self.conv.weight.requires_grad)  # a frozen layer keeps its statistics too


class ConvUnit(FoldingLayer):
    """Convolution, batch norm and activation."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        activation: Activation = "silu",
    ) -> None:
        super().__init__(activation)
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False)
        self.norm = _batch_norm(outputs)

    def branches(self, maps: Tensor) -> Tensor:
        return self.norm(self.conv(maps))

    def kernel_and_bias(self) -> tuple[Tensor, Tensor]:
        return absorb_norm(self.conv.weight, self.norm)


class RepUnit(FoldingLayer):
    """RepVGG's block (Ding et al. 2021): a 3×3 branch, a 1×1 branch and, where shapes allow, the identity."""

    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__("relu")
        self.conv, self.norm = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), _batch_norm(outputs)
        self.point_conv, self.point_norm = nn.Conv2d(inputs, outputs, 1, bias=False), _batch_norm(outputs)
        self.identity_norm = _batch_norm(outputs) if (inputs, stride) == (outputs, 1) else None

    def branches(self, maps: Tensor) -> Tensor:
        # On a CPU, the backward pass of a strided 1×1 convolution of few channels corrupts memory (torch 2.14).
        step = self.conv.stride[0]
        total = self.norm(self.conv(maps)) + self.point_norm(self.point_conv(maps[..., ::step, ::step]))
        return total if self.identity_norm is None else total + self.identity_norm(maps)

    def kernel_and_bias(self) -> tuple[Tensor, Tensor]:
        kernel, bias = absorb_norm(self.conv.weight, self.norm)
        points = [absorb_norm(self.point_conv.weight, self.point_norm)]
        if self.identity_norm is not None:
            points.append(
                absorb_norm(torch.eye(len(kernel), device=kernel.device)[..., None, None], self.identity_norm)
            )
        for point_kernel, point_bias in points:
            kernel, bias = kernel + functional.pad(point_kernel, (1, 1, 1, 1)), bias + point_bias
        return kernel, bias


def fold_in_place(model: nn.Module) -> None:
    """Replaces each folding layer by its convolution, for export or counting. The model no longer loads or saves."""
    for name, part in list(model.named_modules()):
        if isinstance(part, FoldingLayer):
            model.set_submodule(name, nn.Sequential(part.folded(), part.activation))


def _batch_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3)


def absorb_norm(kernel: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The kernel and bias of a bias-free convolution followed by `norm` under its running statistics."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return kernel * scale[:, None, None, None], norm.bias - norm.running_mean * scale
