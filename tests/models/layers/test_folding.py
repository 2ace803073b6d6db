import copy

import pytest
import torch
from support.detectors import make_batch, small_detector

from rawdet_hf.models.layers import basic as layers

IMAGES = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def features(model, precision=None):
    with torch.autocast("cpu", precision, enabled=precision is not None):
        return model.neck(model.backbone(IMAGES))[0].detach()


@pytest.fixture
def model():
    model = small_detector("retinanet", frozen_stages=-1).eval()
    with torch.no_grad():
        features(model)
    return model


def test_weights_are_folded_once_for_many_predictions(model, monkeypatch):
    monkeypatch.setattr(layers, "absorb_norm", None)
    with torch.no_grad():
        features(model)
    with pytest.raises(TypeError):
        features(model)


def load(model):
    model.load_state_dict({name: value * 1.1 for name, value in model.state_dict().items()})


def assign(model):
    model.load_state_dict({name: value * 2 for name, value in model.state_dict().items()}, assign=True)


def fused_step(model):
    model(**make_batch([(64, 64, 2)])).loss.backward()
    with torch.no_grad():
        features(model)
    torch.optim.AdamW(model.parameters(), lr=0.01, fused=True).step()


def write_to_data(model):
    model.backbone.body.bn1.bias.data += 1
    model.eval()


@pytest.mark.parametrize("change", [load, assign, fused_step, write_to_data])
def test_a_prediction_follows_changed_weights(model, change):
    before = features(model)
    change(model)
    with torch.no_grad():
        predicted = features(model)
    assert not torch.allclose(predicted, before, atol=1e-3)
    torch.testing.assert_close(predicted, features(model), rtol=1e-3, atol=1e-4 * predicted.abs().max())


def test_a_prediction_follows_the_precision(model):
    for precision in (torch.bfloat16, None):
        with torch.inference_mode():
            predicted = features(model, precision)
        torch.testing.assert_close(predicted, features(copy.deepcopy(model), precision), rtol=1e-3, atol=1e-4)
