"""The model and the processor that a recipe describes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import MODEL_FOR_OBJECT_DETECTION_MAPPING

from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.hub.config import class_names_of, label_fields, peek_processor
from rawdet_hf.models.base import RawDetector, RawDetectorConfig, set_quantizer
from rawdet_hf.models.config_fields import checked_field, field_types
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.models.frozen.class_names import plain_name
from rawdet_hf.models.frozen.detector import DEFAULT_BASE_MODEL, FrozenDetector, FrozenDetectorConfig
from rawdet_hf.models.loading import load_model, load_processor, read_config
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.models.saving.provenance import saved_settings
from rawdet_hf.training.options import Recipe
from rawdet_hf.utils.errors import RawDetError, unknown_name

SET_BY_OTHER_OPTIONS = (
    "quantizer",
    "isp",
    "protocol",
    "backbone",
    "base_model",
    "provenance",
    "sensors",
    "base_checksum",
)


def new_processor(recipe: Recipe, protocol: str, num_labels: int) -> RawDetImageProcessor:
    return RawDetImageProcessor(
        short_side=recipe.short_side,
        max_long_side=round(recipe.short_side * recipe.max_aspect),
        readout=recipe.readout,
        resample=recipe.resample,
        demosaic=recipe.demosaic,
        srgb=recipe.curve == "srgb",
        size_divisor=1 if recipe.detector in ("frozen", "deformable-detr") else 32,
        protocol=protocol,
        num_labels=num_labels,
    )


def processor_for(model: RawDetector, recipe: Recipe, protocol: str, num_labels: int) -> RawDetImageProcessor:
    """A trained model keeps the settings that no option reaches."""
    processor = new_processor(recipe, protocol, num_labels)
    if (
        recipe.model
        and peek_processor(recipe.model)
        and isinstance(config := read_config(recipe.model), RawDetectorConfig)
    ):
        own = load_processor(recipe.model, model)
        processor.size_divisor = own.size_divisor
        if (saved_settings(config).curve, own.resample) == (recipe.curve, recipe.resample) and own.resample_gamma != 1:
            processor.resample_gamma = recipe.gamma or own.resample_gamma
    return processor


def quantizer_settings(recipe: Recipe, sensors: Sequence[str] = ()) -> QuantizerSettings:
    shared = {field.name for field in fields(QuantizerSettings)} & {field.name for field in fields(Recipe)}
    values = {name: getattr(recipe, name) for name in shared}
    return QuantizerSettings(**values, sensors=tuple(sensors) if recipe.gamma_mode == "sensor" else ())


def detector_config(recipe: Recipe, class_names: Sequence[str], protocol: str, sensors: Sequence[str] = ()) -> Any:
    config_class = DETECTORS[recipe.detector].config_class
    return config_class(
        backbone=recipe.backbone,
        quantizer=asdict(quantizer_settings(recipe, sensors)),
        isp=recipe.isp,
        protocol=protocol,
        **label_fields(class_names),
        # Statistics that were never gathered cannot be frozen.
        **({"freeze_batch_norm": False} if recipe.backbone_weights == "random" else {})
        | _config_fields(config_class, recipe.config),
    )


def new_model(recipe: Recipe, class_names: Sequence[str], protocol: str, sensors: Sequence[str]) -> RawDetector:
    settings = quantizer_settings(recipe, sensors)
    source = recipe.model or (DEFAULT_BASE_MODEL if recipe.detector == "frozen" else None)
    if source is None:
        config = detector_config(recipe, class_names, protocol, sensors)
        model = DETECTORS[recipe.detector](config)
        if recipe.backbone_weights != "random":
            model.backbone.load_pretrained(None if recipe.backbone_weights == "imagenet" else recipe.backbone_weights)
        return model
    config = read_config(source)
    is_frozen = isinstance(config, FrozenDetectorConfig) or not isinstance(config, RawDetectorConfig)
    if is_frozen and recipe.detector != "frozen":
        raise RawDetError(f"{source} can only be used frozen; run `rawdet train frozen --model {source}`")
    model = _rebuilt(source, load_model(source, class_names, protocol), recipe, class_names)
    if recipe.detector == "frozen":
        for name, weight in model.named_parameters():
            weight.requires_grad_(name.startswith("isp."))
    if settings.curve == (own := model.quantizer.settings).curve:  # no recipe sets the gain, and the weights expect it
        settings = replace(settings, gain=own.gain, gamma=settings.gamma or own.gamma)
    set_quantizer(model, settings, keep_gamma=recipe.gamma is None)
    return model


def _rebuilt(source: str, trained: Any, recipe: Recipe, class_names: Sequence[str]) -> RawDetector:
    """The architecture is the checkpoint's. Only the outputs for classes that it lacks start afresh."""
    config = trained.config
    if recipe.detector != "frozen" and type(config) is not DETECTORS.get(recipe.detector, RawDetector).config_class:
        raise RawDetError(
            f"{source} is a {config.model_type} model, not a {recipe.detector}; use a recipe for that one"
        )
    known = class_names_of(config)
    if recipe.detector == "frozen" and not isinstance(config, FrozenDetectorConfig) and known != list(class_names):
        raise RawDetError(f"{source} has other classes than the data, so it cannot stay frozen; fine-tune it instead")
    if recipe.isp and config.isp not in (None, recipe.isp):
        raise RawDetError(f"{source} was trained with the ISP {config.isp}, not {recipe.isp}; leave out --isp")
    for name, value in _config_fields(type(config), recipe.config).items():
        if (own := getattr(config, name)) != value:
            shapes = _weight_shapes(config)
            setattr(config, name, value)
            if _weight_shapes(config) != shapes:
                raise RawDetError(f'the weights of {source} do not fit {name}={value}; set "{name}={own}" in --config')
    config.update({"isp": config.isp or recipe.isp, **label_fields(class_names)})
    model, weights = type(trained)(config), trained.state_dict()
    fitting = (name for name, own in model.state_dict().items() if name in weights and weights[name].shape == own.shape)
    model.load_state_dict({name: weights[name] for name in fitting}, strict=False)
    if isinstance(model, FrozenDetector):
        return model.attach(trained.stock.detector).eval()
    if known != list(class_names):
        keep_shared_classes(model, weights, known, class_names)
    return model.eval()


def _weight_shapes(config: Any) -> dict[str, torch.Size]:
    with torch.device("meta"):
        model = MODEL_FOR_OBJECT_DETECTION_MAPPING[type(config)](config)
    return {name: weight.shape for name, weight in model.state_dict().items()}


def _config_fields(config_class: type, values: dict[str, Any]) -> dict[str, Any]:
    """transformers would store a misspelt field without a word."""
    hints = field_types(config_class)
    known = [name for name in hints if name not in SET_BY_OTHER_OPTIONS]
    checked = {}
    for key, value in values.items():
        name = key.lower().replace("-", "_")
        if name not in known:
            raise unknown_name("config field", key, known)
        checked[name] = checked_field(name, value, hints[name])
    return checked


@torch.no_grad()
def keep_shared_classes(
    model: nn.Module, trained: Mapping[str, Tensor], old_names: Sequence[str], new_names: Sequence[str]
) -> None:
    """Copies each shared class's rows of the layers named `classes`, and of the per-class `boxes` beside them."""
    places = {plain_name(name): index for index, name in enumerate(old_names)}
    targets = [index for index, name in enumerate(new_names) if plain_name(name) in places]
    sources = [places[plain_name(new_names[index])] for index in targets]
    own, old_count, new_count = model.state_dict(), len(old_names), len(new_names)
    for name, new in own.items():
        is_class_layer = name.split(".")[-2:] in (["classes", "weight"], ["classes", "bias"])
        if not (targets and is_class_layer and name in trained) or new.shape[1:] != trained[name].shape[1:]:
            continue
        old = trained[name]
        if (len(old), len(new)) != (old_count + 1, new_count + 1):  # anchors × classes
            new.unflatten(0, (-1, new_count))[:, targets] = old.unflatten(0, (-1, old_count))[:, sources].to(new)
            continue
        new[[*targets, -1]] = old[[*sources, -1]].to(new)  # the background is last
        old, new = (weights[name.replace(".classes.", ".boxes.")] for weights in (trained, own))
        if (len(old), len(new)) == (4 * old_count, 4 * new_count):  # classes × 4
            new.unflatten(0, (-1, 4))[targets] = old.unflatten(0, (-1, 4))[sources].to(new)
