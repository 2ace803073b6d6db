"""Takes the place of costly layers in a transformers detector: the same results in less time and memory."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import fuse_conv_bn_weights
from torch.utils.checkpoint import checkpoint
from transformers.modeling_outputs import BaseModelOutput

from rawdet_hf.models.patches.known import is_known
from rawdet_hf.ops.deformable import sample_and_sum

# Each is a `code_checksum` of the `forward` that is replaced.
DEFORMABLE_ATTENTION = ("1178aa35",)
TEXT_IMAGE_ATTENTION = ("1b505467",)
FROZEN_BATCH_NORMS = ("71b0d7be",)
GROUNDING_MODELS = ("c7a5d1a1", "316ff1fa", "a0fd28c8", "189167ac")
HEAD_NAMES = ("bbox_embed", "bbox_predictor", "class_labels_classifier", "box_head")


def freeze(detector: Any) -> Any:
    """In place. The detector can no longer be trained or saved."""
    detector.float().requires_grad_(False).eval()
    detector.use_kernels = False  # on CUDA, transformers would fetch compiled ones from the Hub
    _fold_batch_norms(detector)
    use_lean_attention(detector)
    _keep_heads_in_float32(detector)
    for part in list(detector.modules()):
        if type(part).__name__.endswith("GroundingDinoModel") and is_known(part, GROUNDING_MODELS):
            part.text_backbone = EncodeOnce(part.text_backbone)
    return detector.to(memory_format=torch.channels_last)


def use_lean_attention(model: nn.Module) -> None:
    """The names of the weights stay as they are."""
    for name, part in list(model.named_modules()):
        kind = type(part).__name__
        if kind == "MultiScaleDeformableAttention" and is_known(part, DEFORMABLE_ATTENTION):
            model.set_submodule(name, DeformableSampling(part))
        elif (
            kind.endswith("GroundingDinoBiMultiHeadAttention")
            and not part.training
            and is_known(part, TEXT_IMAGE_ATTENTION)
        ):
            model.set_submodule(name, TextImageAttention(part))
        elif kind == "SwinAttention":
            part.forward = partial(_attend_in_windows, part.forward)


class EncodeOnce(nn.Module):
    """Stands where the text encoder was: it holds most of the weights, and its answer to a prompt never changes."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.current: list[Any] = []  # the prompt; in a list, so that it is not registered as a part

    def forward(self, *inputs: Tensor, **options: Any) -> BaseModelOutput:
        prompt = self.current[0]
        if prompt.encoded is None:
            with torch.inference_mode(False), torch.no_grad(), torch.autocast(inputs[0].device.type, enabled=False):
                prompt.encoded = self.encoder(*(tensor[:1] for tensor in inputs), **options)[0]
        return BaseModelOutput(last_hidden_state=prompt.encoded.expand(len(inputs[0]), -1, -1))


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


def _fold_batch_norms(detector: nn.Module) -> None:
    """The DETRs' frozen norms take two passes over each map, and turn it back to float32."""
    for module in list(detector.modules()):
        for (_, conv), (name, norm) in pairwise(list(module.named_children())):
            if (
                type(conv) is nn.Conv2d
                and type(norm).__name__.endswith("FrozenBatchNorm2d")
                and is_known(norm, FROZEN_BATCH_NORMS)
            ):
                mean, variance, scale, shift = map(norm.get_buffer, ("running_mean", "running_var", "weight", "bias"))
                conv.weight, conv.bias = fuse_conv_bn_weights(
                    conv.weight, conv.bias, mean, variance, 1e-5, scale, shift
                )
                setattr(module, name, nn.Identity())


def _keep_heads_in_float32(detector: nn.Module) -> None:
    """bf16 has 8 bits of precision, which would put the edges of boxes on a grid of several pixels."""
    for name, module in detector.named_modules():
        if name.endswith(HEAD_NAMES):
            for head in module if isinstance(module, nn.ModuleList) else [module]:
                head.forward = partial(_in_float32, head.forward)


def _in_float32(forward: Callable[..., Any], features: Tensor, *others: Any, **options: Any) -> Any:
    with torch.autocast(features.device.type, enabled=False):
        return forward(features.float(), *others, **options)


def recompute_activations(detector: nn.Module) -> None:
    """transformers' own switch acts only in training mode, which a frozen detector never enters."""
    for name, module in detector.named_modules():
        if isinstance(module, nn.ModuleList) and name.endswith(("encoder.layers", "decoder.layers", "blocks")):
            for layer in (layer for layer in module if "forward" not in vars(layer)):
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
