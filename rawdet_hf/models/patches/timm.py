"""timm's blocks, run our way: faster, and for Swin as the detectors' authors pad it."""

from collections.abc import Callable
from operator import call
from typing import Any

import torch
from timm.models.swin_transformer import SwinTransformerBlock
from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.models.layers.basic import conv_then_norm
from rawdet_hf.models.patches.known import is_known

WINDOW = 7


def block_runner(block: nn.Module) -> Callable[[Any, Tensor], Tensor]:
    """For blocks of this one's class: it takes a block and its input. The numbers are `code_checksum`s."""
    if is_known(block, ("b78650da", "12630ea1")):
        return _run_resnet_block
    if is_known(block, ("b0108cbe",)):
        return _run_convnext_block
    if is_known(block, ("530f59b0",)) and is_known(block, ("54fb25e8",), "_attn"):
        return _run_swin_block
    return _call_swin_block if isinstance(block, SwinTransformerBlock) else call


def run_unshifted(block: Any, tokens: Tensor) -> Tensor:
    """A Swin block on a map of one window."""
    padded = _padded(block.norm1(tokens))
    return _after_attention(block, tokens, block.attn(padded.flatten(1, 2)).view_as(padded))


def _run_resnet_block(block: Any, maps: Tensor) -> Tensor:
    branch = conv_then_norm(block.conv2, block.bn2, conv_then_norm(block.conv1, block.bn1, maps).relu_())
    if hasattr(block, "conv3"):
        branch = conv_then_norm(block.conv3, block.bn3, branch.relu_())
    if block.drop_path is not None:
        branch = block.drop_path(branch)
    if block.downsample is not None:
        maps = conv_then_norm(block.downsample[0], block.downsample[1], maps)
    return branch.add_(maps).relu_()


def _run_convnext_block(block: Any, maps: Tensor) -> Tensor:
    """timm's block, with the layer scale folded into the last weights: applied after, it would widen the maps."""
    hidden = block.mlp.act(block.mlp.fc1(block.norm(block.conv_dw(maps).permute(0, 2, 3, 1))))
    last = block.mlp.fc2
    branch = functional.linear(hidden, last.weight * block.gamma[:, None], last.bias * block.gamma)
    return maps + block.drop_path(branch).permute(0, 3, 1, 2)


def _run_swin_block(block: Any, tokens: Tensor) -> Tensor:
    # On a CPU, the backward pass of fused attention is slower over windows this small.
    block.attn.fused_attn = tokens.device.type != "cpu" or not torch.is_grad_enabled()
    return _after_attention(block, tokens, block._attn(_padded(block.norm1(tokens))))


def _call_swin_block(block: Any, tokens: Tensor) -> Tensor:
    """The same through the block's own `forward`, which also spends time on the padding."""
    height, width = tokens.shape[1:3]
    with block.norm1.register_forward_hook(lambda _, __, normed: _padded(normed[:, :height, :width])):
        return block(_padded(tokens))[:, :height, :width]


def _padded(tokens: Tensor) -> Tensor:
    """B×H×W×C, to whole windows. timm would shift before it pads, which puts other tokens in a window."""
    return functional.pad(tokens, (0, 0, 0, -tokens.shape[2] % WINDOW, 0, -tokens.shape[1] % WINDOW))


def _after_attention(block: Any, tokens: Tensor, attended: Tensor) -> Tensor:
    tokens = tokens + block.drop_path1(attended[:, : tokens.shape[1], : tokens.shape[2]])
    return tokens + block.drop_path2(block.mlp(block.norm2(tokens)))
