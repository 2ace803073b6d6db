"""One short run for each family of recipes, on weights and data that need no download."""

import pytest
import torch
from support import pictures, stock
from support.detectors import SMALL

import rawdet_hf
from rawdet_hf.training import devices
from rawdet_hf.training.recipes import load_recipe, recipe_names

FROZEN = {
    "frozen:detr": ("frozen", stock.save_detr, {"gamma_mode": "sensor"}),
    "frozen:grounding-dino": ("frozen", stock.save_grounding_dino, {}),
    "frozen:owl": ("frozen", stock.save_owl, {"curve": "auto"}),
    "rawdet7/frozen:grounding-dino": ("rawdet7/frozen", stock.save_grounding_dino, {"learning_rate": 0.01}),
}
PRETRAINING = {"pretrain:r18": "r18", "pretrain:paper": "paper/swin-t"}


def _covering_recipes():
    """Each brings a detector or a backbone that none before it had, so a new one joins by itself."""
    seen = set()
    for name in recipe_names():
        recipe = load_recipe(name)
        if recipe.detector != "frozen" and not seen >= {recipe.detector, recipe.backbone}:
            seen |= {recipe.detector, recipe.backbone}
            yield name


FAMILIES = [*_covering_recipes(), *FROZEN, *PRETRAINING]


def run_family(family, scenes, folder, out, **options):
    """`folder` takes what the family starts from. Our detectors are narrow, and drop nothing at random."""
    options = {"out": out, "steps": 2, "batch_size": 2, "short_side": 64, **options}
    if family in PRETRAINING:
        if not (folder / "teacher").exists():
            pictures.save_teacher(folder / "teacher")
            pictures.write_classes(folder / "pictures")
        inputs = {"data": folder / "pictures", "teacher": folder / "teacher", "backbone": "r18", "eval_crops": 2}
        return rawdet_hf.pretrain(PRETRAINING[family], **inputs, **options | {"batch_size": 8})
    if family in FROZEN:
        recipe, save, settings = FROZEN[family]
        base = folder / "base" if (folder / "base").exists() else save(folder / "base")
        return rawdet_hf.train(recipe, data=scenes.data, limit=5, model=base, **settings | options)
    recipe = load_recipe(family)
    config = {"drop_path_rate": 0.0, "neck_channels": 32, **SMALL[recipe.detector]}
    config |= {"dropout": 0.0} if recipe.detector == "deformable-detr" else {}
    is_large_resnet = recipe.backbone in ("r50", "resnet10t")
    options["backbone"] = config.pop("backbone", "test_resnet" if is_large_resnet else recipe.backbone)
    return rawdet_hf.train(family, data=scenes.data, limit=5, backbone_weights="random", config=config, **options)


def train_in_fp16_on_a_cpu(monkeypatch: pytest.MonkeyPatch, **scaling):
    """Gives later runs the autocast and the gradient scaler of a GPU without bf16. Returns their scalers."""
    scalers, start_accelerator = [], devices.start_accelerator

    def start(*options):
        accelerator = start_accelerator(*options)
        scalers.append(torch.amp.GradScaler("cpu", **scaling))
        accelerator.state._mixed_precision, accelerator.native_amp, accelerator.scaler = "fp16", True, scalers[-1]
        return accelerator

    monkeypatch.setattr(devices, "start_accelerator", start)
    return scalers
