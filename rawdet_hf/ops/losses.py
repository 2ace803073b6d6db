"""Loss terms for every anchor at once. Callers mask, sum and divide them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, distributed
from torch.nn import functional

from rawdet_hf.ops.assignment import IGNORED

FOCAL_ALPHA = 0.25
_ranks_in_step = True


def focal_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Sigmoid focal loss with γ = 2 (Lin et al. 2017), summed over classes: …×C logits and … classes → …."""
    own = own_logits(logits, classes)
    losses = (1 - FOCAL_ALPHA) * _as_absent(logits).sum(-1) + focal_gain(own) * (classes >= 0)
    return losses * (classes != IGNORED)


def focal_gain(logits: Tensor) -> Tensor:
    """What the focal loss of a logit rises by when its class is present rather than absent."""
    return FOCAL_ALPHA * _as_absent(-logits) - (1 - FOCAL_ALPHA) * _as_absent(logits)


def quality_focal_loss(logits: Tensor, classes: Tensor, quality: Tensor) -> Tensor:
    """As `focal_loss`, but the target of the present class is `quality` in 0–1 (Li et al. 2020)."""
    own = own_logits(logits, classes)
    present = functional.binary_cross_entropy_with_logits(own, quality, reduction="none")
    gain = present * (quality - own.sigmoid()).square() - _as_absent(own)
    return (_as_absent(logits).sum(-1) + gain * (classes >= 0)) * (classes != IGNORED)


def distribution_focal_loss(logits: Tensor, values: Tensor) -> Tensor:
    """Cross-entropy of …×bins logits against the two whole numbers around each value, weighted by nearness."""
    bins = torch.arange(logits.shape[-1], device=logits.device)
    nearness = (1 - (values[..., None] - bins).abs()).clamp(min=0)
    return -(logits.log_softmax(-1) * nearness).sum(-1)


def mean_over_ranks(value: Tensor, training: bool) -> Tensor:
    """A loss's divisor, shared by all processes. Outside training they may not be in step, so each keeps its own."""
    value = value.detach().float()
    if training and _ranks_in_step and distributed.is_available() and distributed.is_initialized():
        value = value / distributed.get_world_size()
        distributed.all_reduce(value)
    return value


@contextmanager
def ranks_apart() -> Iterator[None]:
    """For a training pass that the other processes may not finish."""
    global _ranks_in_step
    _ranks_in_step = False
    try:
        yield
    finally:
        _ranks_in_step = True


class MeanLosses(dict[str, Tensor]):
    """Loss terms that keep their divisors, so that the passes of a split batch can be weighted by them."""

    divisors: dict[str, Tensor]


def divided(sums: dict[str, Tensor], divisor: Tensor, **other_divisors: Tensor) -> MeanLosses:
    """Each sum over the divisor of its name, or else over `divisor`. A divisor under 1 counts as 1."""
    divisors = {name: other_divisors.get(name, divisor).detach() for name in sums}
    losses = MeanLosses({name: value / divisors[name].clamp(min=1) for name, value in sums.items()})
    losses.divisors = divisors
    return losses


def _as_absent(logits: Tensor) -> Tensor:
    # Scoring every class as absent and correcting one needs no one-hot targets, and half the passes over the logits.
    return functional.softplus(logits) * logits.sigmoid().square()


def own_logits(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(-1, classes.clamp(min=0)[..., None])[..., 0]
