import torch
from hypothesis import given, strategies as st
from support.detectors import random_boxes

from rawdet_hf.ops import assignment
from rawdet_hf.ops.anchors import make_anchors
from rawdet_hf.ops.assignment import BACKGROUND, IGNORED, assign_adaptively, assign_by_iou
from rawdet_hf.ops.boxes import centres, iou
from rawdet_hf.ops.sampling import sample_matches
from rawdet_hf.ops.structures import Targets

STRIDES = (8, 16, 32, 64, 128)


def anchors_for(height, width):
    maps = [torch.empty(1, 0, -(-height // stride), -(-width // stride)) for stride in STRIDES]
    return make_anchors(maps, STRIDES, [8], [1])


def targets_of(boxes):
    return Targets(boxes[None], torch.zeros(1, len(boxes), dtype=torch.long))


def test_curves_and_rescue_by_hand():
    boxes = torch.tensor([[0, 0, 10, 9], [0, 0, 10, 4.5], [0, 0, 10, 1], [50, 50, 60, 52], [0, 0, 10, 10.0]])
    usable = torch.tensor([[True, True, True, True, False]])
    # The third object touches no box, and must claim none.
    targets = targets_of(torch.tensor([[0.0, 0, 10, 10], [50, 50, 60, 60], [90, 90, 95, 95]]))
    assert assign_by_iou(boxes, usable, targets, 0.5, 0.4).tolist() == [[0, IGNORED, BACKGROUND, BACKGROUND, IGNORED]]
    assert assign_by_iou(boxes, usable, targets, 0.5, 0.4, rescue=0).tolist() == [[0, IGNORED, BACKGROUND, 1, IGNORED]]
    assert assign_by_iou(boxes, usable, targets, 0.5, 0.4, rescue=0.3)[0, 3] == BACKGROUND


def test_the_memory_bound_does_not_change_the_result(monkeypatch):
    torch.manual_seed(0)
    anchors, targets = anchors_for(96, 128), targets_of(random_boxes(40, 96, 128))
    arguments = anchors.boxes, anchors.usable(torch.tensor([[96, 128]])), targets, 0.5, 0.4, 0
    whole = assign_by_iou(*arguments)
    monkeypatch.setattr(assignment, "_PAIRS_ON_CPU", 1000)
    assert torch.equal(assign_by_iou(*arguments), whole) and (whole >= 0).any()


@given(st.integers(0, 10_000), st.integers(20, 400), st.integers(20, 400))
def test_atss_equals_a_search_over_all_anchors(seed, height, width):
    boxes = random_boxes(5, height, width, torch.Generator().manual_seed(seed))
    anchors, sizes = anchors_for(416, 416), torch.tensor([[height, width]])
    usable = anchors.usable(sizes)[0]
    bids = torch.zeros(5, len(usable))
    for box, bid in zip(boxes, bids, strict=True):
        order = (anchors.points - centres(box)).norm(dim=1).argsort()
        near = torch.cat([order[usable[order] & (anchors.levels[order] == level)][:9] for level in range(5)])
        overlaps, points = iou(anchors.boxes[near], box), anchors.points[near]
        inside = torch.cat([points - box[:2], box[2:] - points], 1).amin(1) > 0.01
        bid[near] = overlaps * (inside & (overlaps >= overlaps.mean() + overlaps.std()))
    expected = bids.argmax(0).where(bids.amax(0) > 0, BACKGROUND).where(usable, IGNORED)
    assert torch.equal(assign_adaptively(anchors, sizes, targets_of(boxes))[0], expected)


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 30))
def test_samples_are_balanced_and_distinct(positives, negatives, ignored):
    matches = torch.tensor([[3] * positives + [BACKGROUND] * negatives + [IGNORED] * ignored])
    indices, drawn = sample_matches(matches, 16, 0.25)
    assert (drawn == 3).sum() == min(positives, 4)
    assert (drawn == BACKGROUND).sum() == min(negatives, 16 - min(positives, 4))
    real = indices[drawn != IGNORED]
    assert len(real.unique()) == len(real) and torch.equal(matches[0, real], drawn[drawn != IGNORED])


def test_every_candidate_is_drawn_about_equally_often():
    torch.manual_seed(0)
    indices, _ = sample_matches(torch.tensor([0] * 8 + [BACKGROUND] * 24).expand(2000, -1), 8, 0.25)
    assert (indices.flatten().bincount() / 2000 - 0.25).abs().max() < 0.04
