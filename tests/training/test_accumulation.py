import pytest
import torch
from accelerate import Accelerator
from support.detectors import SMALL, make_batch, small_detector
from support.training import arguments, history, weights
from torch import nn

import rawdet_hf
from rawdet_hf.cli.main import main
from rawdet_hf.training.accumulation import Accumulation
from rawdet_hf.training.task import Batch

UNEVEN = [(96, 96, 9), (96, 64, 0), (64, 96, 1), (96, 96, 3)]


def gradient(model, passes):
    model.zero_grad()
    batch = Batch(make_batch(UNEVEN), list("abcd"))
    terms, _ = Accumulation(model, [batch], passes, model.has_several_divisors, Accelerator(cpu=True)).step()
    return terms["loss"], torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad])


@pytest.mark.parametrize("name", [name for name in SMALL if ":" not in name])
def test_one_frame_a_pass_gives_the_gradient_of_the_whole_batch(name, monkeypatch):
    monkeypatch.setattr("rawdet_hf.ops.sampling.random_keys", lambda m: torch.arange(m.shape[1], 0, -1.0).expand_as(m))
    model = small_detector(name, dropout=0.0).train()
    for norm in (part for part in model.modules() if isinstance(part, nn.BatchNorm2d)):
        norm.eval()
    (loss, whole), (split_loss, split) = gradient(model, 1), gradient(model, 4)
    tolerance = 0.02 if name == "paa" else 1e-3  # there, a pass without objects counts one positive for each frame
    assert (split - whole).norm() < tolerance * whole.norm()
    assert split_loss.item() == pytest.approx(loss.item(), rel=tolerance)


@pytest.mark.parametrize("detector", ["retinanet", "gfl"])
def test_a_run_does_not_depend_on_its_passes(detector, scenes, tmp_path):
    more = ["--detector", detector, "--optimizer", "sgd", "--min-scale", 0.5, "--mosaic", 0.5, "--no-score"]
    more += ["--config", "neck_channels=16", "freeze_batch_norm=true"]
    for passes in (1, 4):
        main(arguments(scenes.data, tmp_path / str(passes), *more, "--accumulation", passes))
    torch.testing.assert_close(weights(tmp_path / "4"), weights(tmp_path / "1"), atol=1e-6, rtol=1e-4)
    losses = [[float(row["loss"]) for row in history(tmp_path / passes)] for passes in "14"]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [("frozen", {"gamma_mode": "time"}), ("frozen", {"curve": "auto"}), ("rawdet7/frozen", {"learning_rate": 0.1})],
)
def test_a_fitted_quantizer_does_not_depend_on_its_passes(recipe, settings, scenes, stock_detr, tmp_path):
    options = {"data": scenes.data, "model": stock_detr, "short_side": 64, "steps": 2, "batch_size": 4, "score": False}
    for passes in (1, 4):
        rawdet_hf.train(
            recipe, **options, **settings, precision="fp32", accumulation=passes, out=tmp_path / str(passes)
        )
    torch.testing.assert_close(weights(tmp_path / "4"), weights(tmp_path / "1"), atol=1e-3, rtol=0)
