"""Every recipe at full size on a fake GPU. `pytest -m slow -s` on this file prints the table of docs/performance.md."""

from dataclasses import asdict

import pytest
import torch
from support.detectors import make_batch
from support.fake_cuda import CUDA, backward, fake_cuda

from benchmarks.speed.frozen import full_size_dino, wrap
from rawdet_hf import QuantizerSettings
from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneForImageClassification
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.models.runtime import autocast
from rawdet_hf.ops.anchors import PAD_MULTIPLE
from rawdet_hf.training.detection.build import detector_config, quantizer_settings
from rawdet_hf.training.pretraining.distillation import Distillation, new_student
from rawdet_hf.training.pretraining.options import PretrainRecipe
from rawdet_hf.training.recipes import load_recipe, recipe_names

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("precision", ["bf16", "fp16"])]
GIB = 2**30
ROOM = 13 * GIB  # of a 16 GB card, after the driver, cuDNN's workspace and the allocator's slack
BOXES = 304
VALUE_LIMIT = 4096  # enough for sizes and prompts, which the code reads


def check_fit(name, recipe, models, make_inputs, precision, least):
    """`models[0]` trains. Its gradients are there already, as in every pass of a step but the first."""
    with fake_cuda(value_limit=VALUE_LIMIT) as device:
        model, *_ = (each.to(CUDA) for each in models)
        states, copies = [], (2 if recipe.optimizer == "adamw" else 1) + bool(recipe.ema_decay)
        for weight in model.train().parameters():
            if weight.requires_grad:
                weight.grad = torch.zeros_like(weight)
                states += [torch.zeros_like(weight) for _ in range(copies)]

        def peak(frames):
            device.peak_bytes = 0
            inputs = {key: tensor.to(CUDA) for key, tensor in make_inputs(frames).items()}
            backward(autocast(CUDA, precision)(lambda: model(**inputs).loss))
            return device.peak_bytes

        smallest, frames = peak(least), 8 * least
        assert smallest < 8 * GIB
        for _ in range(2):  # the peak is nearly linear in the frames
            frames = least + int((frames - least) * (ROOM - smallest) / (peak(frames) - smallest)) // least * least
    print(f"\n| `{name}` | {precision} | {smallest / GIB:.1f} | {frames} | {recipe.batch_size} |")


def largest_frames(recipe):
    sides = recipe.short_side, round(recipe.short_side * recipe.max_aspect)
    height, width = (-(-side // PAD_MULTIPLE) * PAD_MULTIPLE for side in sides)
    one = make_batch([(height, width, BOXES)])
    one |= {"pixel_values": one["pixel_values"].to("meta", torch.uint32), "sensor_sizes": one["image_sizes"]}
    return lambda frames: {key: torch.cat([tensor] * frames) for key, tensor in one.items()}


@pytest.mark.parametrize("name", [name for name in recipe_names() if load_recipe(name).detector != "frozen"])
def test_one_frame_of_each_detector_fits_16_gb(name, precision):
    recipe = load_recipe(name)
    classes = [f"class {index}" for index in range(62 if "aodraw" in name else 7)]
    with torch.device("meta"):
        model = DETECTORS[recipe.detector](detector_config(recipe, classes, "calibrated"))
    check_fit(name, recipe, [model], largest_frames(recipe), precision, least=1)


@pytest.mark.parametrize("recomputes", [False, True])
@pytest.mark.parametrize("name", [name for name in recipe_names() if load_recipe(name).detector == "frozen"])
def test_one_frame_through_grounding_dino_fits_16_gb(name, recomputes, precision):
    """With a backward pass, which probing saves."""
    recipe = load_recipe(name)
    model = wrap(*full_size_dino(), quantizer_settings(recipe), recompute_activations=recomputes)
    check_fit(name + ", recomputing" * recomputes, recipe, [model], largest_frames(recipe), precision, least=1)


@pytest.mark.parametrize("name", recipe_names(PretrainRecipe))
def test_two_crops_of_each_pretraining_fit_16_gb(name, precision):
    recipe = load_recipe(name, None, PretrainRecipe)
    config = RawBackboneConfig(backbone=recipe.backbone, quantizer=asdict(QuantizerSettings("srgb")), num_labels=1000)
    teacher = RawBackboneForImageClassification(config).requires_grad_(False).eval()
    task = Distillation(new_student(recipe, teacher, list(config.id2label.values())), teacher, recipe)

    def crops(count):
        pictures = torch.empty(count, 3, recipe.short_side, recipe.short_side, dtype=torch.uint8)
        return {"pictures": pictures, "labels": torch.zeros(count, dtype=torch.long)}

    check_fit(f"pretrain {name}", recipe, [task, teacher], crops, precision, least=2)
