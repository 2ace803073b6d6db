"""Sensor counts → a curve → N-bit codes → a picture."""

import math

import torch
from torch import Tensor, nn

from rawdet_hf.frontends.auto.exposure import DISPLAY_GAMMA, sample_grid
from rawdet_hf.frontends.auto.first import FirstAuto
from rawdet_hf.frontends.auto.reconstruction import Reconstruction
from rawdet_hf.frontends.batch import RawBatch, group_id, inside_frames
from rawdet_hf.frontends.curves import PaperCurve, floor_exactly
from rawdet_hf.frontends.geometry import at_picture_size, demosaiced, either, is_whole_mosaic
from rawdet_hf.frontends.settings import QuantizerSettings
from rawdet_hf.sensor.demosaic import interpolate
from rawdet_hf.sensor.readouts import READOUTS

TINY = 1e-20


class Quantizer(nn.Module):
    """Maps a `RawBatch` to B×3×H×W pictures in 0–1, through codes of `bits` bits.

    γ is held as its logarithm, so it is always positive and a step changes it by a ratio.
    """

    def __init__(self, settings: QuantizerSettings) -> None:
        super().__init__()
        self.settings = settings
        self._group_ids = [group_id(name) for name in settings.gamma_groups]
        if settings.has_gamma:
            start = settings.gamma or (DISPLAY_GAMMA if settings.curve == "auto" else 1.0)
            self.log_gamma = nn.Parameter(torch.full((len(settings.gamma_groups),), math.log(start)))
        if settings.curve == "auto":
            self.reconstruction = FirstAuto() if settings.auto_version == 1 else Reconstruction()
        self.requires_grad_(settings.learn_gamma)

    def gammas(self) -> dict[str, float]:
        if not self.settings.has_gamma:
            return {}
        return dict(zip(self.settings.gamma_groups, self.log_gamma.detach().exp().tolist(), strict=True))

    def gamma_shares(self, groups: Tensor) -> Tensor:
        """B×G: each γ's weight in each frame's. An unknown sensor or time of day takes the geometric mean of all."""
        ids = groups[:, 0 if self.settings.gamma_mode == "sensor" else 1]
        matches = torch.stack([ids == own for own in self._group_ids], 1)
        return torch.where(matches.any(1, keepdim=True), matches.float(), 1 / matches.shape[1])

    def forward(self, batch: RawBatch) -> Tensor:
        bits = self.settings.bits
        levels = None if bits is None or self.settings.curve == "srgb" else 2**bits
        planes = self._received(batch, levels)
        if self.settings.curve == "auto":
            whole = batch.whole_frames()
            samples = sample_grid(planes if whole is batch else self._received(whole, levels), whole.plane_sizes)
            pictures = self.reconstruction(planes, samples.detach(), levels, batch)
        else:
            pictures = self._paper_pictures(planes, levels, batch)
        return pictures if self.settings.gain == 1 else pictures * self.settings.gain

    def codes(self, batch: RawBatch, dithered: bool = True) -> Tensor:
        """B×3×H×W whole numbers from 0 to 2^bits − 1, in float32. Green is the floored mean of its two codes."""
        dither = self.dither(batch) if dithered and self.settings.curve == "auto" else None
        return _three_colours(self.photosite_codes(batch, dither), floored=True)

    def photosite_codes(self, batch: RawBatch, dither: Tensor | None = None) -> Tensor:
        """B×4×H×W: all that leaves the sensor. Gradients pass straight through the floor."""
        assert self.settings.bits is not None
        top = 2**self.settings.bits - 1
        if self.settings.curve == "auto":
            values = self._curve(batch)
            return _floor(values * (top + 1) if dither is None else dither.add(values, alpha=top + 1), top)
        counts = batch.counts.float()
        widest = torch.float32 if counts.device.type == "mps" else torch.float64  # Apple's GPUs have no float64
        curve = self._paper_curve(batch, counts, widest)
        values = curve.in_float32(counts)
        if not values.requires_grad:
            return floor_exactly(values.mul_(top), counts, curve, top)
        codes = floor_exactly(values.detach() * top, counts, curve, top)
        return codes.add_(values - values.detach(), alpha=top)

    def dither(self, batch: RawBatch) -> Tensor:
        """B×4×H×W: what the `auto` curve adds before the floor."""
        return self.reconstruction.dither(batch)

    def _received(self, batch: RawBatch, levels: int | None) -> Tensor:
        """B×4×H×W: all that the host has of the scene. Codes less any dither or, with no `levels`, values in 0–1."""
        with torch.autocast(batch.counts.device.type, enabled=False):
            if not levels:
                return self._curve(batch)
            if self.settings.curve != "auto":
                return self.photosite_codes(batch)
            dither = self.dither(batch)
            return self.photosite_codes(batch, dither).sub_(dither)

    def _paper_pictures(self, planes: Tensor, levels: int | None, batch: RawBatch) -> Tensor:
        """A mosaic with fewer quads than the picture has pixels is demosaiced, but for the benchmark's `skip`."""
        top = levels - 1 if levels else 1

        def by_quads() -> Tensor:
            colours = _three_colours(planes, floored=bool(levels))
            return at_picture_size(colours / top if levels else colours, batch)

        if batch.readouts is None or batch.sensor_sizes is None:
            return by_quads()
        is_smaller = (batch.sensor_sizes < batch.image_sizes).any(1)
        demosaics = is_whole_mosaic(batch) & is_smaller & (batch.readouts[:, 0] != READOUTS.index("skip"))
        return either(demosaics, lambda: demosaiced(planes, batch, _bilinear) / top, by_quads)

    def _curve(self, batch: RawBatch) -> Tensor:
        """B×4×H×W in 0–1, in float32."""
        counts = batch.counts.float()
        curve = self._paper_curve(batch, counts, torch.float32)
        if self.settings.curve != "auto":
            return curve(counts)
        gains = self.reconstruction.gains(curve.unit(sample_grid(*_whole_frames(batch, counts))), batch)
        logs = (counts - curve.black).mul_(gains / curve.span).clamp_(TINY, 1.0).log_()
        assert curve.gammas is not None
        return logs.mul_(curve.gammas).exp_()  # several times faster than pow

    def _paper_curve(self, batch: RawBatch, counts: Tensor, dtype: torch.dtype) -> PaperCurve:
        black = batch.black_level.to(dtype)[:, :, None, None]
        span = batch.white_level.to(dtype)[:, None, None, None] - black
        is_log = self.settings.curve in ("log", "log-gamma")
        gammas = self._frame_gammas(batch, dtype) if self.settings.has_gamma else None
        curve = PaperCurve(black, span, is_log, gammas)
        stretches = is_log and self.settings.log_range == "frame"
        return curve.stretched(_extremes(*_whole_frames(batch, counts))) if stretches else curve

    def _frame_gammas(self, batch: RawBatch, dtype: torch.dtype) -> Tensor:
        """B×1×1×1."""
        groups = torch.full_like(batch.image_sizes, group_id(None)) if batch.groups is None else batch.groups
        return (self.gamma_shares(groups) * self.log_gamma).sum(1).to(dtype).exp()[:, None, None, None]


def _whole_frames(batch: RawBatch, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The counts and sizes that statistics come from: never a tile's own."""
    whole = batch.whole_frames()
    return counts if whole is batch else whole.counts.to(counts.dtype), whole.plane_sizes


def _three_colours(planes: Tensor, floored: bool) -> Tensor:
    red, green1, green2, blue = planes.unbind(1)
    green = (green1 + green2) / 2
    return torch.stack([red, _floor(green) if floored else green, blue], 1)


def _bilinear(planes: Tensor) -> Tensor:
    """B×4×h×w of an RGGB mosaic → B×3×2h×2w."""
    colours = planes.new_empty(len(planes), 3, 2 * planes.shape[2], 2 * planes.shape[3])
    interpolate(planes, "RGGB", colours[:, 0], colours[:, 1], colours[:, 2])
    return colours


def _floor(values: Tensor, top: int | None = None) -> Tensor:
    """Overwrites `values` unless they carry a gradient."""
    floored = values.detach().floor() if values.requires_grad else values.floor_()
    if top is not None:
        floored = floored.clamp_(0, top)
    return floored + (values - values.detach()) if values.requires_grad else floored


def _extremes(counts: Tensor, sizes: Tensor) -> Tensor:
    """B×4×1×2: each plane's least and greatest count, without the padding."""
    inside = inside_frames(sizes, counts.shape[-2:])
    least = counts.where(inside, torch.inf).amin((2, 3), keepdim=True)
    return torch.cat([least, counts.where(inside, -torch.inf).amax((2, 3), keepdim=True)], 3)
