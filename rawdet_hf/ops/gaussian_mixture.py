"""PAA's choice of positives (Kim and Lee 2020), with the Gaussian mixtures of all objects fitted together."""

import math

import torch
from torch import Tensor

from rawdet_hf.ops.assignment import BACKGROUND

# scikit-learn's defaults, with which the method was published.
MAX_STEPS, TOLERANCE, VARIANCE_FLOOR = 100, 1e-3, 1e-6


@torch.no_grad()
def keep_likely_positives(
    matches: Tensor, losses: Tensor, levels: Tensor, level_count: int, object_count: int, per_level: int = 9
) -> Tensor:
    """Turns B×N matches into background, except those in each object's low-loss cluster.

    An object's candidates are its `per_level` lowest-loss anchors on each level.
    """
    batch, anchor_count = matches.shape
    # Sorted by object, level and loss, the candidates are the first few of each run.
    by_loss = losses.argsort(dim=1)
    runs = torch.where(matches >= 0, matches * level_count + levels, -1)
    sorted_runs, by_run = runs.gather(1, by_loss).sort(dim=1, stable=True)
    run_ids = torch.arange(object_count * level_count + 1, device=matches.device).repeat(batch, 1)
    starts = torch.searchsorted(sorted_runs, run_ids)[..., None]
    places = starts[:, :-1] + torch.arange(per_level, device=matches.device)
    real = (places < starts[:, 1:]).flatten(1)
    candidates = by_loss.gather(1, by_run.gather(1, places.flatten(1).clamp(max=anchor_count - 1)))

    values = losses.gather(1, candidates).masked_fill(~real, torch.inf).view(batch * object_count, -1)
    chosen = _low_cluster(values).view(batch, -1)
    votes = torch.zeros_like(matches).scatter_add(1, candidates, chosen.long())
    return matches.masked_fill((matches >= 0) & (votes == 0), BACKGROUND)


# An operator, so that a compiler does not unroll the fit.
@torch.library.custom_op("rawdet::low_cluster", mutates_args=())
def _low_cluster(losses: Tensor) -> Tensor:
    """M×K losses, infinite on padding → which belong to the lower Gaussian and are at most its likeliest member."""
    real = losses.isfinite()
    values, count = losses.masked_fill(~real, 0), real.sum(-1, keepdim=True)
    shares = real / count.clamp(min=1)
    # 3×2×M×1: the weight, mean and variance of the two components
    means = torch.stack([values.masked_fill(~real, values.amax()).amin(-1, True), values.amax(-1, True)])
    fit = torch.stack([torch.full_like(means, 0.5), means, torch.ones_like(means)])
    running, likelihood = count >= 2, torch.full_like(means[0], -torch.inf)
    for _ in range(MAX_STEPS):
        # Asking costs nothing on a CPU. An accelerator runs every step rather than make the host wait.
        if losses.device.type == "cpu" and not running.any():
            break
        joint = _log_joint(values, fit)
        density = torch.logaddexp(joint[0], joint[1])
        members = (joint - density).exp() * shares
        weights = members.sum(-1, True) + 1e-12
        means = (members * values).sum(-1, True) / weights
        variances = (members * (values - means).square()).sum(-1, True) / weights + VARIANCE_FLOOR
        fit = torch.where(running, torch.stack([weights, means, variances]), fit)
        previous, likelihood = likelihood, (density * shares).sum(-1, True)
        running = running & ((likelihood - previous).abs() >= TOLERANCE)
    joint = _log_joint(values, fit)
    low = (joint[0] >= joint[1]) & real & (count >= 2)
    likeliest = torch.logaddexp(joint[0], joint[1]).masked_fill(~low, -torch.inf).argmax(-1, True)
    return low & (values <= values.gather(-1, likeliest))


@_low_cluster.register_fake
def _(losses: Tensor) -> Tensor:
    return torch.empty_like(losses, dtype=torch.bool)


def _log_joint(values: Tensor, fit: Tensor) -> Tensor:
    weights, means, variances = fit
    return weights.log() - ((values - means).square() / variances + (2 * math.pi * variances).log()) / 2
