"""A RAW backbone brings its architecture and its input curve into a detection recipe."""

import sys
from typing import Any

from rawdet_hf.hub.config import RAW_BACKBONE, peek_config

INPUT_OPTIONS = ("curve", "bits", "gamma", "log_range")


def with_backbone_settings(inherited: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`changes` are one file's options, or the flags. What they set beside `backbone_weights` outranks the backbone."""
    source = changes.get("backbone_weights", "imagenet")
    if source in ("imagenet", "random") or (config := peek_config(source)).get("model_type") != RAW_BACKBONE:
        return changes
    own, quantizer = {"backbone": config.get("backbone", "r50")}, config.get("quantizer") or {}
    if changes.get("curve", quantizer.get("curve")) == quantizer.get("curve"):
        own |= {name: quantizer[name] for name in INPUT_OPTIONS if name in quantizer}
        if inherited.get("bits") in (config.get("random_bits") or ()):
            own.pop("bits", None)  # it knows the recipe's depth too
    replaced = [name for name in own if name not in changes and inherited.get(name, own[name]) != own[name]]
    if replaced:
        flags = " ".join(f"--{name.replace('_', '-')} {str(own[name]).lower()}" for name in replaced)
        print(f"{source} was pre-trained with {flags}, so this run uses that", file=sys.stderr)
    return own | changes
