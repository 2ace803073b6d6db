"""A layer whose code has changed runs its own code, and one that has not gets our faster path."""

import pytest
import torch
import transformers as hf
from support.stock import save_grounding_dino
from timm.models.convnext import ConvNeXtBlock
from timm.models.resnet import BasicBlock
from timm.models.swin_transformer import SwinTransformerBlock
from transformers.models.detr import modeling_detr as detr
from transformers.models.mm_grounding_dino import modeling_mm_grounding_dino as dino

from rawdet_hf.models.backbones.base import BackboneConfig
from rawdet_hf.models.backbones.catalog import build_backbone
from rawdet_hf.models.patches.transformers import freeze

PICTURES = torch.randn(1, 3, 136, 168, generator=torch.Generator().manual_seed(0))


def release_with(monkeypatch, kind, change, method="forward"):
    stock = getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda self, *inputs, **options: change(stock(self, *inputs, **options)))


@torch.no_grad()
def maps_of(name):
    torch.manual_seed(0)
    backbone = build_backbone(BackboneConfig(backbone=name)).eval()
    for weight in backbone.parameters():
        weight += 0.02 * torch.randn_like(weight)  # biases and layer scales start at 0, which would hide a fault
    return backbone(PICTURES)[1]


@pytest.mark.parametrize(
    ("name", "kind", "method"),
    [
        ("r18", BasicBlock, "forward"),
        ("convnext-t", ConvNeXtBlock, "forward"),
        ("swin-t", SwinTransformerBlock, "forward"),
        ("swin-t", SwinTransformerBlock, "_attn"),
    ],
)
def test_timms_own_block_gives_the_same_maps_and_is_followed_if_it_changes(monkeypatch, name, kind, method):
    ours = maps_of(name)
    release_with(monkeypatch, kind, lambda maps: maps, method)
    torch.testing.assert_close(maps_of(name), ours, rtol=1e-3, atol=1e-3)
    release_with(monkeypatch, kind, lambda maps: maps.flip(1), method)
    assert not torch.allclose(maps_of(name), ours, atol=1e-2)


def test_the_installed_releases_take_the_fast_paths(stock_detr, tmp_path):
    for name in ("r18", "r50", "convnext-t", "swin-t"):
        with torch.device("meta"):
            assert build_backbone(BackboneConfig(backbone=name)).run_block.__name__.startswith("_run_")
    folders = {
        hf.DetrForObjectDetection: stock_detr,
        hf.MMGroundingDinoForObjectDetection: save_grounding_dino(tmp_path),
    }
    parts = {type(part).__name__ for kind, f in folders.items() for part in freeze(kind.from_pretrained(f)).modules()}
    assert {"EncodeOnce", "TextImageAttention", "DeformableSampling"} <= parts and "DetrFrozenBatchNorm2d" not in parts


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (detr.DetrFrozenBatchNorm2d, lambda maps: maps + 1),
        (dino.MultiScaleDeformableAttention, lambda values: values + 1),
        (dino.MMGroundingDinoBiMultiHeadAttention, lambda pairs: tuple((-9 * out, None) for out, _ in pairs)),
    ],
)
@torch.no_grad()
def test_a_transformers_layer_that_changes_is_followed(monkeypatch, stock_detr, tmp_path, kind, change):
    is_detr = kind is detr.DetrFrozenBatchNorm2d
    auto = hf.AutoModelForObjectDetection if is_detr else hf.AutoModelForZeroShotObjectDetection
    folder, text = (
        (stock_detr, {})
        if is_detr
        else (save_grounding_dino(tmp_path), {"input_ids": torch.tensor([[101, 200, 1012, 102]])})
    )

    def hidden(model):
        if not is_detr:
            model.model.text_backbone.current = [type("Prompt", (), {"encoded": None})]
        return model(pixel_values=PICTURES, **text).last_hidden_state

    before = hidden(auto.from_pretrained(folder))
    release_with(monkeypatch, kind, change)
    expected = hidden(auto.from_pretrained(folder))
    assert not torch.allclose(expected, before, atol=1e-4)
    torch.testing.assert_close(hidden(freeze(auto.from_pretrained(folder))), expected, rtol=1e-3, atol=2e-5)
