"""Folding: a prediction joins each convolution with its batch norm and parallel branches."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

KernelAndBias = tuple[Tensor, Tensor | None]
Activation = Literal["silu", "relu", "none"]
_ACTIVATIONS = {"silu": nn.SiLU, "relu": nn.ReLU, "none": nn.Identity}
FOLDED: ContextVar[dict[Any, KernelAndBias] | None] = ContextVar("folded", default=None)


@contextmanager
def folded_weights() -> Iterator[None]:
    """Predictions in this block fold and cast each weight once, and not at every call. Change no weight inside it.

    Example:
        >>> with torch.no_grad(), rawdet_hf.folded_weights():
        ...     outputs = [model(**inputs) for inputs in batches]
    """
    outer = FOLDED.get()
    token = FOLDED.set({} if outer is None else outer)
    try:
        yield
    finally:
        FOLDED.reset(token)


def is_predicting(layer: nn.Module) -> bool:
    return not (torch.compiler.is_compiling() or layer.training or torch.is_grad_enabled())


def run_folded(conv: nn.Conv2d, fold: Callable[[], KernelAndBias], maps: Tensor) -> Tensor:
    """`conv`, with the weights that `fold` gives. Only `folded_weights` keeps them."""
    folded = FOLDED.get() if is_predicting(conv) else None
    if folded is None:
        weights = fold()
    else:
        device = maps.device
        dtype = torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else maps.dtype
        if (key := (conv, device, dtype)) not in folded:
            kernel, bias = fold()
            folded[key] = kernel.to(dtype, memory_format=torch.channels_last), bias if bias is None else bias.to(dtype)
        weights = folded[key]
    return functional.conv2d(maps, *weights, conv.stride, conv.padding, groups=conv.groups)


class FoldingLayer(nn.Module):
    """Trains with batch norms and parallel branches, and predicts as one convolution."""

    conv: nn.Conv2d

    def __init__(self, activation: Activation) -> None:
        super().__init__()
        self.activation = _ACTIVATIONS[activation](inplace=True)

    def branches(self, maps: Tensor) -> Tensor:
        raise NotImplementedError

    def kernel_and_bias(self) -> tuple[Tensor, Tensor]:
        """Those of the one convolution that equals `branches` under the norms' running statistics."""
        raise NotImplementedError

    def forward(self, maps: Tensor) -> Tensor:
        folds = is_predicting(self)
        return self.activation(run_folded(self.conv, self.kernel_and_bias, maps) if folds else self.branches(maps))

    def train(self, mode: bool = True) -> Self:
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


@torch.no_grad()
def fold_in_place(model: nn.Module) -> None:
    """Replaces each folding layer by its convolution, for export or counting. The model no longer loads or saves."""
    for name, part in list(model.named_modules()):
        if isinstance(part, FoldingLayer):
            part.conv.weight, part.conv.bias = (nn.Parameter(values, False) for values in part.kernel_and_bias())
            model.set_submodule(name, nn.Sequential(part.conv, part.activation))


def _batch_norm(channels: int) -> nn.BatchNorm2d:
    return nn.BatchNorm2d(channels, eps=1e-3)


def absorb_norm(kernel: Tensor, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """The kernel and bias of a bias-free convolution followed by `norm` under its running statistics."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return kernel * scale[:, None, None, None], norm.bias - norm.running_mean * scale
