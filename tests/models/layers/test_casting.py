"""Models in half precision, against the same weights in float32."""

import copy
import math

import numpy as np
import pytest
import torch
import transformers as hf
from support import stock
from support.detectors import SMALL, make_batch, small_detector

from rawdet_hf import FrozenDetector, QuantizerSettings, RawDetError, RawDetImageProcessor, RawFrame
from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneForImageClassification
from rawdet_hf.models.loading import load_detector
from rawdet_hf.training.detection.build import new_model
from rawdet_hf.training.recipes import load_recipe

BF16, FP16 = torch.bfloat16, torch.float16
BATCH = make_batch([(64, 96, 3), (64, 64, 1)])
CLASSES = ["car", "tram", "person"]
GAMMA = QuantizerSettings("gamma", 4, gamma=0.47)
FRAME = RawFrame(
    np.random.default_rng(0).integers(0, 16384, (4, 64, 96), dtype=np.uint16), np.full(4, 513), 16383, (128, 192)
)


@torch.no_grad()
def run(model, autocast=None, batch=BATCH):
    torch.manual_seed(0)
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        return model.eval()(**batch)


def weight_bytes(model):
    return sum(weight.nbytes for weight in model.parameters())


def assert_is_like_float32(found, exact):
    assert {found.loss.dtype, found.boxes.dtype, found.scores.dtype} == {torch.float32}
    assert found.loss.item() == pytest.approx(exact.loss.item(), rel=0.05)
    torch.testing.assert_close(found.scores[:, 0], exact.scores[:, 0], atol=0.03, rtol=0)


@pytest.mark.parametrize("name", SMALL)
def test_a_cast_detector_agrees_with_float32(name):
    model = small_detector(name, **{"score_threshold": 0} if "sparse" not in name and "detr" not in name else {})
    exact, size = run(model), weight_bytes(model)
    for dtype in (BF16, FP16):
        cast = copy.deepcopy(model).to(dtype)
        assert cast.dtype == dtype and weight_bytes(cast) < 0.6 * size
        assert_is_like_float32(run(cast), exact)
    cast = model.bfloat16().train()
    cast(**BATCH).loss.backward()
    assert all(weight.grad.isfinite().all() for weight in cast.parameters() if weight.requires_grad)


@pytest.mark.parametrize("name", ["deformable-detr", "sparse-rcnn"])
def test_learned_boxes_and_their_heads_are_as_precise_as_under_autocast(name):
    model = small_detector(name, backbone="convnext_atto")
    for weight in model.parameters():  # they start at values that bf16 holds exactly
        weight.data += 0.01 * torch.randn_like(weight)
    expected = run(model, BF16)
    assert torch.equal(run(model.bfloat16()).boxes, expected.boxes)


@pytest.mark.parametrize("kind", stock.KINDS)
def test_a_frozen_detector_in_half_precision_is_as_precise_as_under_autocast(kind, tmp_path):
    base = stock.KINDS[kind](tmp_path / "base")
    model = FrozenDetector.wrap(base, CLASSES, GAMMA)
    model.save_pretrained(tmp_path / "run")
    exact, size = run(model), weight_bytes(model)
    casts = {
        BF16: hf.AutoModelForObjectDetection.from_pretrained(tmp_path / "run", dtype=BF16),
        FP16: FrozenDetector.wrap(base, CLASSES, GAMMA, dtype="float16"),
    }
    for dtype, cast in casts.items():
        found = run(cast)
        assert cast.dtype == dtype and weight_bytes(cast) < size
        assert torch.equal(found.boxes, run(model, dtype).boxes)
    assert_is_like_float32(run(casts[FP16]), exact)  # in bf16, random weights choose other queries
    casts[BF16].train()(**BATCH).loss.backward()
    assert 0 < casts[BF16].quantizer.log_gamma.grad.abs().item() < math.inf


@pytest.mark.parametrize("backbone", ["r18", "convnext-t", "swin-t"])
def test_a_cast_backbone_agrees_with_float32(backbone):
    torch.manual_seed(0)
    model = RawBackboneForImageClassification(RawBackboneConfig(backbone=backbone, num_labels=5))
    batch = make_batch([(32, 32, 1)]) | {"labels": torch.tensor([3])}
    exact, found = run(model, batch=batch), run(model.bfloat16(), batch=batch)
    assert torch.cosine_similarity(found.pooler_output.float(), exact.pooler_output) > 0.999
    assert found.loss.dtype == torch.float32 and found.loss.item() == pytest.approx(exact.loss.item(), rel=0.02)


def test_a_backbone_opens_in_half_precision(tmp_path):
    RawBackboneForImageClassification(RawBackboneConfig(backbone="convnext_atto")).save_pretrained(tmp_path)
    batch = BATCH.copy()
    del batch["labels"]
    exact, found = (run(hf.AutoModel.from_pretrained(tmp_path, dtype=kind), batch=batch) for kind in ("auto", FP16))
    torch.testing.assert_close(found.last_hidden_state.float(), exact.last_hidden_state, atol=0.03, rtol=0)


@pytest.mark.parametrize("way", ["half", "parent", "from_pretrained", "from_config", "new curve"])
def test_no_cast_reaches_the_quantizer(way, tmp_path):
    model = small_detector("yolov8", quantizer={"curve": "auto", "bits": 10, "gamma": 0.47})
    frames = RawBatch(*(BATCH[name] for name in ("pixel_values", "black_level", "white_level", "image_sizes")))
    expected = model.quantizer(frames)
    model.save_pretrained(tmp_path)
    cast = {
        "half": lambda: model.half(),
        "parent": lambda: torch.nn.Sequential(model).to("cpu", FP16)[0],
        "from_pretrained": lambda: hf.AutoModel.from_pretrained(tmp_path, dtype=FP16),
        "from_config": lambda: hf.AutoModel.from_config(model.config, dtype=FP16),
        "new curve": lambda: hf.AutoModel.from_pretrained(tmp_path, dtype=FP16, gamma=0.47),
    }[way]()
    assert cast.dtype == FP16 and run(cast).loss.isfinite()
    assert torch.equal(cast.quantizer(frames), expected)


@pytest.mark.parametrize("kind", ["trained", "frozen, with no weight of its own"])
def test_a_model_reopens_in_the_dtype_that_it_was_saved_in(kind, stock_detr, tmp_path):
    if kind == "trained":
        model = small_detector("yolov8", score_threshold=0).bfloat16()
    else:
        model = FrozenDetector.wrap(stock_detr, CLASSES, QuantizerSettings("log")).bfloat16()
    model.save_pretrained(tmp_path)
    RawDetImageProcessor().save_pretrained(tmp_path)
    reopened = hf.AutoModelForObjectDetection.from_pretrained(tmp_path, dtype="auto")
    assert reopened.dtype == BF16 and torch.equal(run(reopened).boxes, run(model).boxes)
    assert load_detector(tmp_path)[0].dtype == torch.float32  # or --precision fp32 would not be


def test_training_starts_from_float32_weights_however_they_were_saved(tmp_path):
    small_detector("yolov8").bfloat16().save_pretrained(tmp_path)
    recipe = load_recipe("frozen", {"detector": "yolov8", "model": str(tmp_path)})
    model = new_model(recipe, ["class 1", "crane"], "calibrated", [])
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


def test_a_detector_that_was_loaded_in_half_precision_is_wrapped_in_it(stock_detr):
    detector = hf.AutoModelForObjectDetection.from_pretrained(stock_detr, dtype=BF16)
    model = FrozenDetector.wrap(detector, CLASSES, GAMMA)
    assert model.dtype == BF16
    assert_is_like_float32(run(model), run(FrozenDetector.wrap(stock_detr, CLASSES, GAMMA)))


@pytest.mark.parametrize("source", ["stock", "frozen"])
def test_the_pipeline_takes_a_dtype(source, stock_detr, tmp_path):
    FrozenDetector.wrap(stock_detr).save_pretrained(tmp_path)
    RawDetImageProcessor(size_divisor=1).save_pretrained(tmp_path)
    name, call = str(stock_detr if source == "stock" else tmp_path), {"threshold": 0, "short_side": 64}
    cast = hf.pipeline("raw-object-detection", name, dtype=FP16, device_map="auto")
    assert cast.model.dtype == FP16
    assert cast(FRAME, **call) == hf.pipeline("raw-object-detection", name, precision="fp16")(FRAME, **call) != []
    cast.save_pretrained(tmp_path / "again")
    assert hf.pipeline("raw-object-detection", str(tmp_path / "again"))(FRAME, **call) == cast(FRAME, **call)


def test_the_processors_output_survives_a_cast():
    frame = RawFrame(FRAME.planes.astype(np.float32), FRAME.black_level, FRAME.white_level, FRAME.size)
    inputs = RawDetImageProcessor(64)(frame, annotations=[[{"bbox": [20.1, 30.1, 60, 50], "category_id": 1}]])
    expected = dict(inputs)
    torch.testing.assert_close(
        dict(inputs.to(BF16).to("cpu", FP16).to(device="cpu", dtype=BF16)), expected, atol=0, rtol=0
    )
    assert all(tensor.is_meta for tensor in inputs.to("meta", BF16).values())


def test_levels_that_were_rounded_are_refused():
    with pytest.raises(RawDetError, match="not its inputs"):
        small_detector("yolov8")(**hf.BatchFeature(BATCH).to(BF16))
