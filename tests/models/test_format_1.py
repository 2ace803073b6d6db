"""Models and a stopped run as the release of format 1 wrote them, with its outputs. They are never written again."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from support.training import history, weights
from transformers import AutoImageProcessor, AutoModel

import rawdet_hf

STORED = Path(__file__).with_name("format_1")
OUTPUTS = {name: torch.tensor(rows) for name, rows in json.loads((STORED / "outputs.json").read_bytes()).items()}


@pytest.fixture(autouse=True)
def beside_them(monkeypatch):
    monkeypatch.chdir(STORED)  # the frozen model names its detector's folder


@torch.no_grad()
def outputs(folder):
    frames = [rawdet_hf.open_dataset("data", "test")[index].frame for index in (0, 4)]
    model, report = AutoModel.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model(**AutoImageProcessor.from_pretrained(folder)(images=frames))


def assert_same_boxes(found, expected):
    """Each frame's three best, as xyxy, score and class. Near ties may change places on another processor."""
    rows = torch.cat([found.boxes, found.scores[..., None], found.class_labels[..., None]], -1)[:, :10]
    assert (expected[..., 4] > 0).all()
    assert torch.isclose(rows[:, None], expected[:, :, None], rtol=1e-3, atol=1e-6).all(-1).any(-1).all()


@pytest.mark.parametrize("name", ["log-gamma", "auto", "frozen"])
def test_a_detector_gives_the_same_boxes(name):
    assert_same_boxes(outputs(name), OUTPUTS[name])


def test_a_backbone_gives_the_same_features():
    torch.testing.assert_close(outputs("backbone").pooler_output[:, :16], OUTPUTS["backbone"], rtol=1e-3, atol=1e-5)


def test_a_stopped_run_ends_as_it_would_have(tmp_path):
    run = shutil.copytree("interrupted", tmp_path / "run")
    rawdet_hf.train(run / "settings.yaml", data="data", out=run, device="cpu", precision="fp32", score=False)
    found = [*(float(row["loss"]) for row in history(run)), weights(run)["quantizer.log_gamma"].item()]
    assert found == pytest.approx(OUTPUTS["interrupted"].tolist(), rel=2e-3)  # the six losses, and γ at the end
