"""A checkpoint of the papers' MMDetection code → a `from_pretrained` folder."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import torch

from rawdet_hf.hub.config import Provenance, label_fields
from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneForImageClassification, RawBackboneModel
from rawdet_hf.models.backbones.weights import check_fit
from rawdet_hf.models.detectors.catalog import DETECTORS
from rawdet_hf.models.saving.provenance import attach_provenance
from rawdet_hf.tools.mmdet.authors_inputs import AODRAW, RAWDET7_SCALARS, Inputs, class_names, find_inputs
from rawdet_hf.tools.mmdet.mmengine_file import MmengineFile, lookup, read_checkpoint
from rawdet_hf.tools.mmdet.options import ImportOptions
from rawdet_hf.tools.mmdet.weights import MMDET_TYPES, build_detector, find_backbone, find_detector, measure
from rawdet_hf.training.detection.build import new_processor
from rawdet_hf.training.pretraining.teachers import default_class_names, head_weights
from rawdet_hf.training.recipes import load_recipe
from rawdet_hf.utils.errors import RawDetError, show
from rawdet_hf.utils.files import staged
from rawdet_hf.utils.options import command

PROTOCOL = "published"
# Settings that leave no trace in the weights: our field, its place in MMDetection's `model`, and its type.
_FIELDS: list[tuple[str, str, Any]] = [
    ("image_mean", "data_preprocessor.mean", tuple[float, float, float]),
    ("image_std", "data_preprocessor.std", tuple[float, float, float]),
    ("candidates_per_level", "test_cfg.nms_pre", int),
    ("test_proposals", "test_cfg.rpn.max_per_img", int),
    *(("score_threshold", f"test_cfg.{part}score_thr", float) for part in ("", "rcnn.")),
    *(("nms_iou", f"test_cfg.{part}nms.iou_threshold", float) for part in ("", "rcnn.")),
    *(("max_detections", f"test_cfg.{part}max_per_img", int) for part in ("", "rcnn.")),
    *(("anchor_ratios", f"{head}.anchor_generator.ratios", list[float]) for head in ("bbox_head", "rpn_head")),
    *(("anchor_scales", f"{head}.anchor_generator.scales", list[float]) for head in ("bbox_head", "rpn_head")),
    ("octave_base", "bbox_head.anchor_generator.octave_base_scale", float),
    ("octave_steps", "bbox_head.anchor_generator.scales_per_octave", int),
]


@command(ImportOptions)
@torch.random.fork_rng([])  # its random weights are replaced
def import_checkpoint(options: ImportOptions) -> Path:
    """Turns a checkpoint of the papers' MMDetection code into a folder that `from_pretrained` opens.

    Args:
        file: A .pth file of the AODRaw or RAWDet-7 code. Nothing in it is run.
        out: The model folder to write.

    Returns:
        That folder.

    Example:
        >>> rawdet_hf.import_checkpoint("epoch_48.pth", out="models/cascade")
    """
    out = options.out
    wanted = load_recipe(options.recipe) if options.recipe else None
    checkpoint = read_checkpoint(options.file)
    try:
        detector = find_detector(checkpoint.weights)
        if detector is None and any(name.startswith("neck.") for name in checkpoint.weights):
            raise RawDetError(f"its detector is none of {', '.join(MMDET_TYPES)}; only those can be imported")
        found = (detector or (wanted and wanted.detector), find_backbone(checkpoint.weights))
        if wanted and found != (wanted.detector, wanted.backbone):
            held = f"{detector} on {found[1]}" if detector else f"a {found[1]} backbone"
            raise RawDetError(f"it holds {held}, which is not {options.recipe}; name its own recipe, or none")
        model, inputs = _detector(detector, checkpoint, options) if detector else _backbone(checkpoint, options)
        processor = new_processor(replace(inputs.recipe, detector=detector or ""), PROTOCOL, model.config.num_labels)
    except RawDetError as error:
        raise RawDetError(f"{options.file}: {error}") from None
    settings = inputs.settings
    if processor.demosaic and settings.curve == "gamma" and settings.gamma:
        processor = processor.changed(resample_gamma=settings.gamma)  # AODRaw's code resizes after its curve
    attach_provenance(model, Provenance(inputs.datasets, command="import"))
    with staged(out) as folder:
        model.save_pretrained(folder)
        processor.save_pretrained(folder)

    what = f"{detector} on {found[1]} with {model.config.num_labels} classes" if detector else f"{found[1]} backbone"
    depth = "" if settings.curve == "srgb" else f", {settings.bits} bits" if settings.bits else ", unquantized"
    gammas = "".join(f", γ {name} {value:.3g}" for name, value in model.quantizer.gammas().items())
    size = f"short side {processor.short_side}"
    show(f"{out}: {what}; curve {settings.curve}{depth}{gammas}; {size} (from {inputs.origin})")
    return out


def _detector(detector: str, checkpoint: MmengineFile, options: ImportOptions) -> tuple[Any, Inputs]:
    inputs = find_inputs(checkpoint, options)
    weights = {name: value for name, value in checkpoint.weights.items() if name not in RAWDET7_SCALARS}
    names = class_names(checkpoint, options, inputs, measure(detector, weights)["num_labels"])
    model = build_detector(
        detector,
        weights,
        **label_fields(names),
        quantizer=asdict(inputs.settings),
        protocol=PROTOCOL,
        **_config_fields(detector, checkpoint.config.get("model")),
    )
    if inputs.gammas:
        model.quantizer.log_gamma.detach().copy_(torch.tensor(inputs.gammas, dtype=torch.float64).log())
    return model, inputs


def _backbone(checkpoint: MmengineFile, options: ImportOptions) -> tuple[Any, Inputs]:
    """These files do not record their input, so it is the one that detectors give them."""
    inputs = find_inputs(replace(checkpoint, config={}), replace(options, recipe=options.recipe or AODRAW))
    backbone = find_backbone(checkpoint.weights)
    config = RawBackboneConfig(backbone=backbone, quantizer=asdict(inputs.settings), protocol=PROTOCOL)
    if head := head_weights(checkpoint.weights):  # `rawdet evaluate` scores a backbone through it
        config.update(label_fields(default_class_names(len(head["weight"]))))
        model: Any = RawBackboneForImageClassification(config)
        check_fit(head, model.classifier.state_dict(), "its classifier does not fit", "use an unedited checkpoint")
        model.classifier.load_state_dict(head)
    else:
        model = RawBackboneModel(config)
    weights = {name.removeprefix("backbone."): value for name, value in checkpoint.weights.items()}
    model.backbone.load_weights(model.backbone.adapt(weights), "it")
    return model, inputs if options.recipe else replace(inputs, origin="AODRaw's recipes")


def _config_fields(detector: str, model: Any) -> dict[str, Any]:
    """What the file's `model` config sets. Models that have our tensors but would compute otherwise are refused."""
    if (kind := lookup(model, "type")) not in (None, MMDET_TYPES[detector]):
        raise RawDetError(
            f"its detector is {kind}, which is none of {', '.join(MMDET_TYPES)}; only those can be imported"
        )
    if lookup(model, "backbone.style") == "caffe":
        raise RawDetError("its ResNet is Caffe's, which strides elsewhere; only the PyTorch style can be imported")
    fields = {}
    for name, path, hint in _FIELDS:
        if (value := lookup(model, path)) is not None:
            try:
                fields[name] = msgspec.convert(value, hint)
            except msgspec.ValidationError as error:
                raise RawDetError(f"its config has a bad model.{path} ({error}); use an unedited checkpoint") from None
    if "octave_base" in fields:
        steps = min(fields.get("octave_steps", 1), 16)
        fields["anchor_scales"] = [fields["octave_base"] * 2 ** (step / steps) for step in range(steps)]
    for name in fields.keys() & {"image_mean", "image_std"}:
        fields[name] = [value / 255 for value in fields[name]]
    return {name: value for name, value in fields.items() if hasattr(DETECTORS[detector].config_class, name)}
