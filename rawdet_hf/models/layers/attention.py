"""Takes the place of costly attention layers in a transformers detector: the same results in less time and memory."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

from rawdet_hf.ops.deformable import sample_and_sum


def use_lean_attention(model: nn.Module) -> None:
    """The names of the weights stay as they are."""
    for name, part in list(model.named_modules()):
        kind = type(part).__name__
        if kind == "MultiScaleDeformableAttention":
            model.set_submodule(name, DeformableSampling(part))
        elif kind.endswith("GroundingDinoBiMultiHeadAttention") and not part.training:
            model.set_submodule(name, TextImageAttention(part))
        elif kind == "SwinAttention":
            part.forward = partial(_attend_in_windows, part.forward)


class DeformableSampling(nn.Module):
    """Samples again in the backward pass, since the samples are 16 times the size of the result."""

    def __init__(self, stock: nn.Module) -> None:
        super().__init__()
        self.stock = stock

    def forward(self, values: Tensor, sizes: Tensor, shapes: Sequence[Sequence[int]], *others: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return self.stock(values, sizes, shapes, *others)
        _, points, weights, _ = others
        if values.device.type == "cpu":  # where `grid_sample` reads one channel at a time
            call: tuple[Any, ...] = sample_and_sum, values, shapes, points, weights
        else:
            call = self.stock, values, sizes, shapes, *others
        return checkpoint(*call, use_reentrant=False, preserve_rng_state=False).to(values.dtype)


class TextImageAttention(nn.Module):
    """Grounding-DINO's attention between text and picture, both ways, without its dropout.

    The stock layer widens each of some 20,000 positions three times. Matrix products associate, so here those three
    projections are applied to the few tokens of the text instead.
    """

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.heads, self.scale = stock.num_heads, stock.scale
        self.vision_proj, self.text_proj = stock.vision_proj, stock.text_proj
        self.values_vision_proj, self.values_text_proj = stock.values_vision_proj, stock.values_text_proj
        self.out_vision_proj, self.out_text_proj = stock.out_vision_proj, stock.out_text_proj

    def forward(
        self, picture: Tensor, text: Tensor, vision_attention_mask: Tensor, text_attention_mask: Tensor
    ) -> tuple[tuple[Tensor, None], tuple[Tensor, None]]:
        """B×N×C and B×T×C, and masks that are true on their padding. In the sums, d counts a head's channels."""
        by_head = self.heads, -1
        keys = self.text_proj(text).unflatten(2, by_head) * self.scale
        probes = torch.einsum("bthd,hdc->bhtc", keys, self.vision_proj.weight.unflatten(0, by_head))
        offsets = torch.einsum("bthd,hd->bht", keys, self.vision_proj.bias.unflatten(0, by_head))
        scores = torch.einsum("bhtc,bnc->bhtn", probes, picture).float() + offsets[..., None]

        over_tokens = scores.masked_fill(text_attention_mask[:, None, :, None], -torch.inf).softmax(2)
        words = self.values_text_proj(text).unflatten(2, by_head)
        words = torch.einsum("bthd,chd->bhtc", words, self.out_vision_proj.weight.unflatten(1, by_head))
        for_picture = torch.einsum("bhtn,bhtc->bnc", over_tokens, words) + self.out_vision_proj.bias

        over_positions = scores.masked_fill(vision_attention_mask[:, None, None], -torch.inf).softmax(3)
        seen = torch.einsum("bhtn,bnc->bhtc", over_positions, picture)
        seen = torch.einsum("bhtc,hdc->bthd", seen, self.values_vision_proj.weight.unflatten(0, by_head))
        return (for_picture, None), (self.out_text_proj(seen.flatten(2) + self.values_vision_proj.bias), None)


def _attend_in_windows(forward: Callable[..., Any], tokens: Tensor, *others: Any, **options: Any) -> Any:
    """Over 7×7 windows in bf16, a CPU's fused kernel takes ten times as long backwards as forwards."""
    is_slow = tokens.requires_grad and tokens.device.type == "cpu" and torch.is_autocast_enabled("cpu")
    with sdpa_kernel(SDPBackend.MATH) if is_slow else nullcontext():
        return forward(tokens, *others, **options)
