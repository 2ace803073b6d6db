"""Version 1 of `auto`, which models and datasets of format 1 keep: grey world, and fixed filters on the host."""

import torch
from torch import Tensor
from torch.nn import functional

from rawdet_hf.frontends.auto.base import Auto, sensor_lines
from rawdet_hf.frontends.auto.exposure import exposed, grey_world
from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.frontends.enlarging import first_copy, line_counts, take_lines
from rawdet_hf.frontends.geometry import at_picture_size

SMOOTHING = 0.25  # how far a pixel may move towards its neighbours, in codes


class FirstAuto(Auto):
    contrast = 0.4

    def gains(self, samples: Tensor, batch: RawBatch) -> Tensor:
        return exposed(samples, grey_world(samples), saturation=1.0, clipped_share=0.01)

    def forward(self, planes: Tensor, samples: Tensor, levels: int | None, batch: RawBatch) -> Tensor:
        with torch.autocast(planes.device.type, enabled=False):
            return at_picture_size(self._filtered(planes, levels, batch), batch)

    def _filtered(self, planes: Tensor, levels: int | None, batch: RawBatch) -> Tensor:
        """Brightness keeps every pixel and colour is averaged over 2×2, as in a JPEG. It is written in slices and sums
        because pooling and resizing cost a CPU several times more.
        """
        height, width = planes.shape[2:]
        total = planes.sum(1, keepdim=True)
        if levels:
            total = total + (_blur(total) - total).clamp(-4 * SMOOTHING, 4 * SMOOTHING)
        scale = 1 / (4 * (levels or 1))
        brightness = self._tone(total * scale + (0.5 / levels - 0.5 if levels else -0.5))

        sums = planes[:, :, ::2] + take_lines(planes, _partners(batch, 0), 0)
        sums = sums[..., ::2] + take_lines(sums, _partners(batch, 1), 1)  # B×4×H/2×W/2
        matrix = self._matrix()
        matrix = torch.cat([matrix[:, :1], matrix[:, 1:2] / 2, matrix[:, 1:2] / 2, matrix[:, 2:]], 1)
        colour = ((matrix - matrix.mean(1, keepdim=True)) * scale @ sums.flatten(2)).unflatten(2, sums.shape[2:])
        colour = torch.stack([colour, colour], -1).flatten(3)
        colour = torch.stack([colour, colour], 3).flatten(2, 3)
        return (colour[..., :height, :width] + brightness).clamp_(0, 1)


def _partners(batch: RawBatch, axis: int) -> Tensor:
    """B×⌈L/2⌉: for every second line, a neighbour whose dither is the opposite."""
    (size, distinct), own = line_counts(batch, axis), sensor_lines(batch, axis)[:, ::2]
    return first_copy(torch.where(own + 1 < distinct, own + 1, (distinct - 2).clamp(min=0)), size, distinct)


def _blur(plane: Tensor) -> Tensor:
    padded = functional.pad(plane, (1, 1, 1, 1), mode="replicate")
    for _ in range(2):
        padded = padded[..., 1:] + padded[..., :-1]
        padded = padded[..., 1:, :] + padded[..., :-1, :]
    return padded / 16
