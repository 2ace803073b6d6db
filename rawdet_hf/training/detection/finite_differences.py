"""A quantizer's gradient from two forward passes, in place of a backward one.

Through a frozen detector the straight-through gradient is mostly noise, with outliers fifty times the usual size,
and it says nothing on a frame whose codes are all 0. The loss on either side of the present γ has neither fault, and
stores no activations.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from rawdet_hf.frontends.auto.network import Network
from rawdet_hf.models.base import RawDetector, RawDetectorOutput
from rawdet_hf.training.accumulation import terms_and_divisors
from rawdet_hf.training.devices import same_draws

REACH = 0.25  # how far to either side; in log γ, so about a quarter of γ
SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32}


class Probed(nn.Module):
    """Stands for a detector in the loop. Its loss has the probed slope as its gradient."""

    def __init__(self, model: RawDetector) -> None:
        super().__init__()
        self.quantizer = model.quantizer
        for part in self.quantizer.modules():
            if isinstance(part, Network):  # two passes tell nothing of so many weights
                part.requires_grad_(False)
        self._models = [model.eval()]  # in a list, so that only the quantizer is shared between processes

    def forward(self, **inputs: Tensor) -> RawDetectorOutput:
        weights = {name: weight for name, weight in self.quantizer.named_parameters() if weight.requires_grad}
        shares = self.quantizer.gamma_shares(inputs["groups"])
        with same_draws(shares.device):  # every pass of a step probes in one direction
            signs = {name: torch.randint_like(weight, 2) * 2 - 1 for name, weight in weights.items()}
        sums: Any = 0
        totals: Any = 0
        for share in shares.unique(dim=0):  # frames of another γ would only add noise to this one's slope
            frames = (shares == share).all(1)
            signs["log_gamma"] = share.sign()
            chosen = {name: _of_frames(value, frames) for name, value in inputs.items()}
            sides = [self._outputs(chosen, weights, signs, reach) for reach in (REACH, -REACH)]
            (above, divisors), (below, others) = (terms_and_divisors(side, len(chosen["groups"])) for side in sides)
            divisors = (divisors + others) / 2
            offset = sum((signs[name] * (w - w.detach())).sum() for name, w in weights.items())  # 0, with a gradient
            sums = sums + divisors.clamp(min=1) * ((above + below) / 2 + offset * (above - below) / (2 * REACH))
            totals = totals + divisors
        terms, names = sums / totals.clamp(min=1), sides[0].loss_dict
        return RawDetectorOutput(
            terms.sum(), dict(zip(names, terms, strict=True)), loss_divisors=dict(zip(names, totals, strict=True))
        )

    @torch.no_grad()
    def _outputs(
        self, inputs: dict[str, Tensor], weights: dict[str, Any], signs: dict[str, Tensor], reach: float
    ) -> Any:
        moved = {f"quantizer.{name}": weight + reach * signs[name] for name, weight in weights.items()}
        with same_draws(inputs["groups"].device):  # both sides sample the same regions
            return functional_call(self._models[0], moved, kwargs=inputs, tie_weights=False)


def _of_frames(values: Tensor, frames: Tensor) -> Tensor:
    """CUDA cannot index wide unsigned counts, so their bits pass as signed ones."""
    return values.view(SIGNED.get(values.dtype, values.dtype))[frames].view(values.dtype)
