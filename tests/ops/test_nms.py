import torch
from hypothesis import given, strategies as st
from support.detectors import random_boxes
from torchvision.ops import batched_nms

from rawdet_hf.ops.nms import best_per_level, suppress


@given(st.integers(0, 10_000), st.integers(1, 40), st.sampled_from([0.0, 0.5, 1.0]))
def test_stopping_early_keeps_what_full_suppression_keeps(seed, limit, threshold):
    torch.manual_seed(seed)
    boxes, scores, groups = random_boxes(300, 100, 100), torch.rand(300), torch.randint(2, (300,))
    eligible = scores > threshold
    kept = batched_nms(boxes[eligible], scores[eligible], groups[eligible], 0.2)[:limit]
    found = suppress(boxes[None], scores[None], groups[None], eligible[None], 0.2, limit)
    assert torch.equal(found.boxes[0, : len(kept)], boxes[eligible][kept])
    assert found.classes[0].tolist() == groups[eligible][kept].tolist() + [-1] * (limit - len(kept))


def test_each_level_has_its_own_limit():
    indices = best_per_level(torch.tensor([[7.0, 9, 8, 1]]), [3, 1], limit=2)
    assert sorted(indices[0].tolist()) == [1, 2, 3]
