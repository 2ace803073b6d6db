import pytest
import torch
from hypothesis import given, strategies as st
from torchvision.ops import roi_align

from rawdet_hf.ops.roi_align import RegionPooler

STRIDES = (4, 8, 16, 32)


def reference(features, boxes, samples):
    pooled = []
    for frame, frame_boxes in enumerate(boxes):
        for box in frame_boxes:
            side = (box[2:] - box[:2]).prod().sqrt()
            level = sum(side >= limit for limit in (112, 224, 448))
            maps = features[level][frame : frame + 1]
            pooled.append(roi_align(maps, [box[None]], 7, 1 / STRIDES[level], samples, aligned=True))
    return torch.cat(pooled).permute(0, 2, 3, 1)


@pytest.mark.parametrize("path", ["cpu", "accelerator"])
@given(seed=st.integers(0, 10_000), samples=st.sampled_from([0, 2]))
def test_values_and_gradients_equal_torchvisions(path, seed, samples):
    torch.manual_seed(seed)
    features = [torch.randn(2, 3, 250 // stride, 330 // stride, requires_grad=True) for stride in STRIDES]
    corners = torch.rand(2, 8, 2) * 380 - 60  # some lie partly or wholly off the map
    boxes = torch.cat([corners, corners + (torch.rand(2, 8, 2) * 7).exp()], -1)
    boxes[0, 0, 2:], boxes[1, 0] = boxes[0, 0, :2], torch.tensor([-50, -50, 500, 500])
    pooler = RegionPooler(features, STRIDES, samples, as_table=path == "cpu")
    found, expected = pooler(boxes), reference(features, boxes, samples)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    weights = torch.randn(expected.shape)
    gradients = [torch.autograd.grad(each, features, weights, materialize_grads=True) for each in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=0)


def test_bfloat16_stays_bfloat16():
    torch.manual_seed(0)
    features = [torch.randn(1, 8, 64 // stride, 64 // stride).bfloat16() for stride in STRIDES]
    boxes = torch.tensor([[[3.0, 5, 50, 61]]])
    expected = reference([level.float() for level in features], boxes, 0).bfloat16()
    torch.testing.assert_close(RegionPooler(features, STRIDES)(boxes), expected, atol=0.02, rtol=0)
