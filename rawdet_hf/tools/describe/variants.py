"""The forms in which a frame is shown to the describer."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from rawdet_hf.data.build.quantized import CURVES, FrameQuantizer, StoredQuantizer, config_name, stored_quantizer
from rawdet_hf.data.labels.alignment import has_border
from rawdet_hf.data.storage.info import DatasetInfo
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.resizing import centre_crop
from rawdet_hf.utils.errors import RawDetError, unknown_name

FULL, HALF, MATCHED = "srgb", "srgb-half", "srgb-matched"  # the last is as small as the stored RAW planes
Variants = dict[str, StoredQuantizer | None]  # None for those made from the sRGB picture


def choose_variants(typed: Sequence[str], gamma: str | float | None, info: DatasetInfo) -> Variants:
    """By default the paper's, with plain log where there is no γ. `NAME=γ` gives one variant a γ of its own."""
    curves = ("linear", "log-gamma" if gamma else "log")
    words = [word for entry in typed for word in ([entry] if "=" in entry else entry.split(",")) if word.strip()]
    variants: Variants = {FULL: None}
    for word in words or [HALF, *(f"{curve}-{bits}bit" for curve in curves for bits in (4, 6, 8))]:
        name, _, own_gamma = word.partition("=")
        name = name.strip().lower().replace("_", "-")
        if own_gamma and "gamma" not in name:
            raise RawDetError(f"{name} has no γ; leave out ={own_gamma}")
        if name in (FULL, HALF, MATCHED):
            variants[name] = None
            continue
        if not re.fullmatch(rf"({'|'.join(CURVES)})-[1-8]-?bits?", name):
            raise unknown_name("variant", name, [HALF, MATCHED, *(f"{c}-{b}bit" for c in CURVES for b in (4, 6, 8))])
        name, chosen = config_name(name), own_gamma or gamma
        is_prepared = name in info.quantizers and not (chosen and "gamma" in name)
        stored = info.quantizers[name] if is_prepared else stored_quantizer(name, chosen, "sensor", info.protocol)
        if variants.setdefault(name, stored) != stored:
            raise RawDetError(f"{name} is named twice, with different γ; run this once for each")
    if gamma and not any("gamma" in name for name in variants):
        raise RawDetError("--gamma applies to the gamma variants; name one, as in --variants=log-gamma-4bit")
    return variants


def variant_picture(
    name: str, stored: StoredQuantizer | None, srgb: Image.Image, raw: Callable[[], RawFrame]
) -> Image.Image:
    """Codes are stretched to 0–255 and otherwise shown as they are, as a detector gets them."""
    if name == FULL:
        return srgb
    if name == HALF:
        return srgb.reduce(2)
    frame, size = raw(), (srgb.height, srgb.width)
    if has_border(frame.size, size):
        frame = centre_crop(frame, size)
    if stored is None:
        return srgb.resize(frame.planes.shape[:0:-1], Image.Resampling.BOX)
    levels = np.linspace(0, 255, 2 ** stored["settings"]["bits"]).round().astype(np.uint8)
    return Image.fromarray(levels[FrameQuantizer(stored)(frame)])
