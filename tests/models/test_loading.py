"""Where a model is loaded from and to, and the stock checkpoints that are refused."""

import json
import re
import shutil

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from support import stock
from support.detectors import make_batch, small_detector
from support.loopback_hub import READ_TOKEN

from rawdet_hf import FrozenDetector, QuantizerSettings, RawDetError, RawDetImageProcessor
from rawdet_hf.cli.main import main

TASK = "raw-object-detection"
LOG = QuantizerSettings("log")  # the wrapper then has no weight of its own
BATCH = make_batch([(64, 96, 1)])


@pytest.fixture(scope="module")
def grounding_dino(tmp_path_factory):
    return stock.save_grounding_dino(tmp_path_factory.mktemp("dino"))


def edit_weights(folder, edit):
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(edit(weights), folder / "model.safetensors", {"format": "pt"})


def share_box_heads(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"decoder_bbox_embed_share": True}))


def save_frozen(base, folder, **options):
    FrozenDetector.wrap(base, quantizer=LOG, **options).save_pretrained(folder)
    RawDetImageProcessor().save_pretrained(folder)
    return folder


LEVELS = "model.level_embed"
FAULTS = {
    "missing": (lambda base: edit_weights(base, lambda all: {k: all[k] for k in all if k != LEVELS}), LEVELS),
    "misshapen": (lambda base: edit_weights(base, lambda all: all | {LEVELS: torch.zeros(3)}), LEVELS),
    "tied": (share_box_heads, "different weights for .*bbox_embed"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_stock_detector_that_did_not_load_as_saved_is_refused_on_every_path(fault, grounding_dino, tmp_path, capsys):
    base = shutil.copytree(grounding_dino, tmp_path / "base")
    run = save_frozen(base, tmp_path / "run")
    damage, words = FAULTS[fault]
    damage(base)
    loaded = hf.AutoModelForZeroShotObjectDetection.from_pretrained(base, ignore_mismatched_sizes=True)
    for load in (
        lambda: FrozenDetector.wrap(base),
        lambda: FrozenDetector.wrap(loaded),
        lambda: hf.AutoModelForObjectDetection.from_pretrained(run),
        lambda: hf.pipeline(TASK, str(base)),
        lambda: hf.pipeline(TASK, str(run)),
    ):
        with pytest.raises(RawDetError, match=words):
            load()
    with pytest.raises(SystemExit) as stop:
        main(["export", str(run), "--out", str(tmp_path / "curve.csv")])
    assert re.search(words, f"{stop.value}{capsys.readouterr().err}")


def test_each_decoder_layer_keeps_its_own_box_head(grounding_dino, tmp_path):
    heads = FrozenDetector.wrap(grounding_dino).stock.detector.model.decoder.bbox_embed
    assert not torch.equal(heads[0].layers[0].weight, heads[1].layers[0].weight)

    # A config that says otherwise does no harm to a file that spells out every name.
    base = shutil.copytree(grounding_dino, tmp_path / "base")
    every_name = hf.AutoModelForZeroShotObjectDetection.from_pretrained(grounding_dino).state_dict()
    edit_weights(base, lambda _: {name: tensor.clone() for name, tensor in every_name.items()})
    share_box_heads(base)
    assert torch.equal(FrozenDetector.wrap(base)(**BATCH).boxes, FrozenDetector.wrap(grounding_dino)(**BATCH).boxes)


def test_the_pipeline_refuses_a_trained_model_that_lacks_a_weight(tmp_path):
    small_detector("yolov8").save_pretrained(tmp_path)
    RawDetImageProcessor().save_pretrained(tmp_path)
    edit_weights(tmp_path, lambda all: {name: all[name] for name in all if "log_gamma" not in name})
    with pytest.raises(RawDetError, match="log_gamma"):
        hf.pipeline(TASK, str(tmp_path))


def from_pipeline(name, cache_dir, **options):
    return hf.pipeline(TASK, name, model_kwargs={"cache_dir": cache_dir}, curve="log", bits=4, **options).model


OPENERS = {
    "from_pretrained": ("you/frozen", hf.AutoModelForObjectDetection.from_pretrained),
    "wrap": ("you/base", lambda name, **options: FrozenDetector.wrap(name, quantizer=LOG, **options)),
    "pipeline, frozen": ("you/frozen", from_pipeline),
    "pipeline, stock": ("you/base", from_pipeline),
}


@pytest.mark.parametrize("way", OPENERS)
def test_the_hubs_options_reach_the_base_model(way, grounding_dino, hub, tmp_path, monkeypatch):
    hub.add("model", "you/base", grounding_dino, private=True)
    hub.add("model", "you/frozen", save_frozen("you/base", tmp_path / "run"), private=True)
    expected = FrozenDetector.wrap(grounding_dino, quantizer=LOG)(**BATCH).boxes
    shutil.rmtree(tmp_path / "hf-home")
    monkeypatch.delenv("HF_TOKEN")
    name, load = OPENERS[way]
    options = {"revision": hub.repos["model", name].at("main")[0], "cache_dir": tmp_path / "cache"}
    for repo in hub.repos.values():
        repo.commits.append({})  # so that only the revision holds a model

    assert torch.equal(load(name, token=READ_TOKEN, **options)(**BATCH).boxes, expected)
    assert not list((tmp_path / "hf-home").rglob("models--*"))
    hub.received.clear()
    assert torch.equal(load(name, local_files_only=True, **options)(**BATCH).boxes, expected)
    assert not hub.received


def test_the_hubs_options_reach_a_backbones_weights(hub, tmp_path, monkeypatch):
    trained, new = (small_detector("retinanet", backbone="convnext_atto") for _ in range(2))
    stem = next(trained.backbone.parameters()).data.add_(1)
    trained.save_pretrained(tmp_path / "run")
    hub.add("model", "you/run", tmp_path / "run", private=True)
    monkeypatch.delenv("HF_TOKEN")
    new.backbone.load_pretrained("you/run", token=READ_TOKEN, cache_dir=tmp_path / "cache")
    assert torch.equal(next(new.backbone.parameters()), stem) and (tmp_path / "cache/models--you--run").is_dir()


@pytest.mark.parametrize("device_map", ["meta", {"": "meta"}])
def test_a_device_map_moves_every_tensor(device_map, grounding_dino, tmp_path):
    small_detector("deformable-detr", backbone="convnext_atto").save_pretrained(tmp_path / "trained")
    for model in (
        FrozenDetector.wrap(grounding_dino, device_map=device_map),
        hf.AutoModel.from_pretrained(save_frozen(grounding_dino, tmp_path / "frozen"), device_map=device_map),
        hf.AutoModel.from_pretrained(tmp_path / "trained", device_map=device_map),
    ):
        assert all(tensor.is_meta for tensor in (*model.parameters(), *model.buffers()))


@pytest.mark.parametrize("device_map", ["disk", {"quantizer": "cpu", "stock": "meta"}])
def test_a_device_map_that_is_not_one_device_is_refused(device_map, stock_detr, tmp_path):
    with pytest.raises(RawDetError, match="one device"):
        hf.AutoModel.from_pretrained(save_frozen(stock_detr, tmp_path), device_map=device_map)


def test_the_pipeline_passes_other_keywords_on(stock_detr, tmp_path):
    def load(name, **keywords):
        return hf.pipeline("raw-object-detection", str(name), model_kwargs=keywords).model

    assert load(stock_detr, torch_dtype=torch.bfloat16).dtype == torch.bfloat16
    assert load(stock_detr, attn_implementation="eager").stock.detector.config._attn_implementation == "eager"
    model = small_detector("retinanet", backbone="test_resnet")
    for part in (model, RawDetImageProcessor()):
        part.save_pretrained(tmp_path / "best")
    assert torch.equal(load(tmp_path, subfolder="best").head.classes.weight.cpu(), model.head.classes.weight)
