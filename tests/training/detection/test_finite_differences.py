import pytest
import torch
from support import training
from support.training import launch_two
from torch import nn

from rawdet_hf import Quantizer, QuantizerSettings
from rawdet_hf.frontends.batch import group_id
from rawdet_hf.models.base import RawDetectorOutput
from rawdet_hf.training.detection.finite_differences import Probed


class Staircase(nn.Module):
    """A loss in steps of log γ, so that its true gradient is 0 almost everywhere."""

    def __init__(self):
        super().__init__()
        self.quantizer = Quantizer(QuantizerSettings("gamma", gamma_mode="sensor", sensors=("a", "b", "c")))

    def forward(self, groups, steepness):
        log_gammas = self.quantizer.gamma_shares(groups) @ self.quantizer.log_gamma
        return RawDetectorOutput(loss_dict={"class": (steepness * (log_gammas * 100).round() / 100).mean() + 5})


def test_each_gamma_gets_the_slope_of_its_own_frames():
    model = Staircase()
    groups = torch.tensor([[group_id(name), -1] for name in "aaba"])
    output = Probed(model)(groups=groups, steepness=torch.tensor([1.0, 2, -8, 3]))
    output.loss.backward()
    assert model.quantizer.log_gamma.grad.tolist() == pytest.approx([6 / 4, -8 / 4, 0])
    assert output.loss.item() == pytest.approx(5) and model.quantizer.gammas() == dict.fromkeys("abc", 1)


@pytest.mark.slow
def test_two_processes_with_different_sensors_agree(scenes, stock_detr, tmp_path):
    options = f"--gamma-mode sensor --short-side 64 --steps 6 --data {scenes.data} --model {stock_detr}".split()
    launch_two(training.__file__, "show", "train", "frozen", *options, "--out", tmp_path / "run")
    first, second = (torch.load(tmp_path / f"rank-{rank}-of-2.pt")["quantizer.log_gamma"] for rank in range(2))
    assert torch.equal(first, second) and len(first.unique()) == 5
