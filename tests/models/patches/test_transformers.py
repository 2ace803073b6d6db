import copy

import pytest
import torch
import transformers as hf
from transformers.models.mm_grounding_dino import modeling_mm_grounding_dino as stock

from rawdet_hf.models.patches.transformers import DeformableSampling, TextImageAttention, use_lean_attention

SHAPES = [(5, 7), (3, 4), (1, 1)]


def with_gradients(outputs, inputs):
    torch.manual_seed(1)
    return outputs, torch.autograd.grad(outputs, inputs, [torch.randn(output.shape) for output in outputs])


def sampling_inputs():
    torch.manual_seed(0)
    points = 2 * torch.rand(2, 9, 3, 3, 4, 2) - 0.5  # three in four lie off the map
    parts = torch.randn(2, 48, 3, 8), points, torch.rand(2, 9, 3, 3, 4)
    return [part.requires_grad_() for part in parts]


def sample(layer, values, points, weights):
    return layer(values, torch.tensor(SHAPES), SHAPES, None, points, weights, 64)


def test_deformable_sampling_equals_the_stock_layer():
    layer, inputs = stock.MultiScaleDeformableAttention(), sampling_inputs()
    ours, theirs = (with_gradients([sample(each, *inputs)], inputs) for each in (DeformableSampling(layer), layer))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_a_diverged_point_reaches_the_loss():
    values, points, weights = sampling_inputs()
    sampled = sample(DeformableSampling(stock.MultiScaleDeformableAttention()), values, points * torch.nan, weights)
    assert sampled.isnan().all()


def test_text_image_attention_equals_the_stock_layer():
    torch.manual_seed(0)
    config = hf.MMGroundingDinoConfig(d_model=16, encoder_ffn_dim=48, encoder_attention_heads=4)
    layer = stock.MMGroundingDinoBiMultiHeadAttention(config).eval()
    inputs = [(3 * torch.randn(2, length, 16)).requires_grad_() for length in (30, 5)]
    masks = [torch.arange(length) >= torch.tensor([[length], [3]]) for length in (30, 5)]
    ours, theirs = (
        with_gradients([output for output, _ in each(*inputs, *masks)], inputs)
        for each in (TextImageAttention(layer), layer)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def grounding_dino(tmp_path_factory):
    from support.stock import save_grounding_dino

    return hf.MMGroundingDinoForObjectDetection.from_pretrained(save_grounding_dino(tmp_path_factory.mktemp("dino")))


def test_a_whole_detector_keeps_its_answers_and_the_names_of_its_weights(grounding_dino):
    lean = copy.deepcopy(grounding_dino)
    use_lean_attention(lean)
    assert {DeformableSampling, TextImageAttention} <= {type(part) for part in lean.modules()}
    assert lean.state_dict().keys() == grounding_dino.state_dict().keys()
    torch.manual_seed(0)
    pictures, ids = torch.randn(2, 3, 128, 160, requires_grad=True), torch.tensor([[101, 200, 1012, 102]] * 2)
    mask = (torch.arange(160) < torch.tensor([160, 100])[:, None, None]).expand(-1, 128, -1).long()
    ours, theirs = (
        with_gradients([model(pixel_values=pictures, pixel_mask=mask, input_ids=ids).pred_boxes], [pictures])
        for model in (lean, grounding_dino)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)
