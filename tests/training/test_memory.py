import json
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import psutil
import pytest
import torch
from accelerate import Accelerator
from support import training
from support.pictures import save_teacher, write_classes
from support.stock import save_grounding_dino
from support.training import ON_A_CPU, arguments, history, launch_two, out_of_memory_above, start_two, weights
from torch.nn.modules.module import register_module_forward_hook

import rawdet_hf
from rawdet_hf.cli.main import main
from rawdet_hf.data.dataset import open_dataset
from rawdet_hf.training import loop, memory
from rawdet_hf.training.detection.batches import DetectionBatches
from rawdet_hf.training.detection.build import new_processor
from rawdet_hf.training.options import TrainOptions
from rawdet_hf.training.recipes import load_recipe

VARIED = ["--curve", "log-gamma", "--min-scale", 0.5, "--ema-decay", 0.9, "--no-score"]


def memory_for(frames):
    return register_module_forward_hook(out_of_memory_above(frames))


def passes(run):
    return load_recipe(run / "settings.yaml").accumulation


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), atol=0, rtol=0)


@pytest.mark.parametrize(("frames", "needed"), [(3, 2), (1, 4)])
def test_a_run_splits_a_batch_that_does_not_fit_as_a_user_would_have(frames, needed, scenes, tmp_path, caplog):
    main(arguments(scenes.data, tmp_path / "told", *VARIED, "--accumulation", needed))
    assert "memory" not in caplog.text
    with memory_for(frames):
        main(arguments(scenes.data, tmp_path / "found", *VARIED))
    assert f"each step takes {needed} passes of {4 // needed} frame" in caplog.text and "still 4 frames" in caplog.text
    assert_same_weights(tmp_path / "found", tmp_path / "told")
    assert history(tmp_path / "found") == history(tmp_path / "told")
    assert passes(tmp_path / "found") == needed


def test_all_processes_take_the_split_of_the_one_with_least_memory(scenes, tmp_path):
    """GFL's loss waits for the other process, which in a trial may have given up."""
    more = ["--detector", "gfl", *VARIED]
    launch_two(training.__file__, "little-memory-on-rank-1", *arguments(scenes.data, tmp_path / "run", *more, steps=2))
    first, second = (torch.load(tmp_path / f"rank-{rank}-of-2.pt") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert passes(tmp_path / "run") == 2


def test_a_process_that_runs_out_alone_keeps_the_steps_so_far(scenes, tmp_path):
    words = arguments(scenes.data, tmp_path / "run", steps=8)
    assert start_two(training.__file__, "memory-shrinks-on-rank-1-at-2", *words).wait(timeout=300)
    assert len(torch.load(tmp_path / "run/checkpoint.pt")["history"]) == 3


def test_pre_training_keeps_mixed_pictures_in_pairs(tmp_path):
    options = {"data": write_classes(tmp_path / "data"), "teacher": save_teacher(tmp_path / "teacher"), "mixup": 0.8}
    options |= {"steps": 2, "batch_size": 6, "short_side": 32, "eval_crops": 20, "precision": "fp32", "device": "cpu"}
    expected = rawdet_hf.pretrain("r18", **options, out=tmp_path / "told", accumulation=3)
    with memory_for(3):
        assert rawdet_hf.pretrain("r18", **options, out=tmp_path / "found") == expected
    assert_same_weights(tmp_path / "found", tmp_path / "told")


@contextmanager
def activations_up_to(limit):
    """Stands for a device that holds `limit` bytes of what a pass keeps for its gradient. Gives each pass's bytes."""
    kept = []

    def keep(tensor):
        kept[-1] += tensor.nbytes
        if kept[-1] > limit:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return tensor.detach()

    def counted(model, *inputs, **keywords):
        kept.append(0)
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            return forward(model, *inputs, **keywords)

    forward = rawdet_hf.FrozenDetector.forward
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rawdet_hf.FrozenDetector, "forward", counted)
        yield kept


def test_a_frozen_detector_recomputes_where_one_frame_is_too_much(scenes, tmp_path, caplog):
    options = {"data": scenes.data, "model": save_grounding_dino(tmp_path / "dino"), "steps": 2, "batch_size": 2}
    options |= {"short_side": 64, "learning_rate": 0.1, "precision": "fp32", "device": "cpu", "score": False}
    with activations_up_to(2**40) as kept:
        rawdet_hf.train("rawdet7/frozen", **options, out=tmp_path / "told", accumulation=2)
    with activations_up_to(0.9 * min(kept)):
        rawdet_hf.train("rawdet7/frozen", **options, out=tmp_path / "found")
    assert "2 passes of 1 frame, and the detector's activations are recomputed" in caplog.text
    torch.testing.assert_close(weights(tmp_path / "found"), weights(tmp_path / "told"))
    assert weights(tmp_path / "found")["quantizer.log_gamma"] != 0
    assert not json.loads((tmp_path / "found/config.json").read_text())["recompute_activations"]


def test_a_frozen_run_that_runs_out_later_resumes_with_recomputation(scenes, stock_detr, tmp_path, monkeypatch):
    options = {"data": scenes.data, "model": stock_detr, "out": tmp_path, "steps": 3, "batch_size": 1, "short_side": 64}
    rate_share = loop.rate_share
    with ExitStack() as later, pytest.raises(rawdet_hf.RawDetError, match=r"step 2; .* `config='recompute_act"):
        patch = later.enter_context(monkeypatch.context())
        patch.setattr(loop, "rate_share", lambda *step: later.enter_context(memory_for(0)) and rate_share(*step))
        rawdet_hf.train("rawdet7/frozen", **options)
    assert rawdet_hf.train("rawdet7/frozen", **options, config={"recompute_activations": True})["images"] == 7


@pytest.mark.parametrize("recipe", ["rawdet7/paa-r50", "aodraw/gfl-r50", "aodraw/yolo-ms-xs"])
def test_no_batch_is_larger_than_the_one_tried(recipe, scenes, tmp_path):
    values = {"recipe": recipe, "data": "", "out": tmp_path, "short_side": 96, "batch_size": 4, "steps": 12}
    options = load_recipe(recipe, values, TrainOptions)
    processor = new_processor(options, "calibrated", 7)
    batches = DetectionBatches(open_dataset(scenes.data, "train"), processor, options, Accelerator(cpu=True))
    tried = batches.largest(4).inputs
    met = [batch.inputs for batch in batches(0)]
    assert tried["pixel_values"].numel() == max(inputs["pixel_values"].numel() for inputs in met)
    assert tried["labels"].shape[1] >= max(inputs["labels"].shape[1] for inputs in met)


def test_a_frame_that_cannot_fit_is_refused_before_anything_is_written(scenes, tmp_path):
    with memory_for(0), pytest.raises(SystemExit, match="only 1 frame in a pass; lower --short-side"):
        main(arguments(scenes.data, tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_on_a_cpu_the_trial_gives_up_before_the_kernel_would_kill_it(scenes, tmp_path, monkeypatch):
    resident = [0]

    def grow(module, inputs, output):
        if isinstance(module, rawdet_hf.Quantizer):
            resident[0] = len(output) * 2**30

    process = SimpleNamespace(memory_info=lambda: SimpleNamespace(rss=resident[0]))
    monkeypatch.setattr(memory, "psutil", SimpleNamespace(**vars(psutil)))
    monkeypatch.setattr(memory.psutil, "Process", lambda: resident.__setitem__(0, 0) or process)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=4 * 2**30))
    with register_module_forward_hook(grow):
        main(arguments(scenes.data, tmp_path, "--no-score", steps=1))
    assert passes(tmp_path) == 2


def test_a_run_that_runs_out_later_resumes_under_the_accumulation_that_it_names(scenes, tmp_path, monkeypatch):
    words, rate_share = arguments(scenes.data, tmp_path / "run", *VARIED, steps=5), loop.rate_share
    hooks = []

    def shrink_after_step_three(step, *others):
        if step == 2 and not hooks:
            hooks.append(memory_for(2))
        return rate_share(step, *others)

    monkeypatch.setattr(loop, "rate_share", shrink_after_step_three)
    try:
        with pytest.raises(SystemExit, match=r"out of memory at step 4; repeat the command with --accumulation 2"):
            main(words)
        before = torch.load(tmp_path / "run/checkpoint.pt")["history"]
        main([*words, "--accumulation", "2"])
    finally:
        hooks[0].remove()
    assert [float(row["loss"]) for row in history(tmp_path / "run")][:3] == [row["loss"] for row in before]
    assert len(history(tmp_path / "run")) == 5


def test_prediction_takes_smaller_batches_and_then_names_the_remedy(scenes, tiny_run, tmp_path):
    def scores(name):
        words = [tiny_run, "--data", scenes.data, *ON_A_CPU, "--batch-size", 7, "--json", tmp_path / name]
        main(["evaluate", *map(str, words)])
        return json.loads((tmp_path / name).read_text())

    expected = scores("roomy.json")
    with memory_for(2):
        assert scores("tight.json") == expected
    with memory_for(0), pytest.raises(SystemExit, match="out of memory on cpu for a single frame; lower --short"):
        scores("none.json")


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.\nSee the documentation."),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        MemoryError(),
    ],
)
def test_out_of_memory_anywhere_else_is_one_line(error, scenes, tiny_run, monkeypatch):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr("rawdet_hf.models.base.RawDetector.to", fail)
    with pytest.raises(SystemExit, match=r"^rawdet: out of memory in `rawdet evaluate`; stop other .* such as cpu$"):
        main(["evaluate", str(tiny_run), "--data", str(scenes.data)])
