"""RAWDet-7's curves: linear or logarithmic, perhaps stretched over a frame's range, perhaps raised to γ."""

from typing import NamedTuple

import torch
from torch import Tensor

# Less this share of itself, any float32 rounds to the one before it. ONNX has no `nextafter`.
LAST_PLACE = 0.6 * torch.finfo(torch.float32).eps


class PaperCurve(NamedTuple):
    """Each frame's own curve, in the dtype of its tensors."""

    black: Tensor  # B×4×1×1
    span: Tensor  # B×4×1×1: white less black
    is_log: bool
    gammas: Tensor | None = None  # B×1×1×1
    stretch: tuple[Tensor, Tensor] | None = None  # B×1×1×1: a log's lowest `unit` value in a frame, and their range

    def stretched(self, extremes: Tensor) -> "PaperCurve":
        """From B×4×1×2 counts: each plane's least and greatest."""
        lows, highs = self.unit(extremes.to(self.span.dtype)).chunk(2, -1)
        low = lows.amin(1, keepdim=True)
        return self._replace(stretch=(low, (highs.amax(1, keepdim=True) - low).clamp(min=1e-12)))

    def __call__(self, counts: Tensor) -> Tensor:
        """B×4×H×W in 0–1."""
        values = self.unit(counts)
        if self.stretch is not None:
            low, width = self.stretch
            values = ((values - low) / width).clamp(0, 1)
        # pow defines its gradient in γ at a base of 0, which exp(γ·log u) would not.
        return values if self.gammas is None else values**self.gammas

    def unit(self, counts: Tensor) -> Tensor:
        """From black at 0 to white at 1, before any stretch or γ."""
        signal = self._signal(counts)
        if not self.is_log:
            return signal.div_(self.span)
        # Two kernels may round one logarithm differently, and white must reach the top code.
        return (signal.log1p() / self.span.log1p()).masked_fill_(signal == self.span, 1)

    def counts_at(self, values: Tensor) -> Tensor:
        """The inverse: B×4×1×K counts for K values in 0–1."""
        return self.black + self._signal_at(values if self.gammas is None else values ** (1 / self.gammas))

    def in_float32(self, counts: Tensor) -> Tensor:
        """What a float64 curve gives, to float32's relative accuracy, with no float64 pass over the frames.

        Distances are taken from the count at which the curve leaves 0, since a difference of logarithms would cancel.
        """
        start, end = self._signal_at(torch.arange(2, device=counts.device, dtype=self.span.dtype)).chunk(2, -1)
        origin = self.black + start
        coarse = origin.float()
        if self.stretch is not None:
            # The darkest count must give exactly 0, since a power below 1 would magnify the rounding of the inverse.
            count, low = coarse.to(origin.dtype).maximum(self.black), self.stretch[0]
            origin = count.where((self.unit(count) - low).abs() <= low * 4 * torch.finfo(low.dtype).eps, origin)
        values = (counts - coarse).sub_((origin - coarse).float())
        reach = (end - start).float()
        if self.stretch is not None:  # ln(1 + x) − ln(1 + start) = ln(1 + (x − start) / (1 + start))
            values, reach = values.div_((1 + start).float()), reach / (1 + start).float()
        if self.is_log:
            values, reach = _log1p(values.clamp_(0.0, torch.finfo(values.dtype).max)), _log1p(reach)
        values = values.div_(reach.where(reach > 0, torch.inf)).clamp_(0, 1)  # a frame that is all white has no range
        return values if self.gammas is None else values ** self.gammas.float()

    def _signal(self, counts: Tensor) -> Tensor:
        return (counts - self.black).clamp_(min=0).clamp_(max=self.span)

    def _signal_at(self, values: Tensor) -> Tensor:
        if self.stretch is not None:
            low, width = self.stretch
            values = low + values * width
        return (values * self.span.log1p()).expm1().minimum(self.span) if self.is_log else values * self.span


def _log1p(values: Tensor) -> Tensor:
    """Takes back what the sum rounds off. ONNX has no such operator, and a CPU's can take ten times as long."""
    sums = values + 1
    return sums.log().addcdiv_((sums - 1).sub_(values), sums, value=-1)


@torch.no_grad()
def floor_exactly(estimates: Tensor, counts: Tensor, curve: PaperCurve, top: int) -> Tensor:
    """floor(curve(counts) · top) as float64 gives it, written over B×4×H×W `estimates` that are within ½ of it.

    float32 alone would misplace one code in a few hundred at 16 bits, and consumer GPUs run float64 at 1/64 of their
    rate. So float32 only finds the threshold that is nearest to a count, and a float64 table says on which side.
    """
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
