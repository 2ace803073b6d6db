import pytest
import torch
from support.detectors import random_boxes
from torchvision.ops import box_iou, complete_box_iou, distance_box_iou

from rawdet_hf.ops.boxes import complete_iou, distance_iou, scylla_iou
from rawdet_hf.ops.dynamic_assignment import Grid, assign_aligned, assign_by_transport, assign_softly
from rawdet_hf.ops.structures import Targets

GRID = Grid(torch.cartesian_prod(*[torch.arange(4.0, 96, 8)] * 2), torch.full((144, 1), 8.0))


def scene(seed, count=5):
    torch.manual_seed(seed)
    reach = 4 + 30 * torch.rand(144, 4)
    boxes = torch.cat([GRID.points - reach[:, :2], GRID.points + reach[:, 2:]], 1)
    objects = random_boxes(count, 96, 96)
    inside = ((GRID.points > objects[:, None, :2]) & (GRID.points < objects[:, None, 2:])).all(-1)
    return boxes, torch.randn(144, 3), objects, torch.arange(count) % 3, inside


def claims_of(costs, quotas):
    return torch.stack(
        [(row.argsort().argsort() < quota) & row.isfinite() for row, quota in zip(costs, quotas, strict=True)]
    )


@pytest.mark.parametrize("seed", range(5))
def test_task_alignment_equals_a_plain_reading_of_the_paper(seed):
    boxes, logits, objects, classes, inside = scene(seed)
    overlaps = box_iou(objects, boxes) * inside
    alignment = logits.sigmoid().T[classes] ** 0.5 * overlaps**6
    claims = claims_of((-alignment).masked_fill(~inside, torch.inf), [10] * 5)
    owners = torch.where(claims.sum(0) > 1, overlaps.argmax(0), claims.long().argmax(0)).where(claims.any(0), -1)
    matches, quality = assign_aligned(GRID, boxes[None], logits[None], Targets(objects[None], classes[None]), 10, 0.5)
    assert matches[0].tolist() == owners.tolist() and not quality[0, owners < 0].any()
    for index in owners[owners >= 0].unique():
        own = alignment[index, owners == index]
        torch.testing.assert_close(
            quality[0, owners == index], own / own.max() * overlaps[index, owners == index].max()
        )


@pytest.mark.parametrize("seed", range(5))
def test_soft_assignment_equals_a_plain_reading_of_the_paper(seed):
    boxes, logits, objects, classes, inside = scene(seed)
    overlaps, scores = box_iou(objects, boxes) * inside.any(0), logits.sigmoid().T[classes]
    costs = torch.nn.functional.binary_cross_entropy(scores, overlaps, reduction="none") * (overlaps - scores) ** 2
    costs += -3 * (overlaps + 1e-7).log() + 10 ** (
        torch.cdist((objects[:, :2] + objects[:, 2:]) / 2, GRID.points) / 8 - 3
    )
    claims = claims_of(costs.masked_fill(~inside.any(0), torch.inf), overlaps.topk(13).values.sum(1).int().clamp(min=1))
    owners = torch.where(claims.sum(0) > 1, costs.argmin(0), claims.long().argmax(0)).where(claims.any(0), -1)
    matches = assign_softly(GRID, boxes[None], logits[None], Targets(objects[None], classes[None]))
    assert matches[0].tolist() == owners.tolist()


def test_matches_do_not_depend_on_how_many_objects_bid_at_once(monkeypatch):
    boxes, logits, objects, classes, _ = scene(0, count=11)
    arguments = GRID, boxes[None], logits.sigmoid()[None], Targets(objects[None], classes[None])
    together = assign_by_transport(*arguments)
    monkeypatch.setattr("rawdet_hf.ops.dynamic_assignment.objects_per_step", lambda _: 3)
    assert torch.equal(assign_by_transport(*arguments), together) and together.max() > 8


def test_penalised_ious_equal_torchvisions_and_a_worked_case():
    boxes, _, objects, _, _ = scene(0)
    torch.testing.assert_close(distance_iou(objects[:, None], boxes), distance_box_iou(objects, boxes))
    torch.testing.assert_close(complete_iou(objects[:, None], boxes), complete_box_iou(objects, boxes))
    # Equal squares on a diagonal: IoU 1/7, no shape cost, and a distance cost of 2(1 − exp(−1/9)).
    found = scylla_iou(torch.tensor([0.0, 0, 2, 2]), torch.tensor([1.0, 1, 3, 3]))
    assert found.item() == pytest.approx(1 / 7 - 0.10516, abs=1e-5)
