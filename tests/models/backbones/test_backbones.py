import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from support.detectors import make_batch, small_detector

from rawdet_hf.models.backbones.base import BackboneConfig
from rawdet_hf.models.backbones.catalog import build_backbone
from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneModel
from rawdet_hf.utils.errors import RawDetError


def backbone_of(name, **fields):
    return build_backbone(BackboneConfig(backbone=name, **fields)).eval()


def disturbed(model):
    """Fresh norms and layer scales are all alike, and would hide a mix-up."""
    torch.manual_seed(0)
    for value in model.state_dict().values():
        if value.is_floating_point() and value.ndim == 1:
            value.uniform_(0.2, 0.8)
    return model.eval()


@pytest.mark.parametrize(
    ("name", "architecture"),
    [("r18", "resnet18"), ("convnext-t", "convnext_tiny"), ("swin-t", "swin_tiny_patch4_window7_224")],
)
@torch.no_grad()
def test_a_timm_classifier_keeps_its_pooled_feature(name, architecture, tmp_path):
    source, backbone = disturbed(timm.create_model(architecture)), backbone_of(name)
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    backbone.load_pretrained(tmp_path)
    images = torch.randn(1, 3, *((224, 224) if name == "swin-t" else (64, 64)))
    expected = source.forward_head(source.forward_features(images), pre_logits=True)
    torch.testing.assert_close(backbone.pooled(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["r18", "convnext-t", "swin-t"])
@torch.no_grad()
def test_a_transformers_classifier_keeps_its_pooled_feature(name, tmp_path):
    config = {
        "r18": transformers.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]),
        "convnext-t": transformers.ConvNextConfig(layer_norm_eps=1e-6),
        "swin-t": transformers.SwinConfig(),
    }[name]
    source, backbone = disturbed(transformers.AutoModelForImageClassification.from_config(config)), backbone_of(name)
    source.save_pretrained(tmp_path)
    backbone.load_pretrained(tmp_path)
    images = torch.randn(1, 3, *((224, 224) if name == "swin-t" else (64, 64)))
    expected = source.base_model(images).pooler_output.flatten(1)
    torch.testing.assert_close(backbone.pooled(images), expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_any_timm_model_by_name(tmp_path):
    source, backbone = disturbed(timm.create_model("convnext_atto")), backbone_of("convnext_atto", frozen_stages=1)
    save_file(source.state_dict(), tmp_path / "model.safetensors")
    backbone.load_pretrained(tmp_path)
    images = torch.randn(1, 3, 64, 96)
    maps = backbone(images)
    assert [tuple(level.shape[1:3]) for level in maps] == [(40, 16), (80, 8), (160, 4), (320, 2)]
    torch.testing.assert_close(maps[-1], source.stages(source.stem(images)))
    depths = {backbone.layer_id(name): weight.requires_grad for name, weight in backbone.named_parameters()}
    assert depths == {0: False, 1: False, 2: True, 3: True, 4: True}


@pytest.mark.parametrize("name", ["convnext-t", "swin-t", "mobilenetv3_small_050"])
def test_every_weight_trains_at_an_odd_size(name):
    model = small_detector("retinanet", backbone=name).train()
    with torch.autocast("cpu", torch.bfloat16):
        model(**make_batch([(45, 70, 2)])).loss.backward()
    assert not [key for key, weight in model.named_parameters() if weight.requires_grad and weight.grad is None]


def test_convnext_layers_for_rate_decay():
    backbone = backbone_of("convnext-t")
    expected = {
        "body.stem.0.weight": 0,
        "body.stages.0.blocks.2.gamma": 1,
        "body.stages.1.downsample.1.weight": 2,
        "body.stages.2.downsample.1.weight": 3,
        "body.stages.2.blocks.3.gamma": 4,
        "body.stages.2.blocks.8.gamma": 5,
        "body.stages.3.downsample.0.bias": 6,
        "norms.3.weight": 7,
    }
    assert {name: backbone.layer_id(f"backbone.{name}") for name in expected} == expected
    assert backbone.layer_id("neck.laterals.0.weight") == backbone.num_layers - 1


@pytest.mark.parametrize("frozen", [True, False])
def test_batch_norm_statistics_move_only_when_not_frozen(frozen):
    backbone = backbone_of("r18", freeze_batch_norm=frozen).train()
    backbone(torch.randn(2, 3, 64, 64))[-1].sum().backward()
    assert backbone.body.layer3[0].bn1.running_mean.any() != frozen
    assert backbone.body.conv1.weight.requires_grad != frozen


@torch.no_grad()
def test_a_backbone_folder_opens_by_itself_and_starts_a_detector(tmp_path):
    model = disturbed(RawBackboneModel(RawBackboneConfig(backbone="swin-t")))
    model.save_pretrained(tmp_path)
    batch = make_batch([(40, 70, 0)])
    del batch["labels"]
    outputs = transformers.AutoModel.from_pretrained(tmp_path)(**batch)
    torch.testing.assert_close(dict(outputs), dict(model(**batch)))
    assert len(outputs.feature_maps) == 4 and outputs.pooler_output.shape == (1, 768)

    backbone = backbone_of("swin-t")
    backbone.load_pretrained(tmp_path)
    torch.testing.assert_close(backbone.state_dict(), model.backbone.state_dict())
    with pytest.raises(RawDetError, match="does not fit the backbone r18"):
        backbone_of("r18").load_pretrained(tmp_path)


def test_a_folder_without_weights_is_named(tmp_path):
    with pytest.raises(RawDetError, match=r"model\.safetensors"):
        backbone_of("r18").load_pretrained(tmp_path)
