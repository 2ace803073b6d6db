"""Real steps on a CPU, which stop wherever CUDA would lack a kernel for the counts' type."""

import numpy as np
import pytest
import torch
from support.detectors import small_detector
from support.families import FAMILIES, PRETRAINING, run_family
from support.unsigned import UnsignedGuard

import rawdet_hf
from rawdet_hf.cli.main import main
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.inference.tiling import TiledPredictor

QUANTIZERS = [
    *(
        {"curve": curve, "bits": bits}
        for curve in ("linear", "log", "gamma", "log-gamma", "auto")
        for bits in (4, None)
    ),
    {"curve": "log", "log_range": "frame"},
]


def test_the_guard_lets_casts_and_views_pass_and_nothing_else():
    counts = torch.zeros(2, 4, dtype=torch.uint16)
    with UnsignedGuard():
        counts[:1].expand(3, -1).clone().float()
        with pytest.raises(NotImplementedError, match="index"):
            counts[torch.tensor([True, False])]


@pytest.mark.parametrize("family", FAMILIES)
def test_training_and_scoring(family, scenes, tmp_path):
    # Blended counts are floats, which would leave nothing to guard.
    sampled = {} if family in PRETRAINING else {"resample": "nearest", "demosaic": False, "accumulation": 2}
    with UnsignedGuard() as guard:
        run_family(family, scenes, tmp_path, tmp_path / "run", precision="fp32", steps=1, device="cpu", **sampled)
    assert bool(guard.met) == (family not in PRETRAINING)


def test_a_sweep_that_fits(scenes, stock_detr, tmp_path):
    flags = "--short-side 64 --steps 1 --bits 4 --limit 5 --device cpu --precision fp32"
    with UnsignedGuard() as guard:
        main(["sweep", str(stock_detr), "--data", str(scenes.data), "--out", str(tmp_path), *flags.split()])
    assert guard.met == {torch.uint16, torch.uint32} and any((tmp_path / "fits").iterdir())


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
@pytest.mark.parametrize("quantizer", QUANTIZERS, ids=lambda settings: "-".join(map(str, settings.values())))
def test_tiles(quantizer, dtype):
    model = small_detector("retinanet:raod", backbone="test_resnet", quantizer=quantizer).eval()
    planes = np.random.default_rng(0).integers(1024, size=(4, 48, 64), dtype=dtype)
    predictor = TiledPredictor(Predictor(model, rawdet_hf.RawDetImageProcessor(32), "fp32", batch_size=3), 64, 16)
    with UnsignedGuard() as guard:
        predictor([rawdet_hf.RawFrame(planes, np.zeros(4), 1023, (96, 128))])
    assert guard.met == {getattr(torch, dtype)}
