import math

import pytest
import torch
from torchvision.ops import sigmoid_focal_loss

from rawdet_hf.ops.assignment import BACKGROUND, IGNORED
from rawdet_hf.ops.gaussian_mixture import keep_likely_positives
from rawdet_hf.ops.losses import distribution_focal_loss, focal_loss, quality_focal_loss
from rawdet_hf.ops.set_prediction import set_loss
from rawdet_hf.ops.structures import Targets


def test_focal_loss_equals_torchvisions():
    logits, classes = torch.linspace(-30, 30, 12).view(4, 3), torch.tensor([0, 2, BACKGROUND, IGNORED])
    expected = sigmoid_focal_loss(logits, (classes[:, None] == torch.arange(3)).float()).sum(1)
    torch.testing.assert_close(focal_loss(logits, classes), expected * (classes != IGNORED))


def test_generalized_focal_losses_by_hand():
    losses = quality_focal_loss(torch.zeros(2, 1), torch.tensor([0, BACKGROUND]), torch.tensor([0.75, 0.75]))
    assert losses.tolist() == pytest.approx([math.log(2) / 16, math.log(2) / 4])
    spread = distribution_focal_loss(torch.tensor([0.25, 0.5, 0.25]).log(), torch.tensor(1.25))
    assert spread.item() == pytest.approx(0.75 * math.log(2) + 0.25 * math.log(4))


def test_the_mixture_keeps_the_low_cluster_up_to_its_likeliest_member():
    losses = torch.tensor([[0.30, 5.0, 0.10, 5.2, 0.21, 5.1, 0.1, 0.1, 0.1]])
    matches = torch.tensor([[0, 0, 0, 0, 0, 0, 1, BACKGROUND, IGNORED]])  # one anchor alone fits no mixture
    kept = keep_likely_positives(matches, losses, torch.zeros(9, dtype=torch.long), 1, 2)
    assert kept.tolist() == [[-1, -1, 0, -1, 0, -1, -1, BACKGROUND, IGNORED]]


def test_set_loss_matches_each_object_to_its_own_query():
    boxes = torch.tensor([[[60.0, 60, 90, 90], [0, 0, 5, 5], [10, 10, 50, 50]]])
    logits = torch.tensor([[[-20.0, 20], [-20, -20], [20, -20]]])
    targets = Targets(torch.tensor([[[10.0, 10, 50, 50], [0, 0, 0, 0], [60, 60, 90, 100]]]), torch.tensor([[0, -1, 1]]))
    terms = set_loss(logits, boxes, targets, torch.tensor([[100, 100]]))
    expected = {"class": 0, "l1": 5 * (0.05 + 0.1) / 2, "giou": 2 * 0.25 / 2}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, abs=1e-6)
