import math

import torch
from hypothesis import given, strategies as st
from support.detectors import random_boxes
from torchvision.ops import box_iou, generalized_box_iou

from rawdet_hf.ops.anchors import make_anchors
from rawdet_hf.ops.boxes import clip, decode, encode, generalized_iou, iou


def two_sets(seed):
    return random_boxes(12, 300, 500, torch.Generator().manual_seed(seed)).chunk(2)


@given(st.integers(0, 10_000))
def test_overlaps_equal_torchvisions(seed):
    first, second = two_sets(seed)
    torch.testing.assert_close(iou(first[:, None], second), box_iou(first, second))
    torch.testing.assert_close(generalized_iou(first[:, None], second), generalized_box_iou(first, second))


@given(st.integers(0, 10_000))
def test_decoding_undoes_encoding(seed):
    anchors, boxes = two_sets(seed)
    restored = decode(anchors, encode(anchors, boxes, (0.1, 0.2)), (0.1, 0.2))
    torch.testing.assert_close(restored, boxes, atol=1e-3, rtol=0)


def test_deltas_by_hand():
    anchor = torch.tensor([0.0, 0, 10, 20])
    deltas = encode(anchor, torch.tensor([0.0, 10, 20, 30]))
    torch.testing.assert_close(deltas, torch.tensor([0.5, 0.5, math.log(2), 0]))
    assert encode(torch.zeros(4), torch.zeros(4)).isfinite().all()
    assert decode(anchor, torch.tensor([0, 0, 99.0, 0]))[2] < 320  # growth is capped at 62.5 times


def test_each_frame_clips_to_its_own_size():
    boxes = torch.tensor([-5.0, 5, 50, 50]).expand(2, 1, 4)
    assert clip(boxes, torch.tensor([[20, 30], [60, 40]])).tolist() == [[[0, 5, 30, 20]], [[0, 5, 40, 50]]]


def test_anchors_by_hand():
    anchors = make_anchors([torch.empty(1, 1, 2, 3), torch.empty(1, 1, 1, 2)], [32, 64], [1], [1, 4])
    assert anchors.counts == [12, 4]
    assert anchors.boxes[2:4].tolist() == [[16, -16, 48, 16], [24, -32, 40, 32]]
    assert anchors.usable(torch.tensor([[20, 33]])).sum() == 4 + 2
    assert anchors.within(torch.tensor([[64, 64]])).nonzero()[:, 1].tolist() == [8]
