"""Frames that were enlarged by copying rows and columns.

Copies are all that can be made before a quantizer without adding information. Their staircase can cost a detector half
of its AP, so it is replaced by linear interpolation afterwards.
"""

import torch
from torch import Tensor

from rawdet_hf.frontends.batch import RawBatch, is_free_to_ask


def line_counts(batch: RawBatch, axis: int) -> tuple[Tensor, Tensor]:
    """B×1 each: the rows (axis 0) or columns (axis 1) that a frame has, and how many of them are distinct."""
    size = batch.image_sizes[:, axis, None]
    return size, size if batch.sensor_sizes is None else size.minimum(batch.sensor_sizes[:, axis, None])


def first_copy(source: Tensor, size: Tensor, distinct: Tensor) -> Tensor:
    return (source * size + distinct - 1) // distinct


def take_lines(planes: Tensor, lines: Tensor, axis: int) -> Tensor:
    """From B×C×H×W, each frame's own choice of rows (axis 0) or columns (axis 1)."""
    if axis == 1:
        return planes.gather(3, lines[:, None, None].expand(*planes.shape[:3], -1))
    count, channels, height, width = planes.shape
    starts = torch.arange(count * channels, device=lines.device).view(count, channels, 1) * height
    # Copying whole rows is several times faster than gathering their pixels.
    return planes.flatten(0, 2).index_select(0, (starts + lines[:, None]).flatten()).view(count, channels, -1, width)


def interpolate_copies(pictures: Tensor, batch: RawBatch) -> Tensor:
    """What a bilinear resize of the distinct pixels gives. A frame that was not enlarged stays as it is."""
    if batch.sensor_sizes is None:
        return pictures
    if is_free_to_ask(pictures) and (batch.sensor_sizes >= batch.image_sizes).all():
        return pictures
    for axis in (0, 1):
        size, distinct = line_counts(batch, axis)
        # In whole units of 1 / (2 · size), so that every runtime finds the same weights.
        lines, unit = torch.arange(pictures.shape[2 + axis], device=size.device), 2 * size
        places = ((2 * lines + 1) * distinct - size).clamp(min=0).minimum((distinct - 1) * unit)
        before = places // unit
        sources = before, (before + 1).minimum(distinct - 1)
        copies = (first_copy(source, size, distinct).where(lines < size, lines) for source in sources)  # padding stays
        low, high = (take_lines(pictures, chosen, axis) for chosen in copies)
        weights = ((places - before * unit) / unit)[:, None, None]
        pictures = low.lerp(high, weights if axis == 1 else weights.mT)
    return pictures
