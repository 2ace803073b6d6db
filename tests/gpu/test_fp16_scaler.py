"""fp16 as a T4 or V100 runs it, with a scaler that skips the steps whose gradients overflow."""

import pytest
import torch
from support.families import run_family, train_in_fp16_on_a_cpu
from support.training import history, weights

from rawdet_hf import Quantizer, RawDetError

FIRST_SCALE, SECOND_SCALE = 2.0**60, 2.0**2


@pytest.fixture
def unfilled_memory_is_nan():
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "family", ["rawdet7/faster-rcnn-r50", "aodraw/yolov8-n", "aodraw/yolo-ms-xs", "rawdet7/frozen:grounding-dino"]
)
def test_training_goes_on_after_a_skipped_first_step(family, scenes, tmp_path, monkeypatch, unfilled_memory_is_nan):
    scalers = train_in_fp16_on_a_cpu(monkeypatch, init_scale=FIRST_SCALE, backoff_factor=SECOND_SCALE / FIRST_SCALE)
    options = {"device": "cpu", "precision": "fp32", "score": False, "accumulation": 2}
    run_family(family, scenes, tmp_path, tmp_path / "skipped", steps=1, **options)
    run_family(family, scenes, tmp_path, tmp_path / "trained", steps=3, **options)
    assert [scaler.get_scale() for scaler in scalers] == [SECOND_SCALE] * 2
    start, end = weights(tmp_path / "skipped"), weights(tmp_path / "trained")
    assert len(history(tmp_path / "trained")) == 3 and all(value.isfinite().all() for value in end.values())
    assert any(not torch.equal(start[name], end[name]) for name in end if name.endswith(("weight", "log_gamma")))


def test_a_run_whose_every_step_is_skipped_does_not_end_as_if_it_had_learned(scenes, tmp_path, monkeypatch):
    def overflowing(quantizer, batch):
        pictures = forward(quantizer, batch)
        pictures.register_hook(lambda gradient: gradient * torch.inf)
        return pictures

    forward = Quantizer.forward
    monkeypatch.setattr(Quantizer, "forward", overflowing)
    train_in_fp16_on_a_cpu(monkeypatch, backoff_factor=2.0**-16)
    with pytest.raises(RawDetError, match="keep overflowing fp16 at step 2; repeat with `precision='fp32'`"):
        run_family("rawdet7/retinanet-r50", scenes, tmp_path, tmp_path, steps=4, device="cpu", precision="fp32")
