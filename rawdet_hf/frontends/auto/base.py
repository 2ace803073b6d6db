"""What both versions of `auto` have: the dither, and a colour matrix and a tone curve that learn."""

import torch
from torch import Tensor, nn

from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.frontends.enlarging import line_counts, take_lines

PLANE_PHASES = (0, 0.25, 0.75, 0.5)  # the four photosites of a quad switch at four different levels
QUAD_PHASES = ((0, 0.5), (0.75, 0.25))  # and so do those of one colour in 2×2 quads
LEARNING_SCALE = 0.1  # a step that suits log γ would be too large for a colour matrix


def sensor_lines(batch: RawBatch, axis: int) -> Tensor:
    """B×L: the sensor's line that each row or column holds. In an enlarged frame, several are copies of one."""
    size, distinct = line_counts(batch, axis)
    return torch.arange(batch.counts.shape[2 + axis], device=size.device) * distinct // size


class Auto(nn.Module):
    """Its `colour` and `tone` are changes to the defaults."""

    contrast: float

    def __init__(self) -> None:
        super().__init__()
        quads = torch.tensor(QUAD_PHASES)
        # The last two terms interleave the four quads' levels, so that 2×2 quads hold sixteen.
        self.pattern = nn.Buffer((torch.tensor(PLANE_PHASES)[:, None, None] + quads + quads / 4 + 1 / 32) % 1 - 0.5)
        self.colour = nn.Parameter(torch.zeros(3, 3))
        self.tone = nn.Parameter(torch.zeros(4))

    def gains(self, samples: Tensor, batch: RawBatch) -> Tensor:
        """B×4×1×1, from B×4×h×w linear samples in 0–1."""
        raise NotImplementedError

    def forward(self, planes: Tensor, samples: Tensor, levels: int | None, batch: RawBatch) -> Tensor:
        """B×3×H×W in 0–1, from B×4×h×w codes less their dither or, with no `levels`, from values in 0–1.

        `samples` are a grid of the same, from the whole frame where `planes` are a tile's.
        """
        raise NotImplementedError

    def dither(self, batch: RawBatch) -> Tensor:
        """B×4×H×W offsets within ±½ code. Copies share theirs, and so tell no more than one code."""
        pattern, rows, columns = self._pattern_of(batch), sensor_lines(batch, 0), sensor_lines(batch, 1)
        pair = torch.where(columns[:, None, None] % 2 == 1, pattern[..., 1:], pattern[..., :1])  # B×4×2×W
        return take_lines(pair, rows % 2, 0)

    def _pattern_of(self, batch: RawBatch) -> Tensor:
        return self.pattern

    def _matrix(self) -> Tensor:
        return torch.eye(3, device=self.colour.device) + LEARNING_SCALE * self.colour

    def _tone(self, x: Tensor) -> Tensor:
        """A cubic in the distance from mid-grey: an S-curve that keeps black and white, to begin with."""
        offset, slope, bend, twist = (LEARNING_SCALE * self.tone).unbind()
        value = 4 * twist - 2 * self.contrast
        for coefficient in (2 * bend, 1 + self.contrast / 2 + slope, 0.5 + offset / 2):
            value = torch.addcmul(coefficient, value, x)
        return value
