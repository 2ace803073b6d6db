"""The `auto` curve: a gain for each colour of each frame, a dither, and the picture that is made of its codes."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rawdet_hf.frontends.batch import RawBatch
from rawdet_hf.frontends.enlarging import first_copy, line_counts, take_lines

GRID = 64  # statistics come from GRID² evenly spread quads, so their cost does not grow with the frame
CLIPPED_SHARE = 0.01
LOWEST_MEAN = 0.3  # of the displayed picture; lamps may not push the rest of a frame below it
BALANCE_RANGE = (0.5, 4.0)  # red and blue against green; past this, grey-world would bleach a frame of one colour
MAX_GAIN = 2.0**20
DISPLAY_GAMMA = 1 / 2.2
PLANE_PHASES = (0, 0.25, 0.75, 0.5)  # the four photosites of a quad switch at four different levels
QUAD_PHASES = ((0, 0.5), (0.75, 0.25))  # and so do those of one colour in 2×2 quads
CONTRAST = 0.4
SMOOTHING = 0.25  # how far a pixel may move towards its neighbours, in codes
LEARNING_SCALE = 0.1  # a step that suits log γ would be too large for a colour matrix


def sample_grid(planes: Tensor, image_sizes: Tensor) -> Tensor:
    """B×C×H×W → B×C×GRID×GRID, from inside each frame."""
    steps = (torch.arange(GRID, device=planes.device) + 0.5) / GRID
    rows, columns = (steps * image_sizes[:, :, None]).long().unbind(1)
    index = (rows[:, :, None] * planes.shape[-1] + columns[:, None]).flatten(1)
    return planes.flatten(2).gather(2, index[:, None].expand(-1, planes.shape[1], -1)).unflatten(2, (GRID, GRID))


def auto_gains(samples: Tensor) -> Tensor:
    """B×4×1×1 gains, from B×4×h×w linear samples in 0–1. They make the frame grey on average and fill the range."""
    # A lamp outweighs a whole night street, so samples count for less the further they are above full scale.
    weights = 1 / (1 + (samples.amax(1, keepdim=True) / _brightest_allowed(samples)).square())
    red, green1, green2, blue = ((samples * weights).mean((2, 3), keepdim=True) + 1 / MAX_GAIN**2).unbind(1)
    green = (green1 + green2) / 2
    balance = (green[:, None] / torch.stack([red, green, green, blue], 1)).clamp(*BALANCE_RANGE)
    balanced = samples * balance
    highlight = balanced.flatten(1).topk(round(CLIPPED_SHARE * 4 * GRID**2)).values[:, -1, None, None, None]
    full_scale = highlight.minimum(_brightest_allowed(balanced)).clamp(min=1 / MAX_GAIN)
    return balance / full_scale.minimum(
        balance.amin(1, keepdim=True)
    )  # no gain under 1, so that saturation stays white


def _brightest_allowed(samples: Tensor) -> Tensor:
    """The full scale at which the displayed picture would average LOWEST_MEAN."""
    displayed = (samples**DISPLAY_GAMMA).mean((1, 2, 3), keepdim=True)
    return ((displayed / LOWEST_MEAN) ** (1 / DISPLAY_GAMMA)).clamp(min=1 / MAX_GAIN)


class Lines(NamedTuple):
    """The rows or the columns of a batch. In an enlarged frame, several are copies of one line of the sensor."""

    is_odd: Tensor  # B×L, by the sensor's count, so that copies share a dither and tell no more than one code
    partners: Tensor  # B×⌈L/2⌉: for every second line, a neighbour whose dither is the opposite


def sensor_lines(batch: RawBatch, axis: int) -> Lines:
    size, distinct = line_counts(batch, axis)
    sources = torch.arange(batch.counts.shape[2 + axis], device=size.device) * distinct // size
    own = sources[:, ::2]
    neighbours = torch.where(own + 1 < distinct, own + 1, (distinct - 2).clamp(min=0))
    return Lines(sources % 2 == 1, first_copy(neighbours, size, distinct))


class Reconstruction(nn.Module):
    """Sees only the codes and the dither, which is a fixed pattern. Its weights are changes to the defaults."""

    def __init__(self) -> None:
        super().__init__()
        quads = torch.tensor(QUAD_PHASES)
        # The last two terms interleave the four quads' levels, so that 2×2 quads hold sixteen.
        self.pattern = nn.Buffer((torch.tensor(PLANE_PHASES)[:, None, None] + quads + quads / 4 + 1 / 32) % 1 - 0.5)
        self.colour = nn.Parameter(torch.zeros(3, 3))
        self.tone = nn.Parameter(torch.zeros(4))

    def dither(self, rows: Lines, columns: Lines) -> Tensor:
        """B×4×H×W offsets within ±½ code."""
        pair = torch.where(columns.is_odd[:, None, None], self.pattern[..., 1:], self.pattern[..., :1])  # B×4×2×W
        return take_lines(pair, rows.is_odd.long(), 0)

    def forward(self, planes: Tensor, levels: int | None, rows: Lines, columns: Lines) -> Tensor:
        """B×3×H×W in 0–1, from B×4×H×W codes less their dither or, with no `levels`, from values in 0–1.

        Brightness keeps every pixel and colour is averaged over 2×2, as in a JPEG. It is written in slices and sums
        because pooling and resizing cost a CPU several times more.
        """
        height, width = planes.shape[2:]
        total = planes.sum(1, keepdim=True)
        if levels:
            total = total + (_blur(total) - total).clamp(-4 * SMOOTHING, 4 * SMOOTHING)
        scale = 1 / (4 * (levels or 1))
        brightness = self._tone(total * scale + (0.5 / levels - 0.5 if levels else -0.5))

        sums = planes[:, :, ::2] + take_lines(planes, rows.partners, 0)
        sums = sums[..., ::2] + take_lines(sums, columns.partners, 1)  # B×4×H/2×W/2
        matrix = torch.eye(3, device=planes.device) + LEARNING_SCALE * self.colour
        matrix = torch.cat([matrix[:, :1], matrix[:, 1:2] / 2, matrix[:, 1:2] / 2, matrix[:, 2:]], 1)
        colour = ((matrix - matrix.mean(1, keepdim=True)) * scale @ sums.flatten(2)).unflatten(2, sums.shape[2:])
        colour = torch.stack([colour, colour], -1).flatten(3)
        colour = torch.stack([colour, colour], 3).flatten(2, 3)
        return (colour[..., :height, :width] + brightness).clamp_(0, 1)

    def _tone(self, x: Tensor) -> Tensor:
        """A cubic in the distance from mid-grey: an S-curve that keeps black and white, to begin with."""
        offset, slope, bend, twist = (LEARNING_SCALE * self.tone).unbind()
        value = 4 * twist - 2 * CONTRAST
        for coefficient in (2 * bend, 1 + CONTRAST / 2 + slope, 0.5 + offset / 2):
            value = torch.addcmul(coefficient, value, x)
        return value


def _blur(plane: Tensor) -> Tensor:
    padded = functional.pad(plane, (1, 1, 1, 1), mode="replicate")
    for _ in range(2):
        padded = padded[..., 1:] + padded[..., :-1]
        padded = padded[..., 1:, :] + padded[..., :-1, :]
    return padded / 16
