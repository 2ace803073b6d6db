"""Crops of clean pictures, as the counts of sensors of every kind, beside what a perfect sensor would give."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rawdet_hf.frontends.auto.exposure import DISPLAY_GAMMA
from rawdet_hf.frontends.batch import PLANE_KINDS, RawBatch
from rawdet_hf.sensor.bayer import BAYER_ORDERS, photosites
from rawdet_hf.sensor.exposures import Exposures
from rawdet_hf.sensor.unprocessing import draw_capture

PLANE_COLOURS = [0, 1, 1, 2]
KINDS = {"quads": 0.5, "enlarged": 0.04, "RGB": 0.05, "mosaic": 0.41}  # and their shares of the steps


class Example(NamedTuple):
    batch: RawBatch  # exposed and balanced already
    clean: Tensor  # B×3×S×S: the camera's colours under the display's gamma


def log_uniform(low: float, high: float, count: int) -> Tensor:
    return torch.empty(count, 1, 1, 1).uniform_(math.log(low), math.log(high)).exp()


def draw_example(pictures: list[np.ndarray], count: int, side: int, random: np.random.Generator) -> Example:
    kind = random.choice(list(KINDS), p=list(KINDS.values()))
    # A mosaic is mostly about as large as the picture, and is demosaiced up to 1.7 times its size.
    scale = {"mosaic": np.clip(random.lognormal(0.05, 0.3), 0.55, 1.65), "enlarged": random.uniform(0.5, 0.95)}
    lines = 2 * round(side * scale.get(kind, 1) / 2)
    light, colour = _light(_crops(pictures, count, max(lines, side), random))
    clean, light = _resized(light.clamp(max=1) ** DISPLAY_GAMMA, side), _resized(light, lines)
    if kind == "mosaic":
        kind = random.choice(BAYER_ORDERS)
        sites = zip(PLANE_COLOURS, photosites(kind), strict=True)
        planes = torch.stack([light[:, plane, row::2, column::2] for plane, (row, column) in sites], 1)
        counts = _noisy(planes, colour[:, 0], (100, 50_000), 0)
    elif kind == "RGB":
        counts = _noisy(light[:, PLANE_COLOURS], colour[:, 0], (30, 50_000), 0.15)[:, [0, 1, 1, 3]]
    else:
        kind = "quads"
        planes = _off_centre(light[:, PLANE_COLOURS], random.choice(BAYER_ORDERS), 0.25 * random.random() ** 2)
        counts = _noisy(planes, colour[:, 0], (20, 2_000 if random.random() < 0.7 else 100_000), 0.11)
    distinct = torch.tensor(counts.shape[2:]).expand(count, 2)
    batch = RawBatch(
        functional.interpolate(counts, (side, side), mode="nearest"),
        torch.zeros(count, 4),
        torch.ones(count),
        torch.full((count, 2), side),
        overview=torch.ones(count, 4, 1, 1),  # a white frame needs no gain
        sensor_sizes=distinct,
        readouts=torch.tensor([0, PLANE_KINDS.index(kind)]).expand(count, 2),
        colour=torch.cat([torch.ones(count, 1, 3), colour[:, 1:]], 1),
    )
    return Example(batch, clean)


def _crops(pictures: list[np.ndarray], count: int, side: int, random: np.random.Generator) -> Tensor:
    crops = []
    for index in random.integers(len(pictures), size=count):
        top, left = (random.integers(length - side + 1) for length in pictures[index].shape[:2])
        colours = random.permutation(3) if random.random() < 0.25 else [0, 1, 2]  # few photos have few hues
        crop = pictures[index][top : top + side, left : left + side, colours]
        crops.append(crop[:, :: random.choice([1, -1])].transpose(2, 0, 1))
    batch = torch.from_numpy(np.stack(crops)).contiguous() / 255
    return batch.mean(1, keepdim=True).lerp(batch, log_uniform(0.8, 1.6, count)).clamp(0, 1)


def _light(crops: Tensor) -> tuple[Tensor, Tensor]:
    """Balanced linear light in a random camera's colours, where 1 is full scale, and that camera's B×4×3 `colour`."""
    count = len(crops)
    flatter = 0.5 - ((1 - 2 * crops).asin() / 3).sin()  # a camera's S-curve, undone
    linear = crops.lerp(flatter, torch.rand(count, 1, 1, 1).sqrt()).clamp(min=1e-4) ** log_uniform(1.9, 2.6, count)
    matrices = draw_capture(count, Exposures()).colour_matrix.lerp(torch.eye(3), torch.rand(count, 1, 1) ** 3)
    light = (matrices @ linear.flatten(2)).view_as(linear).clamp(min=1e-8) * log_uniform(0.6, 1.4, count)
    balance = torch.cat([log_uniform(1, 3, count), torch.ones(count, 1, 1, 1), log_uniform(1, 2.6, count)], 1)
    return light, torch.cat([balance.view(count, 1, 3), torch.linalg.inv(matrices)], 1)


def _resized(pictures: Tensor, side: int) -> Tensor:
    if pictures.shape[-1] == side:
        return pictures
    return functional.interpolate(pictures, (side, side), mode="bicubic", antialias=True).clamp(min=1e-8)


def _off_centre(planes: Tensor, cfa: str, offset: float) -> Tensor:
    """Each colour's photosites lie to one side of their quad, which binning makes less of a pixel."""
    padded, side = functional.pad(planes, (1, 1, 1, 1), mode="replicate"), planes.shape[-1]
    moved = []
    for plane, (row, column) in zip(padded.unbind(1), photosites(cfa), strict=True):
        plane = plane[:, 1:-1].lerp(plane[:, 2 * row :][:, :side], offset)
        moved.append(plane[..., 1:-1].lerp(plane[..., 2 * column :][..., :side], offset))
    return torch.stack(moved, 1)


def _noisy(planes: Tensor, balance: Tensor, electrons: tuple[float, float], most_shared: float) -> Tensor:
    """Photon, read and row noise and hot pixels. Resized neighbours share some of their photosites."""
    count, _, height, _ = planes.shape
    full_scale = log_uniform(*electrons, count) / balance[:, PLANE_COLOURS, None, None]
    signal, read = planes * full_scale, log_uniform(0.7, 7, count)
    rows = torch.randn(count, 2, height, 1).repeat_interleave(2, 1) * 0.3 * torch.rand(count, 1, 1, 1)
    counts = torch.poisson(signal) + read * (torch.randn_like(signal) + rows)
    shared = (1.2 * torch.rand(count, 1, 1, 1) - 0.2).clamp(min=0) * most_shared
    padded = functional.pad(counts, (1, 1, 1, 1), mode="replicate")
    counts = padded[:, :, 1:-1].lerp((padded[:, :, 2:] + padded[:, :, :-2]) / 2, 2 * shared)
    counts = counts[..., 1:-1].lerp((counts[..., 2:] + counts[..., :-2]) / 2, 2 * shared)
    is_hot = torch.rand_like(signal) < log_uniform(1e-6, 1e-3, count)
    return counts / full_scale + is_hot * log_uniform(0.1, 1.5, count)
