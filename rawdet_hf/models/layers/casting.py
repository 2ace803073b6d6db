"""Models in half precision: only the weights that autocast would round anyway are cast, and they run under autocast.

So norms, learned boxes, box heads and the quantizer stay in float32, and no layer needs to know the model's dtype.
"""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn

HALF = (torch.bfloat16, torch.float16)
Conversion = Callable[[Tensor], Tensor]


def castable_weights(model: nn.Module, float32_parts: tuple[str, ...]) -> list[Tensor]:
    """Those of linear layers and convolutions, but for the parts whose names end in one of `float32_parts`."""
    parts = list(model.named_modules(remove_duplicate=False))
    exact = {weight for name, part in parts if name.endswith(float32_parts) for weight in part.parameters()}
    layers = (part for _, part in parts if isinstance(part, nn.Linear | nn.Conv2d | nn.ConvTranspose2d))
    return [weight for layer in layers for weight in layer.parameters() if weight not in exact]


def casting_only(weights: Iterable[Tensor], convert: Conversion) -> Conversion:
    """`convert` for `weights` and their gradients. Other tensors move with them, and stay at least float32."""
    castable = {tensor for weight in weights for tensor in (weight, weight.grad)}

    def sparing(tensor: Tensor) -> Tensor:
        converted, own = convert(tensor), torch.float32 if tensor.dtype in HALF else tensor.dtype
        if tensor in castable or converted.dtype == own:
            return converted
        return torch.empty_like(converted, dtype=own).copy_(tensor)

    return sparing


def in_own_dtype(forward: Callable[..., Any]) -> Callable[..., Any]:
    """For the `forward` of a model. Weights in float32 leave the precision to the caller's autocast."""

    @wraps(forward)
    def run(model: Any, *args: Any, **kwargs: Any) -> Any:
        with torch.autocast(model.device.type, model.dtype) if model.dtype in HALF else nullcontext():
            return forward(model, *args, **kwargs)

    return run
