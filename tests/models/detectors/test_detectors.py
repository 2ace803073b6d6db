"""What every trainable detector must do."""

import pytest
import torch
from support.detector_ranks import FRAMES, step_every_detector
from support.detectors import SMALL, make_batch, small_detector
from transformers import AutoModelForObjectDetection

from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.ops.structures import Targets
from rawdet_hf.utils.errors import RawDetError

MIXED = [(67, 90, 3), (50, 41, 0), (33, 90, 1)]
# transformers' encoder asks at every layer of a training step whether its values are finite.
WHOLLY_OURS = [name for name in SMALL if name != "deformable-detr"]


@pytest.fixture(scope="module", params=SMALL)
def model(request):
    return small_detector(request.param)


def step(model, batch, dtype=torch.float32):
    model.train().zero_grad()
    with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
        outputs = model(**batch)
    outputs.loss.backward()
    trained = {name: weight.grad for name, weight in model.named_parameters() if weight.requires_grad}
    assert not [name for name, gradient in trained.items() if gradient is None or not gradient.isfinite().all()]
    assert all(term.dtype == torch.float32 and term >= 0 for term in outputs.loss_dict.values())
    return outputs


def test_the_suite_covers_every_detector():
    assert DETECTORS.keys() <= SMALL.keys()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_step_on_mixed_sizes_reaches_every_weight_and_gamma(model, dtype):
    assert step(model, make_batch(MIXED), dtype).boxes is None
    assert model.quantizer.log_gamma.grad != 0


def test_a_batch_with_no_boxes_has_no_box_loss(model):
    terms = step(model, make_batch([(40, 40, 0)] * 2)).loss_dict
    background = "objectness" if "objectness" in terms else "class"
    assert all((term > 0) == name.endswith(background) for name, term in terms.items())


def test_a_frame_with_327_boxes(model):
    assert all(term > 0 for term in step(model, make_batch([(96, 96, 327)])).loss_dict.values())


def test_padding_of_the_labels_changes_nothing(model, monkeypatch):
    monkeypatch.setattr("rawdet_hf.ops.sampling.random_keys", lambda m: torch.arange(m.shape[1], 0, -1.0).expand_as(m))
    batch = make_batch(MIXED)
    junk = torch.tensor([5.0, 5, 30, 30, -1]).expand(3, 4, 5)
    with torch.no_grad():
        plain = model.eval()(**batch).loss_dict
        padded = model(**batch | {"labels": torch.cat([batch["labels"], junk], 1)}).loss_dict
    torch.testing.assert_close(padded, plain)


def test_detections_are_ranked_and_padded(model, monkeypatch):
    monkeypatch.setattr(model.config, "score_threshold", 0.0, raising=False)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        outputs = model.eval()(**make_batch(MIXED))
    real = outputs.class_labels >= 0
    assert outputs.loss > 0 and real[:, 0].all() and outputs.class_labels.max() < 3
    assert outputs.boxes.dtype == outputs.scores.dtype == torch.float32
    assert (outputs.scores.diff() <= 0).all() and (outputs.scores[~real] == 0).all()
    if "sparse" not in model.config.model_type:  # whose boxes are not clipped
        limits = outputs.image_sizes.flip(1).repeat(1, 2)[:, None]
        assert ((outputs.boxes >= 0) & (outputs.boxes <= limits + 1e-3)).all()


def test_a_diverged_model_gives_a_loss_that_is_not_finite(model):
    batch = make_batch(MIXED) | {"white_level": torch.full((3,), torch.nan)}
    with torch.no_grad():
        assert not model.eval()(**batch).loss.isfinite()


def test_reloading_gives_the_same_model(model, tmp_path):
    model.save_pretrained(tmp_path)
    loaded = AutoModelForObjectDetection.from_pretrained(tmp_path)
    assert type(loaded) is type(model)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    frozen = [
        [name for name, weight in each.named_parameters() if not weight.requires_grad] for each in (model, loaded)
    ]
    assert frozen[0] == frozen[1]
    assert ("backbone.body.layer1.0.conv1.weight" in frozen[1]) == (model.config.backbone == "r18")

    other = AutoModelForObjectDetection.from_pretrained(tmp_path, num_labels=5, ignore_mismatched_sizes=True)
    before = model.state_dict()
    fresh = {name: value for name, value in other.state_dict().items() if value.shape != before[name].shape}
    assert any("classes" in name for name in fresh)
    for name, value in other.state_dict().items():
        if name not in fresh:
            assert torch.equal(value, before[name])
        elif value.ndim == 1:
            assert (value == before[name][0]).all()  # such as the bias that makes classes rare at first
        else:
            assert 0.5 < value.std() / before[name].std() < 2


@pytest.mark.parametrize("name", WHOLLY_OURS)
def test_losses_read_no_value_on_the_host(name):
    """Tensors on the meta device have no values, so a read fails. Suppression and matching are opaque operators."""
    with torch.device("meta"):
        model = small_detector(name).eval()
        targets = Targets(torch.empty(2, 5, 4), torch.empty(2, 5, dtype=torch.long))
        images, sizes = torch.empty(2, 3, 64, 96), torch.empty(2, 2, dtype=torch.long)
    if model.isp is not None:
        pictures = model.isp(images, images)
        images = torch.cat(pictures, 1)  # RAW-Adapter's five go to its ResNet
    losses, _ = model.detect(images, sizes, targets, predict=False)
    assert all(term.is_meta and term.ndim == 0 for term in losses.values())


@pytest.mark.slow
@pytest.mark.parametrize("name", WHOLLY_OURS)
def test_a_training_step_compiles_to_one_graph(name):
    torch.compiler.reset()
    model = small_detector(name)
    step(torch.compile(model, fullgraph=True, backend="aot_eager"), make_batch(MIXED), torch.bfloat16)


def test_two_processes_agree_though_one_has_no_boxes(tmp_path):
    torch.multiprocessing.spawn(step_every_detector, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for name in SMALL:
        assert first[name][0] != second[name][0] and torch.equal(first[name][1], second[name][1])
    for name in ("sparse-rcnn", "deformable-detr"):  # with one divisor, two ranks equal one that has both frames
        together = small_detector(name, dropout=0.0).train()(**make_batch(FRAMES)).loss.item()
        assert (first[name][0] + second[name][0]) / 2 == pytest.approx(together, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("cascade-rcnn", {"box_head": "4conv"}, "4conv1fc"),
        ("gfl", {"anchor_ratios": [1, 2]}, "one anchor"),
        ("retinanet", {"frozen_stages": 9}, "9 stages"),
        ("retinanet", {"backbone": "swin_t"}, "swin-t"),
        ("retinanet", {"backbone": "hf-hub:some/model"}, "unknown backbone"),
        ("retinanet", {"neck_channels": 0}, "neck_channels"),
        ("faster-rcnn", {"roi_samples": -1}, "roi_samples"),
        ("sparse-rcnn", {"neck_channels": 30}, "attention heads"),
    ],
)
def test_a_bad_config_is_named(name, fields, message):
    with pytest.raises(RawDetError, match=message):
        small_detector(name, **fields)
