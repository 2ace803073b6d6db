import pytest
import torch
from safetensors.torch import load_file

from rawdet_hf.cli.main import main
from rawdet_hf.frontends.isp.raod import Raod
from rawdet_hf.frontends.isp.raw_adapter import RawAdapter


def test_raod_has_its_published_size_and_curves_that_rise_from_black_to_white():
    isp = Raod()
    assert sum(weight.numel() for weight in isp.parameters()) == 72_672
    with torch.no_grad():
        isp.curves.weight.zero_()
        isp.curves.bias.normal_()
        ramp = torch.linspace(0, 1, 50).expand(1, 3, 4, 50)
        toned = isp._tone(ramp)
    assert (toned.diff() > 0).all() and (toned - ramp).abs().max() > 0.02
    torch.testing.assert_close(toned[..., [0, -1]], ramp[..., [0, -1]])


def test_raw_adapter_starts_by_making_a_flat_cast_grey():
    cast = torch.tensor([0.1, 0.4, 0.25])[None, :, None, None]
    *_, finished = RawAdapter()(cast.expand(2, 3, 9, 7), cast.expand(2, 3, 32, 32))
    torch.testing.assert_close(finished, torch.full((2, 3, 9, 7), 0.25))


@pytest.mark.parametrize("kind", [Raod, RawAdapter])
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_black_and_white_frames_give_finite_gradients(kind, value):
    isp, pictures = kind(), torch.full((2, 3, 32, 32), value, requires_grad=True)
    isp(pictures, pictures)[-1].sum().backward()
    assert all(each.grad.isfinite().all() for each in (pictures, *isp.parameters()))


def test_an_isp_trains_in_front_of_a_frozen_detector_and_is_saved(scenes, stock_detr, tmp_path):
    flags = f"--model {stock_detr} --data {scenes.data} --out {tmp_path} --steps 2 --batch-size 2 --short-side 64"
    main(["train", "frozen", *flags.split(), "--isp", "raw-adapter", "--curve", "linear", "--limit", "2"])
    weights = load_file(tmp_path / "model.safetensors")
    assert all(name.startswith("isp.") for name in weights)
    assert 0 < weights["isp.colour.readout"].abs().max() < 0.01
    main(["evaluate", str(tmp_path), "--data", str(scenes.data), "--limit", "1"])
