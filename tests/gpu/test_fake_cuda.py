"""What a GPU would object to, found without one. Real kernels and streams are left to `pytest -m gpu`."""

import copy
from dataclasses import asdict
from itertools import product
from typing import get_args
from unittest import mock

import pytest
import torch
import transformers as hf
from PIL import Image
from support import stock
from support.detectors import SMALL, build, make_batch, small_detector
from support.fake_cuda import CUDA, DeviceFault, backward, fake_cuda
from torch.nn import functional

from rawdet_hf import FrozenDetector, Quantizer, QuantizerSettings
from rawdet_hf.frontends.batch import RawBatch, group_id, inside_frames
from rawdet_hf.frontends.isp import ISPS
from rawdet_hf.frontends.settings import Curve, GammaMode, LogRange
from rawdet_hf.models.backbones.catalog import BACKBONES
from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneForImageClassification
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.models.runtime import autocast
from rawdet_hf.training.pretraining import evaluate as robustness
from rawdet_hf.training.pretraining.distillation import Distillation, new_student
from rawdet_hf.training.pretraining.images import open_pictures
from rawdet_hf.training.pretraining.options import PretrainRecipe

FRAMES = [(64, 96, 3), (60, 70, 0)]
FRAME_SIZE = 64 * 96
each_precision = pytest.mark.parametrize("precision", ["bf16", "fp16"])


def processed(dtype=torch.uint16, tiles=False, full=False):
    """All that a processor can give. The second frame is a small mosaic; under `full`, the first is a larger one."""
    inputs = make_batch(FRAMES)
    inputs["pixel_values"] = inputs["pixel_values"].to(dtype)
    inputs["sensor_sizes"] = torch.tensor([[64, 96], [30, 35]])
    inputs["groups"] = torch.tensor([[group_id("a"), group_id("day")], [-1, -1]])
    inputs["readouts"], inputs["colour"] = torch.tensor([[0, 4], [0, 3]]), torch.eye(3)[[0, 0, 1, 2]].repeat(2, 1, 1)
    if full:
        inputs["pixel_mask"] = inside_frames(inputs["image_sizes"], (64, 96))[:, 0]
        inputs["pixel_values"], inputs["sensor_sizes"][0] = inputs["pixel_values"].repeat(1, 1, 2, 2), 120
    return inputs | ({"overview": inputs["pixel_values"][..., ::4, ::4].clone()} if tiles else {})


def moved(inputs):
    return {name: tensor.to(CUDA) for name, tensor in inputs.items()}


def check_training(model, inputs, precision):
    @autocast(CUDA, precision)
    def loss():
        outputs = model.train()(**inputs)
        for name, term in outputs.loss_dict.items():
            assert term.dtype == torch.float32, f"the loss {name} is {term.dtype}"
        return outputs.loss

    assert backward(loss).isfinite(), "the loss is not finite"
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            assert weight.grad is not None, f"{name} is unused, which stops a run on several GPUs"
            assert weight.grad.isfinite().all(), f"the gradient of {name} is not finite"


def check_detector(model, precision, inputs=None):
    with fake_cuda(float64_limit=FRAME_SIZE):
        model, inputs = model.to(CUDA), moved(inputs or processed())
        check_training(model, inputs, precision)
        del inputs["labels"]
        with torch.no_grad(), autocast(CUDA, precision):
            found = model.eval()(**inputs)
        for name in ("boxes", "scores"):
            assert found[name].dtype == torch.float32, f"the {name} are {found[name].dtype}"
            assert found[name].is_cuda and found[name].isfinite().all()


@each_precision
@pytest.mark.parametrize("name", [name for name in DETECTORS | SMALL if "isp" not in SMALL.get(name, {})])
def test_each_detector_trains_and_predicts(name, precision):
    check_detector(small_detector(name, score_threshold=0.0) if name in SMALL else build(name), precision)


@each_precision
@pytest.mark.parametrize("backbone", [*BACKBONES, "test_efficientnet"])
def test_each_backbone_trains_and_predicts(backbone, precision):
    check_detector(small_detector("retinanet", backbone=backbone, freeze_batch_norm=False), precision)


@each_precision
@pytest.mark.parametrize("isp", ISPS)
def test_each_isp_trains_and_predicts_on_tiles(isp, precision):
    check_detector(small_detector("retinanet", isp=isp), precision, processed(tiles=True))


@each_precision
@pytest.mark.parametrize("full", [False, True])
def test_the_reconstruction_trains_with_a_detector(full, precision):
    check_detector(small_detector("retinanet", quantizer={"curve": "auto"}), precision, processed(full=full))


@pytest.mark.parametrize(("precision", "recomputes"), [("bf16", False), ("fp16", True)])
@pytest.mark.parametrize("kind", stock.KINDS)
def test_each_frozen_detector_trains_and_predicts(kind, precision, recomputes, tmp_path):
    gamma = QuantizerSettings("log-gamma", 4)
    model = FrozenDetector.wrap(
        stock.KINDS[kind](tmp_path), ["car", "bus", "person"], gamma, recompute_activations=recomputes
    )
    check_detector(model, precision)


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_loaded_model_fetches_no_kernels_from_the_hub(is_frozen, tmp_path):
    """Looking for them starts by asking the driver for the card's kind."""
    if is_frozen:
        model = FrozenDetector.wrap(stock.save_grounding_dino(tmp_path / "base"))
    else:
        model = small_detector("deformable-detr", backbone="test_resnet")
    model.save_pretrained(tmp_path / "run")
    model = hf.AutoModelForObjectDetection.from_pretrained(tmp_path / "run")
    with fake_cuda(), mock.patch("torch.cuda.get_device_capability", side_effect=DeviceFault):
        assert model.to(CUDA).train().training


@each_precision
@pytest.mark.parametrize("curve", get_args(Curve))
def test_each_quantizer_gives_the_cpus_picture_without_waiting(curve, precision):
    modes = get_args(GammaMode) if QuantizerSettings(curve).has_gamma else ["single"]
    ranges = get_args(LogRange) if "log" in curve else ["sensor"]
    inputs = processed(), processed(torch.uint32, tiles=True), processed(torch.float32, full=True)
    for mode, log_range, bits, each in product(modes, ranges, (4, None), inputs):
        quantizer = Quantizer(QuantizerSettings(curve, bits, 0.5, True, mode, ("a", "b"), log_range))
        batch = RawBatch(each["pixel_values"], *map(each.get, RawBatch._fields[1:]))
        levels = bits and 2**bits
        expected, received = quantizer(batch).detach(), quantizer._received(batch, levels).detach()
        with fake_cuda(float64_limit=FRAME_SIZE) as device, autocast(CUDA, precision):
            moved_batch = RawBatch(*(part if part is None else part.to(CUDA) for part in batch))
            pictures = quantizer.to(CUDA)(moved_batch)
            assert not device.waits
            assert torch.equal(quantizer._received(moved_batch, levels).cpu(), received)
            # Only auto's network, which works on finished codes, follows autocast.
            torch.testing.assert_close(pictures.cpu(), expected, rtol=0, atol=0.06 if curve == "auto" else 0)


def student_and_teacher(**options):
    torch.manual_seed(0)
    config = RawBackboneConfig(backbone="r18", quantizer=asdict(QuantizerSettings("srgb", None)), num_labels=5)
    teacher = RawBackboneForImageClassification(config).requires_grad_(False).eval()
    recipe = PretrainRecipe(backbone="r18", **options)
    pictures = {"pictures": torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8), "labels": torch.tensor([0, 1])}
    return new_student(recipe, teacher, ["cat", "dog"]), teacher, recipe, pictures


@each_precision
@pytest.mark.parametrize(
    "options",
    [{}, {"mixup": 0.8, "bits": 4}, {"cutmix": 1.0, "demosaic": False}, {"photosites": 3, "curve": "auto"}],
    ids=str,
)
def test_pretraining_steps(options, precision):
    student, teacher, recipe, inputs = student_and_teacher(**options)
    with fake_cuda(float64_limit=64 * 64):
        check_training(Distillation(student.to(CUDA), teacher.to(CUDA), recipe), moved(inputs), precision)


@each_precision
def test_robustness_is_measured(precision, tmp_path):
    for index in range(4):
        Image.new("RGB", (40, 40), (60 * index, 90, 30)).save(tmp_path / f"{index}.png")
    student, teacher, *_ = student_and_teacher(short_side=32)
    devices, generator = [], torch.Generator
    with (
        fake_cuda(float64_limit=32 * 32),
        mock.patch(
            "torch.Generator", lambda device: devices.append(device) or generator()
        ),  # a real one needs a driver
    ):
        scores = robustness.measure_robustness(
            student.to(CUDA), teacher.to(CUDA), open_pictures(str(tmp_path)), precision, crops=2
        )
    assert scores["crops"] == 2 and set(devices) == {CUDA}


def _change(name, change):
    """A forward hook that spoils one of a detector's outputs."""

    def hook(_, __, outputs):
        if name in outputs:
            outputs[name] = change(outputs[name])

    return lambda model: model.register_forward_hook(hook)


def _meddle(action):
    return lambda model: model.quantizer.register_forward_pre_hook(
        lambda _, inputs: [action(inputs[0].counts), None][1]
    )


FAULTS = {
    "mixes devices": _meddle(lambda counts: counts.float() * torch.ones(counts.shape[-1])),
    "unsigned counts": _meddle(lambda counts: counts[torch.tensor([True, False])]),
    "float64": _meddle(lambda counts: counts.double()),
    "unsafe to autocast": _meddle(lambda counts: functional.binary_cross_entropy(*[counts.float().sigmoid()] * 2)),
    "spare is unused": lambda model: setattr(model, "spare", torch.nn.Parameter(torch.ones(1))),
    "loss is not finite": _change("loss", lambda loss: (loss.half() * 1e5).float()),
    "gradient of .* is not finite": _change("loss", lambda loss: (loss - loss.detach()).sqrt()),
    "loss .* is torch.float16": _change("loss_dict", lambda terms: {name: t.half() for name, t in terms.items()}),
    "boxes are torch.float16": _change("boxes", torch.Tensor.half),
}


@pytest.mark.parametrize("complaint", FAULTS)
def test_a_planted_fault_is_caught(complaint):
    model = small_detector("retinanet", backbone="test_resnet")
    FAULTS[complaint](model)
    with pytest.raises((AssertionError, RuntimeError), match=complaint):
        check_detector(model, "fp16")


def test_waits_and_memory_are_counted_and_nothing_stays_patched():
    before = torch.cuda.is_bf16_supported, torch.backends.cudnn.enabled, torch._C._only_lift_cpu_tensors()
    with pytest.raises(DeviceFault), fake_cuda(value_limit=1000) as device:
        small = torch.tensor([2.0], device=CUDA)
        assert small.item() == 2 and len(device.waits) == 1
        for _ in range(3):
            torch.ones(2**30, device=CUDA).view(2, -1).mul_(small)
        assert (device.bytes, device.peak_bytes) == (4, 4 + 4 * 2**30)
        small + torch.ones(1)
    assert (torch.cuda.is_bf16_supported, torch.backends.cudnn.enabled, torch._C._only_lift_cpu_tensors()) == before


def test_the_gradients_are_autograds():
    model = small_detector("sparse-rcnn").eval()
    real, inputs = copy.deepcopy(model), processed()
    real(**inputs).loss.backward()
    with fake_cuda():
        backward(lambda: model.to(CUDA)(**moved(inputs)).loss)
        found = [weight.grad.cpu() for weight in model.parameters() if weight.requires_grad]
    expected = [weight.grad for weight in real.parameters() if weight.requires_grad]
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
