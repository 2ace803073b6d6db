"""What a checkpoint's weights were fed by the code that trained them: curve, γ, size and classes."""

from dataclasses import dataclass, replace
from typing import Any

import msgspec

from rawdet_hf.data.sources.rawdet7 import CLASS_NAMES, SUBSETS
from rawdet_hf.frontends.settings import GammaMode, QuantizerSettings
from rawdet_hf.tools.mmdet.mmengine_file import MmengineFile, lookup
from rawdet_hf.tools.mmdet.options import ImportOptions
from rawdet_hf.training.detection.build import quantizer_settings
from rawdet_hf.training.options import Recipe
from rawdet_hf.training.recipes import load_recipe
from rawdet_hf.utils.errors import RawDetError

# All recipes of a dataset share their input, so one stands for it.
AODRAW, RAWDET7 = "aodraw/faster-rcnn-r50", "rawdet7/faster-rcnn-r50"
# The RAWDet-7 code gives every model all of these scalars, used or not. Each starts at 1.
GAMMA_NAMES: dict[GammaMode, tuple[str, ...]] = {
    "single": ("gamma",),
    "time": ("gamma_day", "gamma_night"),
    "sensor": tuple(f"gamma_{subset.short_name}" for subset in SUBSETS),
}
UNSUPPORTED_SCALARS = ("epsilon", *(f"{kind}_{colour}" for kind in ("gamma", "mean") for colour in "RGB"))
RAWDET7_SCALARS = (*(name for names in GAMMA_NAMES.values() for name in names), *UNSUPPORTED_SCALARS)
# AODRaw's sliced patches reach the curve as 14-bit counts ÷ 255, not as 0–1.
SLICED_RANGE = 16383 / 255
# In the order of AODRaw's code, which leaves out `cans` and so has room for `ignore`, a label that is never trained.
AODRAW_CLASSES = tuple(
    """person traffic_sign surveillance_camera bicyle car tricycle truck traffic_light motorcycle handbag/satchel
    bottle/cup backpack bus_stop_sign helmet garbage_can bus dog hat chair table phone refrigerator traffic_cone
    fire_hydrant crane tent fire_extinguisher bowl cat sink lamp monitor bench spoon earphone potted_plant vase suitcase
    vending_machine watch train boat umbrella sofa plate pot pillow scissors mouse desk_lamp keyboard toilet_paper pen
    computer_box laptop mirror bed toilet wine_glass clock airplane ignore""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Inputs:
    recipe: Recipe
    settings: QuantizerSettings
    gammas: tuple[float, ...]  # the learned ones, in the order of `settings.gamma_groups`
    default_classes: tuple[str, ...]  # for a file that records none
    origin: str  # what told the form of the input
    datasets: list[str]  # whose terms the weights inherit


class _Flags(msgspec.Struct):
    """The RAWDet-7 code's `train_cfg`."""

    is_raw: bool
    quant: int
    log: bool = False
    gamma_: bool = False
    n_gamma: int = 1


def find_inputs(checkpoint: MmengineFile, options: ImportOptions) -> Inputs:
    """Flags come first, then the authors' config in the file, then `--recipe`, then any other config in the file."""
    config, scalars = checkpoint.config, _scalars(checkpoint)
    steps = lookup(config, "test_dataloader.dataset.pipeline") or lookup(config, "test_pipeline")
    steps = {str(lookup(step, "type")): step for step in steps} if isinstance(steps, list) else {}
    sliced = "LoadImageFromRAWDemosaicing" in steps
    is_aodraw = lookup(config, "dataset_type") == "AODRawDataset"
    values: dict[str, Any] = _size(lookup(steps, "Resize.scale"))
    origin = "the file's config"
    if lookup(config, "train_cfg.is_raw") is not None:
        source, values = RAWDET7, values | _rawdet7_values(config["train_cfg"])
    elif sliced or "LoadImageFromRAW" in steps:
        source = AODRAW
    elif "LoadImageFromFile" in steps and not scalars and (is_aodraw or options.recipe is None):
        source, values = AODRAW, values | {"curve": "srgb"}
    elif options.recipe is not None:
        source, values, origin = options.recipe, {}, f"the recipe {options.recipe}"
        sliced = source.lower().startswith("aodraw-sliced/")
    else:
        raise RawDetError("it does not say what input it was trained on; add --recipe, a name from `rawdet recipes`")
    moved = [mode for mode, names in GAMMA_NAMES.items() if any(scalars.get(name, 1) != 1 for name in names)]
    if moved and "gamma_mode" not in values:
        # Only the plain gamma curve has more than one γ in that code.
        values |= {"gamma_mode": moved[0]} | ({"curve": "gamma"} if moved[0] != "single" else {})
    values |= {name: value for name in ("curve", "bits") if (value := getattr(options, name)) is not None}
    recipe = load_recipe(source, values)
    settings = quantizer_settings(recipe, [subset.folder for subset in SUBSETS])
    if sliced and recipe.curve == "gamma":
        settings = replace(settings, gain=SLICED_RANGE ** (settings.gamma or 1))
    classes = CLASS_NAMES if source.lower().startswith("rawdet7/") or scalars else AODRAW_CLASSES
    is_foreign = settings.curve == "srgb" and lookup(config, "dataset_type") not in (
        None,
        "AODRawDataset",
    )  # as COCO is
    datasets = ["rawdet7"] if classes == CLASS_NAMES else [] if is_foreign else ["aodraw"]
    return Inputs(recipe, settings, _gammas(scalars, settings, moved), classes, origin, datasets)


def class_names(checkpoint: MmengineFile, options: ImportOptions, inputs: Inputs, count: int) -> list[str]:
    """A name for each of the model's `count` outputs."""
    recorded = list(checkpoint.class_names)
    if recorded[count:] == ["ignore"]:  # forks that restore `cans` list it past the last output
        recorded.pop()
    elif recorded:  # MMDetection lets a head have more outputs than the data has classes
        recorded += [f"unused_{label}" for label in range(len(recorded), count)]
    names = list(options.classes or recorded or inputs.default_classes)
    if len(names) != count:
        found = f"{len(names)} names" if options.classes or recorded else "no names for them"
        raise RawDetError(f"it has {count} classes and {found}; give {count} names, in order, with --classes")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise RawDetError(f"two classes are named {repeated[0]!r}; give each a name of its own with --classes")
    return names


def _scalars(checkpoint: MmengineFile) -> dict[str, float]:
    weights = checkpoint.weights
    scalars = {name: weights[name].item() for name in RAWDET7_SCALARS if name in weights and weights[name].numel() == 1}
    for name in UNSUPPORTED_SCALARS:
        if scalars.get(name, 1) != 1:
            raise RawDetError(
                f"it has learned `{name}`, an option outside the paper; import a model trained without it"
            )
    return scalars


def _size(scale: Any) -> dict[str, Any]:
    if isinstance(scale, list) and len(scale) == 2 and all(isinstance(side, int) and side > 0 for side in scale):
        return {"short_side": min(scale), "max_aspect": max(scale) / min(scale)}
    return {}


def _rawdet7_values(train_config: Any) -> dict[str, Any]:
    try:
        flags = msgspec.convert(train_config, _Flags, strict=False)
    except msgspec.ValidationError as error:
        raise RawDetError(f"its train_cfg is not the RAWDet-7 code's ({error}); use an unedited checkpoint") from None
    if not flags.is_raw:
        return {"curve": "srgb"}
    curve = ("log-gamma" if flags.gamma_ else "log") if flags.log else "gamma" if flags.gamma_ else "linear"
    mode = {2: "time", 5: "sensor"}.get(flags.n_gamma, "single") if curve == "gamma" else "single"
    return {"curve": curve, "bits": flags.quant, "gamma_mode": mode}


def _gammas(scalars: dict[str, float], settings: QuantizerSettings, moved: list[GammaMode]) -> tuple[float, ...]:
    if any(not settings.has_gamma or mode != settings.gamma_mode for mode in moved):
        raise RawDetError(f"it has learned a γ that the {settings.curve} curve would drop; name the right --curve")
    if not (scalars and settings.has_gamma):
        return ()
    for name in GAMMA_NAMES[settings.gamma_mode]:
        if name not in scalars:
            raise RawDetError(f"it lacks `{name}`; use a complete checkpoint")
        if scalars[name] <= 0:
            raise RawDetError(
                f"its `{name}` is {scalars[name]:g}, so it saw all-white frames; use an earlier checkpoint"
            )
    return tuple(scalars[name] for name in GAMMA_NAMES[settings.gamma_mode])
