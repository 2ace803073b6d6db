import json

import numpy as np
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from support import stock

from rawdet_hf import FrozenDetector, QuantizerSettings, RawDetError, RawDetImageProcessor, RawFrame
from rawdet_hf.models.frozen.class_names import matching_labels
from rawdet_hf.models.frozen.grounding import make_prompts

CLASSES = ["car", "tram", "person"]
GAMMA = QuantizerSettings("gamma", 4, gamma=0.5)


def frame(height=64, width=96, seed=0):
    planes = np.random.default_rng(seed).integers(0, 256, (4, height, width), dtype=np.uint16)
    planes[2] = planes[1]
    return RawFrame(planes, np.zeros(4), 255, (2 * height, 2 * width))


def inputs(*frames, boxes=True):
    objects = [[{"bbox": [20, 30, 60, 50], "category_id": 1}], []][: len(frames)] if boxes else None
    return RawDetImageProcessor(64, size_divisor=1)(list(frames), annotations=objects)


@pytest.fixture(scope="module")
def grounding_dino(tmp_path_factory):
    return stock.save_grounding_dino(tmp_path_factory.mktemp("dino"))


@pytest.mark.parametrize("kind", stock.KINDS)
def test_only_gamma_trains_and_is_saved_also_after_reloading(kind, tmp_path):
    model = FrozenDetector.wrap(stock.KINDS[kind](tmp_path / "base"), CLASSES, GAMMA)
    model.save_pretrained(tmp_path / "run")
    assert list(load_file(tmp_path / "run/model.safetensors")) == ["quantizer.log_gamma"]
    reloaded = hf.AutoModelForObjectDetection.from_pretrained(tmp_path / "run")
    batch = inputs(frame(), frame(80, 64))
    assert torch.equal(reloaded(**batch).boxes, model(**batch).boxes)

    with torch.autocast("cpu", torch.bfloat16):
        reloaded.train()(**batch).loss.backward()
    assert [name for name, weight in reloaded.named_parameters() if weight.requires_grad] == ["quantizer.log_gamma"]
    assert 0 < reloaded.quantizer.log_gamma.grad.abs().item() < float("inf")
    assert not any(part.training for part in reloaded.stock.modules())


def test_a_closed_set_detector_gives_its_own_boxes(stock_detr):
    model = FrozenDetector.wrap(stock_detr, None, QuantizerSettings("linear", None))
    original, processor = hf.DetrForObjectDetection.from_pretrained(stock_detr), hf.DetrImageProcessor(do_resize=False)
    picture = frame().planes[[0, 1, 3]].astype(np.uint8)
    expected = processor.post_process_object_detection(
        original(**processor(picture, return_tensors="pt")), 0, [(64, 96)]
    )
    expected = {key: value[expected[0]["labels"] > 0] for key, value in expected[0].items()}
    order = expected["scores"].argsort(descending=True)

    found = RawDetImageProcessor().post_process_object_detection(model(**inputs(frame(), boxes=False)), 0)[0]
    assert len(order) > 3
    assert [model.config.id2label[i] for i in found["labels"].tolist()] == [
        stock.LABELS[i] for i in expected["labels"][order]
    ]
    torch.testing.assert_close(found["scores"], expected["scores"][order], atol=1e-4, rtol=0)
    inside = expected["boxes"][order].clamp(min=0).minimum(torch.tensor([96, 64, 96, 64]))
    torch.testing.assert_close(found["boxes"], inside, atol=0.02, rtol=0)


def test_labels_match_by_name_alias_and_part():
    labels = dict(enumerate(["Person", "train", "bottle", "cup", "bicycle", "traffic light"]))
    names = ["person", "tram", "bottle/cup", "bicyle", "Traffic_Light", "crane"]
    assert matching_labels(names, labels) == [[0], [1], [2, 3], [4], [5], []]
    assert matching_labels(["tram", "train"], labels) == [[], [1]]


def test_classes_that_the_detector_lacks_are_named(stock_detr, caplog):
    with pytest.raises(RawDetError, match="knows none of the classes crane"):
        FrozenDetector.wrap(stock_detr, ["crane"])
    model = FrozenDetector.wrap(stock_detr, ["car", "crane"], GAMMA)
    assert "no label for crane" in caplog.text
    outputs = model(**inputs(frame()))
    assert 1 not in outputs.class_labels
    assert outputs.loss_dict["giou"] == 0  # the one object is a crane, which the detector is not blamed for


def test_a_model_that_is_no_detector_is_refused(tmp_path):
    hf.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(RawDetError, match="bert model"):
        FrozenDetector.wrap(tmp_path)


def test_a_prompted_class_scores_the_mean_of_its_tokens(grounding_dino):
    model = FrozenDetector.wrap(grounding_dino, ["ab_c", "d.e?"], QuantizerSettings("linear", None))
    original = hf.MMGroundingDinoForObjectDetection.from_pretrained(grounding_dino)
    pictures = hf.GroundingDinoImageProcessor(do_resize=False)(
        frame().planes[[0, 1, 3]].astype(np.uint8), return_tensors="pt"
    )
    tokens = original(**pictures, **stock.bert_tokenizer()("ab c. d e.", return_tensors="pt")).logits[0].sigmoid()
    expected = torch.stack([tokens[:, 1:4].mean(1), tokens[:, 5:7].mean(1)], 1).flatten().sort(descending=True)

    found = model(**inputs(frame(), boxes=False))
    torch.testing.assert_close(found.scores[0], expected.values, atol=1e-5, rtol=1e-3)
    assert torch.equal(found.class_labels[0], expected.indices % 2)


def test_many_classes_take_several_prompts_each_encoded_once(grounding_dino):
    names = [f"thing number {index}" for index in range(40)]
    model = FrozenDetector.wrap(grounding_dino, names, GAMMA, max_detections=10_000)
    calls = []
    model.stock.detector.model.text_backbone.encoder.register_forward_hook(lambda *_: calls.append(1))
    with torch.inference_mode():
        found = model(**inputs(frame(), boxes=False))
    model(**inputs(frame(), frame(seed=1))).loss.backward()
    assert len(calls) == len(model.stock.prompts) == 3
    assert found.class_labels[found.class_labels >= 0].bincount().tolist() == [12] * 40


@pytest.mark.parametrize("name", ["", "...", "x" * 90 + " " + "y" * 90 + " " + "z" * 90])
def test_a_name_that_cannot_be_prompted_is_refused(name):
    with pytest.raises(RawDetError, match="tokens"):
        make_prompts(["car", name], stock.bert_tokenizer(), 256)


def test_a_name_cannot_smuggle_in_a_delimiter():
    (prompt,) = make_prompts(["a [SEP] b"], stock.bert_tokenizer(), 256)
    assert prompt.input_ids[0].tolist().count(102) == 1


def test_recomputing_activations_keeps_the_gradient_and_stores_less(grounding_dino):
    results = []
    for recompute in (False, True):
        model, stored = FrozenDetector.wrap(grounding_dino, CLASSES, GAMMA, recompute_activations=recompute), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x, to=stored: to.append(x.numel()) or x, lambda x: x):
            loss = model.train()(**inputs(frame())).loss
        loss.backward()
        results.append((model.quantizer.log_gamma.grad, sum(stored)))
    torch.testing.assert_close(results[0][0], results[1][0])
    assert results[1][1] < 0.7 * results[0][1]


def test_a_moved_base_model_can_be_named_again(tmp_path):
    FrozenDetector.wrap(stock.save_detr(tmp_path / "base"), CLASSES, GAMMA).save_pretrained(tmp_path / "run")
    assert json.loads((tmp_path / "run/config.json").read_text())["base_model"] == str(tmp_path / "base")
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(RawDetError, match="base_model"):
        FrozenDetector.from_pretrained(tmp_path / "run")
    model = FrozenDetector.from_pretrained(tmp_path / "run", base_model=str(tmp_path / "moved"))
    assert model.quantizer.gammas() == {"all": pytest.approx(0.5)}
