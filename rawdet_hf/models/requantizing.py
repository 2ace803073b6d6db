"""Giving a trained model another curve, bit depth or γ."""

from dataclasses import asdict, replace
from typing import Any

from rawdet_hf.frontends.quantizer import Quantizer
from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.utils.errors import RawDetError


def change_quantizer(model: Any, **changes: Any) -> None:
    """`changes` are fields of `QuantizerSettings`. The others stay, unless the curve changes."""
    settings = model.quantizer.settings
    if changes.get("curve", settings.curve) != settings.curve:
        settings = QuantizerSettings(changes["curve"], settings.bits)  # one curve's γ means nothing to another
    settings = replace(settings, **changes)
    if "gamma" in changes and not settings.has_gamma:
        raise RawDetError(f"the curve {settings.curve} has no γ; leave out --gamma, or use --curve gamma or log-gamma")
    set_quantizer(model, settings, keep_learned="gamma" not in changes)


def set_quantizer(model: Any, settings: QuantizerSettings, keep_learned: bool) -> None:
    """What was learned is kept only while it means the same: under the same curve, for the same groups."""
    old, new = model.quantizer, Quantizer(settings).to(model.device).train(model.training)
    if keep_learned and (old.settings.curve, old.settings.gamma_groups) == (settings.curve, settings.gamma_groups):
        new.load_state_dict(old.state_dict())
    model.quantizer, model.config.quantizer = new, asdict(settings)
