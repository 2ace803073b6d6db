"""sRGB classifiers from timm or transformers, in our modules, and the batches that they and their students take."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import torch
from timm.data import ImageNetInfo
from torch import Tensor

from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.hub.config import class_names_of, label_fields
from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneForImageClassification
from rawdet_hf.models.backbones.weights import Weights, read_weights
from rawdet_hf.utils.errors import RawDetError

TEACHERS = {
    "convnext-t": "timm/convnext_tiny.fb_in1k",
    "swin-t": "timm/swin_tiny_patch4_window7_224.ms_in1k",
    "r18": "timm/resnet18.tv_in1k",
    "r50": "timm/resnet50.tv_in1k",
}
IMAGENET_CLASSES = 1000
_HEAD = re.compile(r"(?:head\.fc|head|fc|classifier|classifier\.1)\.(weight|bias)")


@torch.random.fork_rng([])  # its random weights are replaced
def load_teacher(source: str, backbone: str | None = None) -> RawBackboneForImageClassification:
    """Frozen, in evaluation mode. With no `backbone`, the weights tell which it is."""
    weights = read_weights(source)
    head = head_weights(weights)
    if not head or any(name.startswith("backbone.") for name in weights):
        raise RawDetError(f"{source} is no sRGB classifier of timm or transformers; name one such as {TEACHERS['r18']}")
    classes, width = head["weight"].shape
    has_windows = any("relative_position" in name for name in weights)
    found = "swin-t" if has_windows else {512: "r18", 2048: "r50"}.get(width, "convnext-t")
    config = RawBackboneConfig(
        backbone=backbone or found,
        quantizer=asdict(QuantizerSettings("srgb", None)),
        teacher=str(source),
        **label_fields(default_class_names(classes)),
    )
    teacher = RawBackboneForImageClassification(config)
    teacher.backbone.load_weights(teacher.backbone.adapt(weights), source)
    teacher.classifier.load_state_dict(head)
    return teacher.requires_grad_(False).eval()


def head_weights(weights: Mapping[str, Tensor]) -> Weights:
    """A classifier's last `weight` and `bias`, or nothing."""
    head = {match[1]: value for name, value in weights.items() if (match := _HEAD.fullmatch(name))}
    return head if len(head) == 2 and head["weight"].ndim == 2 else {}


def default_class_names(count: int) -> list[str]:
    return ImageNetInfo().label_descriptions() if count == IMAGENET_CLASSES else [f"LABEL_{i}" for i in range(count)]


def class_indices(names: Sequence[str], config: RawBackboneConfig) -> list[int] | None:
    """Where each of a dataset's classes is among a model's, or None if it has others.

    ImageNet's also go by their WordNet ids, by their numbers, and by descriptions that differ a little between copies.
    """
    known = class_names_of(config)
    if len(names) == len(known) and sum(a == b for a, b in zip(names, known, strict=True)) > 0.95 * len(known) >= 950:
        return list(range(len(known)))
    tables = [known]
    if known == default_class_names(IMAGENET_CLASSES):
        tables.append(ImageNetInfo().label_names())
        if len(names) == IMAGENET_CLASSES and all(name.isdecimal() for name in names):
            names, tables = [str(int(name)) for name in names], [list(map(str, range(IMAGENET_CLASSES)))]
    for table in tables:
        if names and set(names) <= set(table):
            return [table.index(name) for name in names]
    return None
