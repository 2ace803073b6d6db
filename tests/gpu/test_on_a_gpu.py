"""`pytest -m gpu`. The `cpu` cases, which are marked slow, run the same code and bounds on a CPU."""

import signal
import subprocess
import sys

import pytest
import torch
import transformers as hf
from support import training
from support.detectors import SMALL, make_batch, small_detector
from support.families import FAMILIES, PRETRAINING, run_family, train_in_fp16_on_a_cpu
from support.training import arguments, free_port, history, weights

import rawdet_hf
from benchmarks.speed.frozen import full_size_dino
from rawdet_hf import Quantizer, QuantizerSettings
from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.training import loop
from rawdet_hf.training.recipes import load_recipe

DEVICES = [pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("cpu", marks=pytest.mark.slow)]
STEPS, STOP = 4, 2


@pytest.fixture(autouse=True)
def same_draws_on_every_device(monkeypatch):
    """A GPU has a generator of its own, so the choice of regions is fixed."""

    def keys(matches):
        return (torch.arange(matches.shape[1], device=matches.device) * 7919 % 10007).float().expand_as(matches)

    monkeypatch.setattr("rawdet_hf.ops.sampling.random_keys", keys)


def computing(device, precision, monkeypatch):
    if (device, precision) == ("cuda", "bf16") and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bf16")
    if (device, precision) == ("cpu", "fp16"):
        train_in_fp16_on_a_cpu(monkeypatch)
        precision = "fp32"
    return {"device": device, "precision": precision}


def losses(run):
    return [float(row["loss"]) for row in history(run)]


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    return request.param, tmp_path_factory.mktemp("family")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("device", DEVICES)
def test_a_run_follows_the_cpu_and_resumes(family, device, precision, scenes, tmp_path, monkeypatch):
    name, folder = family
    options = {"steps": STEPS, "short_side": 128, "learning_rate": 1e-5}
    if name not in PRETRAINING:
        options |= {"batch_size": 4, "accumulation": 2}
    run_family(name, scenes, folder, folder / "cpu", device="cpu", precision="fp32", **options)  # once for a family

    options |= computing(device, precision, monkeypatch)
    rate_share = loop.rate_share

    def interrupted(step, *others):
        if step == STOP - 2:
            signal.raise_signal(signal.SIGTERM)
        return rate_share(step, *others)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(loop, "rate_share", interrupted)
        run_family(name, scenes, folder, tmp_path, **options)
    stopped = torch.load(tmp_path / "checkpoint.pt", map_location="cpu")["history"]
    assert run_family(name, scenes, folder, tmp_path, **options)  # its scores

    assert losses(tmp_path)[:STOP] == [row["loss"] for row in stopped]
    # Pre-training draws other noise on a GPU, and in fp16 the first updates may be skipped.
    expected = losses(folder / "cpu")
    assert losses(tmp_path)[0] == pytest.approx(expected[0], rel=0.25 if name in PRETRAINING else 0.05)
    assert losses(tmp_path) == pytest.approx(expected, rel=0.25)
    assert all(value.isfinite().all() for value in weights(tmp_path).values())


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("device", DEVICES)
def test_a_run_learns(device, precision, optimizer, scenes, tmp_path, monkeypatch):
    options = {"optimizer": optimizer, "learning_rate": 0.01, "steps": 60, "batch_size": 4, "flip": 0, "score": False}
    run_family("demo", scenes, tmp_path, tmp_path, **options, **computing(device, precision, monkeypatch))
    assert sum(losses(tmp_path)[-10:]) < 0.7 * sum(losses(tmp_path)[:10])


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.parametrize("device", DEVICES)
def test_losses_and_gradients_in_float32_are_the_cpus(name, device):
    model, batch = small_detector(name, dropout=0.0).train(), make_batch([(128, 160, 5), (96, 160, 2)])
    batch["pixel_values"] = batch["pixel_values"].to(torch.uint16)

    def step(device):
        model.to(device).zero_grad()
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            loss = model(**{key: value.to(device) for key, value in batch.items()}).loss
            loss.backward()
        return loss.item(), torch.cat([w.grad.flatten() for w in model.parameters() if w.requires_grad]).cpu()

    (expected_loss, expected), (loss, gradient) = step("cpu"), step(device)
    assert loss == pytest.approx(expected_loss, rel=0.01)
    assert torch.cosine_similarity(gradient, expected, 0) > 0.99


@pytest.mark.parametrize("curve", ["linear", "log", "gamma", "log-gamma"])
@pytest.mark.parametrize("device", DEVICES)
def test_every_count_gets_the_cpus_code(curve, device):
    counts = torch.arange(2**14).view(1, 1, 128, 128).repeat(1, 4, 1, 1).to(torch.uint16)
    batch = RawBatch(counts, torch.full((1, 4), 600.0), torch.tensor([15520.0]), torch.tensor([[128, 128]]))
    for bits in (4, 8):
        quantizer = Quantizer(QuantizerSettings(curve, bits, gamma=0.3))
        expected = quantizer.codes(batch)
        found = quantizer.to(device).codes(RawBatch(*(part.to(device) for part in batch[:4])))
        assert torch.equal(found.cpu(), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["rawdet7/frozen", "aodraw/gfl-swin-t"])
def test_a_full_size_recipe_splits_itself_to_fit_a_16_gb_card(recipe, scenes, tmp_path):
    start = {"model": tmp_path / "base"} if "frozen" in recipe else {}
    if start:
        detector, tokenizer = full_size_dino()
        for part in (detector, hf.GroundingDinoProcessor(hf.GroundingDinoImageProcessor(), tokenizer)):
            part.save_pretrained(tmp_path / "base")
    torch.cuda.empty_cache()
    # A T4 has 15 GiB, of which CUDA itself takes some.
    torch.cuda.set_per_process_memory_fraction(min(1.0, 14 * 2**30 / torch.cuda.mem_get_info()[1]))
    try:
        options = {"backbone_weights": "random", "steps": 2, "score": False, "device": "cuda", **start}
        rawdet_hf.train(recipe, data=scenes.data, out=tmp_path / "run", **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert load_recipe(tmp_path / "run/settings.yaml").accumulation > 1


@pytest.mark.gpu
def test_two_gpus_end_with_the_same_weights(scenes, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("this machine has one GPU")
    words = arguments(scenes.data, tmp_path / "run", "--detector", "gfl", "--accumulation", 2, "--device", "cuda")
    flags = ["--multi_gpu", "--num_processes", "2", "--main_process_port", str(free_port())]
    launch = [sys.executable, "-m", "accelerate.commands.launch", *flags, training.__file__, "show"]
    subprocess.run([*launch, *words, "--precision", "auto"], check=True, timeout=300)
    first, second = (torch.load(tmp_path / f"rank-{rank}-of-2.pt", map_location="cpu") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
