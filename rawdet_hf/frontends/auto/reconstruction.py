"""The picture that the host makes of `auto`'s codes. Of the scene it sees nothing else."""

import torch
from torch import Tensor
from torch.nn import functional

from rawdet_hf.frontends.auto.base import Auto
from rawdet_hf.frontends.auto.exposure import DISPLAY_GAMMA, GRID, auto_gains
from rawdet_hf.frontends.auto.network import STRIDE, Network
from rawdet_hf.frontends.batch import PLANE_KINDS, RawBatch
from rawdet_hf.frontends.geometry import at_picture_size, demosaiced, either, is_whole_mosaic, with_edges_repeated

DARKEST = 1e-4  # of linear light; a power below 1 has no finite slope at 0
SHADOW_SHARE, SHADOW_LEVEL = 0.25, 0.33  # this share of a frame may be darker than that
SMALL_SHARE = 0.85  # with more quads for each pixel, demosaicing makes detail that resizing drops, at twice the cost
MAX_LIFT, MAX_NOISE = 1.5, 0.055  # shadows are lifted only until their noise is this strong


class Reconstruction(Auto):
    contrast = 0.7

    def __init__(self, network: Network | None = None) -> None:
        super().__init__()
        self.network = network or Network.trained()

    def gains(self, samples: Tensor, batch: RawBatch) -> Tensor:
        return auto_gains(samples, None if batch.colour is None else batch.colour[:, 0])

    def forward(self, planes: Tensor, samples: Tensor, levels: int | None, batch: RawBatch) -> Tensor:
        clean = self._cleaned(_centred(planes, levels), levels, batch)
        with torch.autocast(planes.device.type, enabled=False):
            return self.finished(clean, batch, _shadow_lift(_centred(samples, levels) + 0.5))

    def _cleaned(self, centred: Tensor, levels: int | None, batch: RawBatch) -> Tensor:
        """The camera's colours under the curve. The convolutions alone follow the caller's autocast."""
        sizes = batch.image_sizes if batch.sensor_sizes is None else batch.sensor_sizes
        is_small = is_whole_mosaic(batch) & (sizes[:, 0] < SMALL_SHARE * batch.image_sizes[:, 0])
        hints = _hints(levels, is_small.float(), sizes[:, 0] / batch.image_sizes[:, 0])
        planes = either(
            is_small,
            lambda: demosaiced(centred, batch, self.network.demosaic),
            lambda: at_picture_size(centred, batch),
        )
        changes = self.network(with_edges_repeated(planes, batch, STRIDE), hints)
        changes = changes[..., : planes.shape[2], : planes.shape[3]]
        red, green1, green2, blue = planes.unbind(1)
        return torch.stack([red, green1.lerp(green2, 0.5), blue], 1).add_(changes).add_(0.5)

    def finished(self, clean: Tensor, batch: RawBatch, lift: Tensor) -> Tensor:
        """Through the colour matrix, in linear light, and the tone curve. `lift` adds to the slope at black."""
        matrix = (
            self._matrix()[None]
            if batch.colour is None
            else (self._matrix()[:, :, None] * batch.colour[:, None, 1:]).sum(2)
        )
        linear = clean.clamp(1e-3, 1.0).log().mul_(1 / DISPLAY_GAMMA).exp()  # several times faster than pow
        columns = matrix[..., None, None]  # not a matrix product, which TF32 would round
        mixed = (linear[:, :1] * columns[:, :, 0]).addcmul_(linear[:, 1:2], columns[:, :, 1])
        mixed = mixed.addcmul_(linear[:, 2:], columns[:, :, 2]).clamp_(DARKEST, 1.0)
        inverse = mixed.log().mul_(-DISPLAY_GAMMA).exp()
        return self._tone(((1 + lift) / (inverse + lift)).sub_(0.5)).clamp_(0, 1)

    def _pattern_of(self, batch: RawBatch) -> Tensor:
        """A frame of three colours has one green, and so one code for it."""
        if batch.readouts is None:
            return self.pattern
        red, green, _, blue = self.pattern.unbind()
        has_one_green = batch.readouts[:, 1, None, None, None] == PLANE_KINDS.index("RGB")
        return torch.stack([red, green, green, blue]).where(has_one_green, self.pattern)


def _centred(planes: Tensor, levels: int | None) -> Tensor:
    return (planes * (1 / levels)).add_(0.5 / levels - 0.5) if levels else planes - 0.5


def _shadow_lift(samples: Tensor) -> Tensor:
    """B×1×1×1: the k at which x · (1 + k) / (1 + k · x) brings a frame's shadows up to SHADOW_LEVEL."""
    _, green1, green2, _ = samples.unbind(1)
    measures = torch.stack([samples.mean(1), (green1 - green2).square() / 2], 1)
    means, variances = functional.avg_pool2d(measures, 2).flatten(2).unbind(1)  # which evens out noise and dither
    level = means.topk(round(SHADOW_SHARE * (GRID // 2) ** 2), largest=False).values[:, -1:]
    is_shadow = (means <= level).float()  # not topk's places: codes tie often, and each runtime would choose others
    noise = ((variances * is_shadow).sum(1) / is_shadow.sum(1)).sqrt().clamp(min=1e-3)
    level = level[:, 0].clamp(min=1e-3)
    wanted = (SHADOW_LEVEL - level) / (level * (1 - SHADOW_LEVEL))
    return wanted.minimum(MAX_NOISE / noise - 1).clamp(0.0, MAX_LIFT)[:, None, None, None]


def _hints(levels: int | None, is_mosaic: Tensor, ratio: Tensor) -> Tensor:
    """B×3, all constants of the readout: a code's step, whether it was demosaiced, and how it was resized."""
    step = (4 / levels if levels else 0) / ratio.clamp(min=1)  # averaged codes have finer steps
    return torch.stack([step, is_mosaic, (ratio.clamp(max=1) * (1 + is_mosaic)).log().clamp(min=-1)], 1)
