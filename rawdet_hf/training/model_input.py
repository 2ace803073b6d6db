"""A trained model brings its own quantizer and sizes into a run. Only the user's own words outrank them."""

from dataclasses import asdict
from typing import Any

import msgspec

from rawdet_hf.frontends.settings import QuantizerSettings, as_saved
from rawdet_hf.hub.config import peek_config, peek_processor
from rawdet_hf.sensor.readouts import READOUT_SETTINGS, overridden, settled
from rawdet_hf.training.options import Recipe
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.options import convert_values

OF_ONE_CURVE = ("gamma", "learn_gamma")  # they mean nothing to another
_QUANTIZER = ("curve", "bits", "learn_gamma", "gamma_mode", "log_range", "auto_version")


def with_model_input(values: dict[str, Any], stated: set[str]) -> dict[str, Any]:
    """`stated` are the options that flags or the user's recipe files set. It gains those that the model does."""
    config = peek_config(values["model"])
    if not str(config.get("model_type")).startswith("rawdet") or not isinstance(config.get("quantizer") or {}, dict):
        return values
    quantizer = asdict(QuantizerSettings()) | as_saved(config.get("quantizer") or {})
    processor = peek_processor(values["model"])
    curve = values.get("curve", QuantizerSettings.curve)
    if quantizer["curve"] == "srgb" and curve != "srgb":
        return values
    own = {name: quantizer[name] for name in _QUANTIZER} | {"gamma": None}  # which keeps the model's, learned or not
    if values.get("detector") == "frozen":  # only the quantizer can train
        del own["learn_gamma"]
        if quantizer["curve"] in ("linear", "log") and not (config.get("isp") or values.get("isp")):
            del own["curve"], own["gamma"]
    if "curve" in stated and curve != quantizer["curve"]:
        own |= {"learn_gamma": True}
    own |= {"short_side": processor["short_side"]} if "short_side" in processor else {}
    if all(isinstance(processor.get(name), int) and processor[name] for name in ("short_side", "max_long_side")):
        own["max_aspect"] = processor["max_long_side"] / processor["short_side"]
    try:
        msgspec.convert(quantizer, QuantizerSettings)
        own = {name: value for name, value in own.items() if name not in stated}
        if settled(processor):
            own |= overridden(settled(processor), {name: values[name] for name in READOUT_SETTINGS if name in stated})
        values = values | convert_values(Recipe, own)
        stated.update(own)
        return values
    except (msgspec.ValidationError, RawDetError):
        return values  # loading the model names what is wrong with it
