"""How a model runs: its device, its precision, and compiling."""

from typing import Any

import torch
from torch import nn

from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.options import choose_device

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
DENSE_PARTS = ("backbone", "neck", "head")


def mapped_device(device_map: Any) -> torch.device | None:
    """The one device that transformers' `device_map` names. Layers read each other's weights, so none is split off."""
    if device_map is None:
        return None
    if device_map in ("auto", "balanced", "balanced_low_0", "sequential"):
        return choose_device(None)
    try:
        (device,) = set(map(torch.device, device_map.values() if isinstance(device_map, dict) else [device_map]))
    except (RuntimeError, TypeError, ValueError):
        raise RawDetError(
            f'device_map={device_map!r} does not name one device of this machine; use "auto", "cpu" or "cuda:0"'
        ) from None
    return device


def named_dtype(dtype: torch.dtype | str) -> torch.dtype:
    """transformers takes "bfloat16" for torch.bfloat16."""
    known = {str(kind).removeprefix("torch."): kind for kind in DTYPES.values()}
    if (name := str(dtype).removeprefix("torch.")) not in known:
        raise unknown_name("dtype", name, ["auto", *known])
    return known[name]


def choose_precision(precision: str, device: torch.device) -> str:
    """Resolves "auto" to the fastest precision that the hardware computes natively."""
    if precision in DTYPES:
        return precision
    if precision != "auto":
        raise unknown_name("precision", precision, ["auto", *DTYPES])
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16"):
        return "bf16"
    return "fp32"


def autocast(device: torch.device, precision: str) -> torch.autocast:
    if precision == "fp32":
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, DTYPES[precision])


def compile_dense_parts(model: nn.Module, **options: Any) -> None:
    """Compiles them in place, for frames of any size. `options` are torch.compile's.

    A whole step is one graph too, but a new one for each frame size and box count, of which a recipe meets hundreds.
    """
    parts = [part for name, part in model.named_children() if name in DENSE_PARTS]
    if not parts:
        raise RawDetError("a stock transformers detector is not compiled; leave out --compile")
    for part in parts:
        part.compile(dynamic=True, **options)
