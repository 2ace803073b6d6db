"""The codes that float64 gives, from float32 passes over the frames.

float32 alone would misplace one code in a few hundred at 16 bits, and consumer GPUs run float64 at 1/64 of their rate.
So float32 only finds the threshold that is nearest to a count, and a float64 table says on which side of it it lies.
"""

import torch
from torch import Tensor

from rawdet_hf.frontends.curves import PaperCurve

# Less this share of itself, any float32 rounds to the one before it. ONNX has no `nextafter`.
LAST_PLACE = 0.6 * torch.finfo(torch.float32).eps


@torch.no_grad()
def floor_exactly(estimates: Tensor, counts: Tensor, curve: PaperCurve, top: int) -> Tensor:
    """floor(curve(counts) · top), written over B×4×H×W float32 `estimates` of the product that are within ½ of it."""
    nearest, table = estimates.round_(), _last_counts_under(curve, top)
    starts = torch.arange(0, table.numel(), top + 1, device=table.device, dtype=torch.int32).view(-1, 4, 1, 1)
    index = nearest.int().clamp_(0, top).add_(starts)  # a γ that has diverged must end as a NaN, not as a bad index
    limits = table.flatten().index_select(0, index.flatten()).view(counts.shape)
    return nearest.sub_(limits.ge_(counts))


def _last_counts_under(curve: PaperCurve, top: int) -> Tensor:
    """B×4×1×(top + 1): for each code, the greatest float32 count that gets a lower one."""
    codes = torch.arange(top + 1, device=curve.span.device, dtype=curve.span.dtype)
    # The inverse finds the nearest float32. Only the curve itself can tell how that one rounds.
    closest = curve.counts_at(codes / top).float()
    reaches = curve(closest.to(codes.dtype)) * top >= codes
    limits = (closest - closest.abs() * LAST_PLACE).where(reaches, closest)
    return limits.masked_fill(codes == 0, -torch.inf)
