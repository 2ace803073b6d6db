"""Frames as a model takes them."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rawdet_hf.sensor.bayer import BAYER_ORDERS

# What a frame's planes are: a whole mosaic in one of the orders, quads that were binned or sampled, or three colours.
PLANE_KINDS = (*BAYER_ORDERS, "quads", "RGB")


class RawBatch(NamedTuple):
    counts: Tensor  # B×4×H×W as R, G, G, B, padded right and below; any dtype
    black_level: Tensor  # B×4
    white_level: Tensor  # B
    image_sizes: Tensor  # B×2: the picture's height and width before padding
    groups: Tensor | None = None  # B×2: `group_id` of the sensor and of the time of day
    overview: Tensor | None = None  # B×4×h×w counts, unpadded: for tiles, an even sample of their whole frame
    sensor_sizes: Tensor | None = None  # B×2: distinct rows and columns; fewer than `image_sizes` if enlarged
    readouts: Tensor | None = None  # B×2: places in READOUTS and in PLANE_KINDS
    colour: Tensor | None = None  # B×4×3: the white balance, or 0, above the matrix from balanced colours to sRGB
    pixel_mask: Tensor | None = None  # B×H×W, true on the pictures: only under `full`, whose counts are larger

    @property
    def picture_shape(self) -> Sequence[int]:
        return (self.counts if self.pixel_mask is None else self.pixel_mask).shape[-2:]

    @property
    def plane_sizes(self) -> Tensor:
        """B×2: the part of `counts` that is no padding."""
        if self.pixel_mask is None or self.sensor_sizes is None:
            return self.image_sizes
        return self.image_sizes.maximum(self.sensor_sizes)

    def whole_frames(self) -> "RawBatch":
        """What statistics come from: never a tile."""
        if self.overview is None:
            return self
        sizes = torch.stack([torch.full_like(self.image_sizes[:, 0], side) for side in self.overview.shape[2:]], 1)
        return RawBatch(self.overview, self.black_level, self.white_level, sizes, self.groups, colour=self.colour)

    def inside(self) -> Tensor:
        """B×1×H×W, false on the pictures' padding."""
        return inside_frames(self.image_sizes, self.picture_shape)


def inside_frames(image_sizes: Tensor, padded_size: Sequence[int]) -> Tensor:
    rows, columns = (torch.arange(side, device=image_sizes.device) for side in padded_size)
    heights, widths = image_sizes[:, :, None, None, None].unbind(1)
    return (rows[:, None] < heights) & (columns < widths)


def is_free_to_ask(tensor: Tensor) -> bool:
    """Whether work may be skipped by its values: a GPU would wait for them, and a graph must hold every case."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def group_id(name: str | None) -> int:
    """A number for a sensor or a time of day on which processor and model agree without sharing a table."""
    return -1 if name is None else zlib.crc32(name.casefold().encode())
