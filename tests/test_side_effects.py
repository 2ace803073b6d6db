"""A call changes nothing but its result: not its arguments, and not the process."""

import copy
import platform
import queue
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
from support import pictures
from support.stock import save_grounding_dino
from torch.nn.utils import prune
from transformers import AutoModel, AutoModelForObjectDetection, AutoModelForZeroShotObjectDetection, pipeline

import rawdet_hf

TASK = "raw-object-detection"
BRIEFLY = {"steps": 2, "batch_size": 2, "short_side": 64}
KEEPS_MEMORY = """
import sys, psutil, torch, rawdet_hf, transformers
from torch.optim import optimizer
from rawdet_hf.cli.main import main

def keeps_memory():
    before = psutil.Process().memory_info().rss
    bytearray(b"x") * 2**28
    return psutil.Process().memory_info().rss - before > 2**27

model, frame = sys.argv[1:]
transformers.pipeline("raw-object-detection", model, device="cpu")(frame)
rawdet_hf.detect(frame, model=model)
assert not optimizer._global_optimizer_post_hooks and not keeps_memory()
main(["detect", frame, "--model", model])
assert keeps_memory()
"""


@pytest.fixture
def frame(scenes):
    return str(min(scenes.download.rglob("*.NEF")))


def pipeline_of(model, **options):
    return pipeline(TASK, model, image_processor=model.name_or_path, **options)


def all_about(model):
    """Its parts, modes, config and tensors, and which objects they are."""
    parts = [(name, id(part), part.training, "forward" in vars(part)) for name, part in model.named_modules()]
    weights = [
        (id(w), w.dtype, w.stride(), w.requires_grad, w.tolist()) for w in (*model.parameters(), *model.buffers())
    ]
    return parts, weights, copy.deepcopy(model.config.to_dict())


def test_a_pipeline_leaves_its_model_and_earlier_pipelines_alone(tiny_run, frame):
    model = AutoModel.from_pretrained(tiny_run).train()
    before, plain, fine = all_about(model), pipeline_of(model), pipeline_of(model, bits=8)
    found = plain(frame, threshold=0), fine(frame, threshold=0)
    assert pipeline_of(model, bits=2)(frame, threshold=0) not in found
    assert (plain(frame, threshold=0), fine(frame, threshold=0)) == found and all_about(model) == before
    assert found[0] == pipeline(TASK, str(tiny_run))(frame, threshold=0)


def test_a_pipeline_follows_the_training_of_its_model(tiny_run, frame):
    model = AutoModel.from_pretrained(tiny_run)
    find = pipeline_of(model, device="cpu")
    before = find(frame, threshold=0)
    model.backbone.body.bn1.bias.data += 1
    assert find.model is model and find(frame, threshold=0) != before


def test_a_detector_that_was_wrapped_is_still_whole(stock_detr, tmp_path):
    model = AutoModelForObjectDetection.from_pretrained(stock_detr).train()
    before = all_about(model)
    rawdet_hf.FrozenDetector.wrap(model, dtype="bfloat16", recompute_activations=True)
    assert all_about(model) == before
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(*(load_file(f / "model.safetensors") for f in (tmp_path, stock_detr)), rtol=0, atol=0)


def test_one_grounding_dino_serves_two_prompts(frame, tmp_path):
    model = AutoModelForZeroShotObjectDetection.from_pretrained(save_grounding_dino(tmp_path))
    inputs = rawdet_hf.RawDetImageProcessor(128, size_divisor=1)(images=[frame])
    cars, buses = (rawdet_hf.FrozenDetector.wrap(model, [name]) for name in ("car", "bus"))
    with torch.no_grad():
        scores = [each(**inputs).scores for each in (cars, buses, rawdet_hf.FrozenDetector.wrap(tmp_path, ["bus"]))]
    assert torch.equal(scores[1], scores[2]) and not torch.equal(scores[0], scores[1])


@pytest.mark.parametrize("kind", ["tiny_run", "stock_detr"])
def test_no_call_changes_the_model_that_it_is_given(request, kind, scenes, frame, tmp_path):
    model = AutoModelForObjectDetection.from_pretrained(request.getfixturevalue(kind)).train()
    before, small = all_about(model), {"data": scenes.data, "limit": 2, "short_side": 64}
    rawdet_hf.detect(frame, model=model, curve="auto", bits=2, short_side=64)
    rawdet_hf.evaluate(model, curve="srgb", **small)
    rawdet_hf.sweep(model, bits=2, curve=["log", "gamma"], steps=1, out=tmp_path / "sweep", **small)
    rawdet_hf.export(model, out=tmp_path / "curve.csv", bits=2, black_level=0, white_level=255)
    recipe = {"tiny_run": {"recipe": "demo", "config": {"neck_channels": 16}}, "stock_detr": {"recipe": "frozen"}}[kind]
    rawdet_hf.train(model=model, out=tmp_path / "run", **recipe, **small | BRIEFLY)
    assert all_about(model) == before and all(weight.grad is None for weight in model.parameters())


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told to keep memory")
def test_only_the_command_keeps_freed_memory_and_nothing_hooks_optimizers(tiny_run, frame):
    subprocess.run([sys.executable, "-c", KEEPS_MEMORY, tiny_run, frame], check=True)


def test_runs_at_other_precisions_follow_each_other_beside_the_callers_accelerator(scenes, tmp_path):
    small = {"data": scenes.data, "limit": 2, "backbone": "test_resnet", "device": "cpu", **BRIEFLY}
    AcceleratorState._reset_state(reset_partial_state=True)  # as other tests' Trainers left it
    try:
        own = Accelerator(cpu=True, mixed_precision="bf16")
        for number, precision in enumerate(("fp32", "bf16", "fp32")):
            metrics = rawdet_hf.train("demo", out=tmp_path / str(number), precision=precision, **small)
            assert metrics["settings"]["precision"] == precision
        assert own.mixed_precision == "bf16"
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)  # this test's own


def test_the_callers_random_numbers_go_on_where_they_were(scenes, stock_detr, frame, tmp_path):
    photos, teacher = pictures.write_classes(tmp_path / "photos"), pictures.save_teacher(tmp_path / "teacher")
    augmented = {"mixup": 0.8, "erase": 1, "rand_augment": 9, "eval_crops": 12, "backbone": "r18", **BRIEFLY}

    def states():
        return (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
            torch.get_rng_state().tolist(),
        )

    before = states()
    rawdet_hf.train("demo", data=scenes.data, limit=2, backbone="test_resnet", out=tmp_path / "run", **BRIEFLY)
    rawdet_hf.pretrain("r18", data=photos, teacher=teacher, out=tmp_path / "backbone", **augmented)
    rawdet_hf.evaluate(tmp_path / "backbone", data=photos, limit=12, json=tmp_path / "scores.json")
    rawdet_hf.detect(frame, model=tmp_path / "run")
    rawdet_hf.detect(frame, model=stock_detr, short_side=64)
    assert states() == before


def test_a_wrapper_or_a_changed_pipeline_has_weights_of_its_own(stock_detr, tiny_run, frame):
    stock, ours = (AutoModelForObjectDetection.from_pretrained(folder) for folder in (stock_detr, tiny_run))
    for model, made in ((stock, rawdet_hf.FrozenDetector.wrap(stock)), (ours, pipeline_of(ours, bits=2).model)):
        before = rawdet_hf.detect(frame, model=made, threshold=0, short_side=64)
        for weight in model.parameters():
            weight.data *= 0.9
        assert rawdet_hf.detect(frame, model=made, threshold=0, short_side=64) == before


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_training_ignores_the_blocks_around_it(scenes, tmp_path, precision):
    def weights_and_scores(name):
        options = {"holdout": 0.3, "validations": 2, "precision": precision, "config": {"score_threshold": 0}}
        scores = rawdet_hf.train("demo", data=scenes.data, out=tmp_path / name, **BRIEFLY, **options)
        files = ("model.safetensors", "predictions/" + min((tmp_path / name / "predictions").iterdir()).name)
        return scores, [(tmp_path / name / file).read_bytes() for file in files]

    with torch.inference_mode(), torch.autocast("cpu"), rawdet_hf.folded_weights():
        inside = weights_and_scores("inside")
        assert torch.is_autocast_enabled("cpu") and not torch.is_grad_enabled()
    assert (torch.autocast_increment_nesting(), torch.autocast_decrement_nesting()) == (1, 0)
    assert inside == weights_and_scores("outside")


def test_runs_from_two_threads_take_turns(scenes, tmp_path):
    def run(precision):
        rawdet_hf.train("demo", data=scenes.data, out=tmp_path / precision, precision=precision, score=False, **BRIEFLY)

    before = dict(AcceleratorState._shared_state), torch.get_rng_state().tolist()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, ["fp32", "bf16"]))
    assert (AcceleratorState._shared_state, torch.get_rng_state().tolist()) == before


def test_a_model_may_be_pruned_hooked_partly_training_and_far_from_its_folder(tiny_run, frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tiny_run.parent)
    model = AutoModel.from_pretrained(tiny_run.name)
    monkeypatch.chdir(tmp_path)
    prune.l1_unstructured(model.head.classes, "weight", 0.3)
    seen = queue.Queue()  # which cannot be copied
    model.backbone.train().register_forward_hook(partial(lambda own, *_: own.put(1), seen))
    before = all_about(model)
    assert rawdet_hf.detect(frame, model=model, threshold=0, classes=None) and pipeline_of(model)(frame, threshold=0)
    assert seen.qsize() == 2 and all_about(model) == before


def test_a_wrapper_from_inference_mode_can_be_fitted(stock_detr, scenes, tmp_path):
    with torch.inference_mode():
        model = rawdet_hf.FrozenDetector.wrap(stock_detr)
    assert "AP" in rawdet_hf.train("frozen", model=model, data=scenes.data, out=tmp_path, probe=False, **BRIEFLY)
