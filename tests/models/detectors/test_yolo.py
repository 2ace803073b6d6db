import copy

import pytest
import torch
from support.detectors import make_batch, small_detector

from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.models.detectors.yolo.yolov6 import varifocal_loss
from rawdet_hf.models.layers.folding import ConvUnit, RepUnit, fold_in_place
from rawdet_hf.utils.errors import RawDetError


@pytest.mark.parametrize(("name", "millions"), {"yolox": 5.1, "yolov6": 4.3, "yolov8": 3.0, "yolo-ms": 4.5}.items())
def test_folded_sizes_are_aodraws(name, millions):
    with torch.device("meta"):
        model = DETECTORS[name](DETECTORS[name].config_class(num_labels=62))
        fold_in_place(model)
    assert sum(weight.numel() for weight in model.parameters()) == pytest.approx(millions * 1e6, rel=0.02)


@pytest.mark.parametrize("make", [lambda: ConvUnit(4, 4, 5, groups=4), lambda: RepUnit(4, 4), lambda: RepUnit(4, 6, 2)])
def test_folding_gives_the_same_maps_and_follows_the_weights(make):
    layer, maps = make(), torch.randn(2, 4, 9, 8)

    def check(layer):
        with torch.no_grad():
            folded = layer.eval()(maps)
        torch.testing.assert_close(folded, layer(maps), atol=1e-4, rtol=1e-4)  # with gradients it runs unfolded

    check(layer)
    layer.load_state_dict({name: value + 0.5 * torch.rand(value.shape) for name, value in make().state_dict().items()})
    check(layer)
    layer.train()(maps).sum().backward()
    torch.optim.SGD(layer.parameters(), 0.01, fused=True).step()
    check(layer)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert layer(maps).dtype == torch.bfloat16
    check(copy.deepcopy(layer))
    assert layer.state_dict().keys() == make().state_dict().keys()


def test_a_frozen_yolo_keeps_its_statistics():
    model = small_detector("yolov6").requires_grad_(False).train()
    before = copy.deepcopy(model.state_dict())
    model(**make_batch([(64, 64, 2)] * 2))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_resnet_with_adapters_can_stand_in_for_the_own_backbone():
    model = small_detector("yolov8", backbone="r18", isp="raw-adapter").train()
    model(**make_batch([(64, 64, 2)] * 2)).loss.backward()
    assert all(merge[-1].weight.grad.any() for merge in model.backbone.side_path.merges)
    with pytest.raises(RawDetError, match="backbone_weights='random'"):
        small_detector("yolov8").backbone.load_pretrained()


def test_the_varifocal_loss_equals_its_formula():
    logits, wanted = torch.randn(1, 2, 3), torch.tensor([[[0, 0.6, 0], [0, 0, 0]]])
    weights = torch.where(wanted > 0, wanted, 0.75 * logits.sigmoid() ** 2)
    expected = torch.nn.functional.binary_cross_entropy_with_logits(logits, wanted, weights, reduction="none").sum(-1)
    torch.testing.assert_close(varifocal_loss(logits, torch.tensor([[1, -1]]), wanted.sum(-1)), expected)


@pytest.mark.parametrize("fields", [{"stage_blocks": [1, 2]}, {"stem_channels": 5}, {"neck_layers": 0}, {"isp": "x"}])
def test_a_bad_config_is_named(fields):
    with pytest.raises(RawDetError, match=f"(?i){next(iter(fields))}"):
        small_detector("yolox", **fields)
