"""The optimizer, its schedule, and the moving average of the weights."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from rawdet_hf.training.options import Optimization
from rawdet_hf.utils.errors import RawDetError

AUTO_RATE_SHARE = 0.2  # `auto` starts near its best, and wanders off at a rate that takes γ from 1 to 0.25
NORMS = (nn.LayerNorm, nn.GroupNorm, nn.modules.batchnorm._BatchNorm)
ISP_ADAMW_RATE = 1e-3  # a frozen recipe's rate suits γ, and would wreck a network
RECONSTRUCTION_RATE = 2e-5  # it is trained already, and a detector's gradient is far noisier than its own loss's


def build_optimizer(model: nn.Module, options: Optimization) -> torch.optim.Optimizer:
    """Each group records its `peak_lr`, which `rate_share` scales."""
    in_norms = {id(weight) for part in model.modules() if isinstance(part, NORMS) for weight in part.parameters()}
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    if not weights:
        raise RawDetError("nothing here can be trained; use --curve=gamma, log-gamma or auto, or run `rawdet evaluate`")
    for key in options.rate_scales:
        if not any(key in name for name in weights):
            raise RawDetError(
                f"--rate-scales names {key!r}, which is in no trainable weight's name; check the spelling"
            )
    quantizer_share = AUTO_RATE_SHARE if any("quantizer.reconstruction" in name for name in weights) else 1
    members = defaultdict(list)
    for name, weight in weights.items():
        is_norm = id(weight) in in_norms or "position_bias_table" in name
        exempt = {"nothing": False, "norms": is_norm, "vectors": is_norm or weight.ndim <= 1}[options.no_decay]
        if name.startswith("quantizer.reconstruction.network."):
            members[_rate_scale(name, options) * min(options.learning_rate, RECONSTRUCTION_RATE), 0.0].append(weight)
        elif name.startswith("quantizer."):
            members[options.gamma_learning_rate or options.learning_rate * quantizer_share, 0.0].append(weight)
        elif name.startswith("isp."):
            default = min(options.learning_rate, ISP_ADAMW_RATE if options.optimizer == "adamw" else math.inf)
            members[options.isp_learning_rate or default, 0.0].append(weight)
        else:
            members[_peak_rate(model, name, options), 0.0 if exempt else options.weight_decay].append(weight)
    groups = [
        {"params": params, "lr": rate, "peak_lr": rate, "weight_decay": decay}
        for (rate, decay), params in members.items()
    ]
    if options.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, momentum=options.momentum, nesterov=options.nesterov, fused=True)
        # Fused SGD would make these unfilled, and leave them so if fp16's scaler skipped the first step.
        for weight in weights.values() if options.momentum else ():
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return optimizer
    return torch.optim.AdamW(groups, betas=(options.momentum, 0.999), fused=True)


def rate_share(step: int, steps: int, options: Optimization) -> float:
    """The share of the peak rate at `step`, counted from 0."""
    warmup = min(options.warmup_steps, steps // 4)
    share = options.warmup_start + (1 - options.warmup_start) * step / warmup if step < warmup else 1.0
    if options.schedule == "cosine":
        return share * (1 + math.cos(math.pi * step / steps)) / 2
    if options.schedule == "step":
        return share * 0.1 ** sum(step >= round(milestone * steps) for milestone in options.milestones)
    return share


def _rate_scale(name: str, options: Optimization) -> float:
    return next((scale for key, scale in options.rate_scales.items() if key in name), 1.0)


def _peak_rate(model: nn.Module, name: str, options: Optimization) -> float:
    rate = options.learning_rate * _rate_scale(name, options)
    backbone = getattr(model, "backbone", None)
    if backbone is None or options.layer_decay == 1:
        return rate
    return rate * options.layer_decay ** (backbone.num_layers - 1 - backbone.layer_id(name))


class WeightAverage:
    """With no `decay` it holds nothing and changes nothing."""

    def __init__(self, model: nn.Module, decay: float | None) -> None:
        # Only what is saved, so that a frozen detector or a teacher is not copied.
        tensors = [value for value in model.state_dict().values() if value.is_floating_point()] if decay else []
        self.decay, self.live = decay or 0.0, nn.ParameterList(nn.Parameter(value, False) for value in tensors)
        self.ema = ModelEmaV3(self.live)

    def update(self, step: int) -> None:
        if self.live:
            self.ema.decay = min(self.decay, (1 + step) / (10 + step))  # a short run must not end near its random start
            self.ema.update(self.live)

    def apply(self) -> None:
        self.live.load_state_dict(self.ema.module.state_dict())

    @contextmanager
    def applied(self) -> Iterator[None]:
        trained = copy.deepcopy(self.live.state_dict())
        self.apply()
        yield
        self.live.load_state_dict(trained)

    def state_dict(self) -> dict[str, list[Tensor]]:
        return {"averages": list(self.ema.module.state_dict().values())}

    def load_state_dict(self, state: dict[str, list[Tensor]]) -> None:
        self.ema.set(nn.ParameterList(state["averages"]))
