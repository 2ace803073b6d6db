import copy

import pytest
import torch
from support.detectors import make_batch, small_detector
from torch.utils._python_dispatch import TorchDispatchMode

from rawdet_hf import folded_weights

IMAGES = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def features(model, precision=None):
    with torch.autocast("cpu", precision, enabled=precision is not None):
        return model.neck(model.backbone(IMAGES))[0].detach()


@pytest.fixture(params=["retinanet", "yolov6"])
def model(request):
    """It has predicted, inside the block and outside it."""
    model = small_detector(request.param, frozen_stages=-1).eval()
    with torch.no_grad():
        with folded_weights():
            features(model)
        features(model)
    return model


class Work(TorchDispatchMode):
    operators = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        self.operators += 1
        return operator(*arguments, **options or {})


def test_the_block_gives_the_same_maps_for_less_work(model):
    with torch.no_grad():
        with Work() as outside:
            expected = features(model)
        with folded_weights():
            features(model)
            with folded_weights(), Work() as inside:
                predicted = features(model)
    torch.testing.assert_close(predicted, expected, rtol=1e-4, atol=1e-5 * expected.abs().max())
    assert inside.operators < outside.operators / 2


def load(model):
    model.load_state_dict({name: value + 0.1 for name, value in model.state_dict().items()})


def fused_step(model):
    model(**make_batch([(64, 64, 2)])).loss.backward()
    torch.optim.AdamW(model.parameters(), lr=0.01, fused=True).step()


def write_to_data(model):
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.data += 0.1


@pytest.mark.parametrize("change", [load, fused_step, write_to_data])
def test_a_prediction_follows_changed_weights(model, change):
    before = features(model)
    change(model)
    expected = features(model)
    assert not torch.allclose(expected, before, atol=1e-3)
    with torch.no_grad():
        outside = features(model)
        with folded_weights():
            inside = features(model)
    torch.testing.assert_close([outside, inside], [expected] * 2, rtol=1e-3, atol=1e-4 * expected.abs().max())


def test_the_block_follows_the_precision_and_leaves_gradients_alone(model):
    with folded_weights():
        for precision in (torch.bfloat16, None):
            with torch.inference_mode():
                predicted, fresh = (features(each, precision) for each in (model, copy.deepcopy(model)))
            torch.testing.assert_close(predicted, fresh, rtol=1e-3, atol=1e-4)
        model(**make_batch([(64, 64, 2)])).loss.backward()
    assert next(model.backbone.parameters()).grad.any()
