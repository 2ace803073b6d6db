"""The quantized configs: what their names mean, and the quantizer that writes them."""

import dataclasses
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from rawdet_hf.frontends.settings import LogRange, QuantizerSettings, as_saved
from rawdet_hf.hub.config import peek_config
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.files import read_json
from rawdet_hf.utils.kinds import Loaded
from rawdet_hf.utils.memory import release_freed_memory

CURVES = ("linear", "log", "gamma", "log-gamma", "auto")
MAX_BITS = 8  # the `Image` feature cuts deeper codes
UNQUANTIZED = ("raw", "srgb")
StoredQuantizer = dict[str, Any]  # `settings` holds the fields of QuantizerSettings, and `log_gamma` any learned values


def config_name(typed: str) -> str:
    name = typed.strip().lower().replace("_", "-")
    match = re.fullmatch(rf"({'|'.join(CURVES)})-([1-9][0-9]?)-?bits?", name)
    if match and int(match[2]) > MAX_BITS:
        raise RawDetError(f"{typed}: a picture holds {MAX_BITS} bits at most; prepare raw, and quantize with --bits")
    if not match and name not in UNQUANTIZED:
        raise unknown_name("config", typed, [*UNQUANTIZED, *(f"{curve}-4bit" for curve in CURVES)])
    return f"{match[1]}-{match[2]}bit" if match else name


def curve_of(config: str) -> str:
    return config.rpartition("-")[0]


def stored_quantizer(config: str, gamma: str | float | None, log_range: LogRange, protocol: str) -> StoredQuantizer:
    fields: dict[str, Any] = {"curve": curve_of(config), "bits": int(config[-4]), "learn_gamma": False}
    if "log" in config:
        fields["log_range"] = log_range
    log_gamma = None
    if "gamma" in config:
        if gamma is None:
            raise RawDetError(f"{config} needs a γ; give --gamma a number, or the folder of a run that learned one")
        try:
            fields["gamma"] = float(gamma)
        except ValueError:
            learned, log_gamma = _read_run(gamma, fields["curve"], protocol)
            fields |= {name: getattr(learned, name) for name in ("gamma_mode", "sensors", "log_range")}
    settings = QuantizerSettings(**fields)
    return {"settings": dataclasses.asdict(settings) | {"sensors": list(settings.sensors)}, "log_gamma": log_gamma}


def _read_run(run: Any, curve: str, protocol: str) -> tuple[QuantizerSettings, list[float]]:
    """`run` is a folder, or a `Loaded` model."""
    from safetensors import SafetensorError, safe_open

    folder = Path(run).expanduser()
    if not (isinstance(run, Loaded) or all((folder / name).is_file() for name in ("config.json", "model.safetensors"))):
        raise RawDetError(f"--gamma {run}: neither a number nor a run; give the folder that `rawdet train` wrote")
    config = peek_config(run) if isinstance(run, Loaded) else read_json(folder / "config.json")
    try:
        settings = QuantizerSettings(**config["quantizer"])
        if settings.curve != curve:
            raise RawDetError(f"{run} was trained with the {settings.curve} curve; use a run with --curve={curve}")
        if isinstance(run, Loaded):
            log_gamma = run.model.quantizer.log_gamma.tolist()
        else:
            with safe_open(folder / "model.safetensors", "pt") as weights:
                log_gamma = weights.get_tensor("quantizer.log_gamma").float().tolist()
    except (KeyError, TypeError, SafetensorError):
        raise RawDetError(f"{run}: holds no learned γ; give the folder that `rawdet train` wrote") from None
    if len(log_gamma) != len(settings.gamma_groups) or not all(map(math.isfinite, log_gamma)):
        raise RawDetError(f"{run}: its γ does not fit its config.json; train it again")
    if config.get("protocol", protocol) != protocol:
        raise RawDetError(f"{run} learned its γ under another protocol; add --protocol={config['protocol']}")
    return settings, log_gamma


class FrameQuantizer:
    """The models' own quantizer, for one frame at a time. Only this class waits for torch."""

    def __init__(self, stored: StoredQuantizer) -> None:
        import torch

        from rawdet_hf.frontends.quantizer import Quantizer

        self.quantizer = Quantizer(QuantizerSettings(**as_saved(stored["settings"])))
        if stored["log_gamma"] is not None:
            self.quantizer.load_state_dict({"log_gamma": torch.tensor(stored["log_gamma"])})

    def __call__(self, frame: RawFrame) -> np.ndarray:
        """uint8 h×w×3."""
        from rawdet_hf.data.collate import raw_batch

        codes = np.stack(list(self.quantizer.codes(raw_batch([frame]))[0].byte().numpy()), 2)
        release_freed_memory()  # else each frame adds 100 MB until its shard is written
        return codes
