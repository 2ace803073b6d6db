"""Square crops of sRGB pictures: random ones to train on, and fixed ones to measure on."""

import math
import random
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import count, islice
from typing import Any

import numpy as np
from PIL import Image

from rawdet_hf.data.sources.base import spread
from rawdet_hf.sensor.reading import read_picture
from rawdet_hf.training.pretraining.images import Picture
from rawdet_hf.utils.errors import RawDetError

CENTRE_SHARE = 0.875
MIN_FIXED_AREA = 0.3
MIN_FIXED_CROPS, MAX_FIXED_CROPS = 300, 5000
_GLOBAL_RANDOM = threading.Lock()


def read_planes(picture: Picture) -> np.ndarray | None:
    """4×H×W uint8. One damaged file among a million must not end a run of days, so it is named and left out."""
    try:
        return read_picture(picture.source).planes
    except (RawDetError, OSError) as error:
        _report(f"{picture.name}: {error}" if isinstance(picture.source, bytes) else str(error))
        return None


def random_crop(planes: np.ndarray, side: int, min_area: float, rng: np.random.Generator) -> Image.Image:
    """A share of the picture's area, at an aspect of up to 4:3 either way, as ImageNet recipes draw it."""
    _, height, width = planes.shape
    for _ in range(10):
        area, aspect = height * width * rng.uniform(min_area, 1), (4 / 3) ** rng.uniform(-1, 1)
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
            return _resized(planes[:, top : top + rows, left : left + columns], side)
    return centre_square(planes, side, 1)


def centre_square(planes: np.ndarray, side: int, share: float = CENTRE_SHARE) -> Image.Image:
    length = max(1, round(share * min(planes.shape[1:])))
    top, left = ((full - length) // 2 for full in planes.shape[1:])
    return _resized(planes[:, top : top + length, left : left + length], side)


def rand_augment(crop: Image.Image, magnitude: float, rng: np.random.Generator) -> Image.Image:
    """timm's rand-m9-mstd0.5-inc1 at `magnitude`, drawn from `rng`, so that threads can share it."""
    operations = _operations(crop.width)
    for index in rng.integers(len(operations), size=2):
        operation, level = operations[index], float(np.clip(rng.normal(magnitude, 0.5), 0, 10))
        if rng.random() < operation.prob:
            with _GLOBAL_RANDOM:  # timm draws a level's sign from the global generator
                random.seed(int(rng.integers(2**62)))
                arguments = operation.level_fn(level, operation.hparams) if operation.level_fn else ()
            crop = operation.aug_fn(crop, *arguments, **operation.kwargs)
    return crop


def erase(crop: np.ndarray, rng: np.random.Generator) -> None:
    """Fills a rectangle of up to a third of the H×W×3 crop with noise."""
    side = len(crop)
    area, aspect = side**2 * rng.uniform(0.02, 1 / 3), (10 / 3) ** rng.uniform(-1, 1)
    rows, columns = (min(side, round(math.sqrt(area * ratio))) for ratio in (aspect, 1 / aspect))
    top, left = rng.integers(side - rows + 1), rng.integers(side - columns + 1)
    crop[top : top + rows, left : left + columns] = rng.normal(116, 58, (rows, columns, 3)).clip(0, 255)


def plan_fixed_crops(held_out: Iterable[Picture], crops: int | None = None) -> Iterator[tuple[Picture, int]]:
    """Each picture's centre (number 0), then as many rounds of numbered crops as it takes to have enough."""
    least, most = (crops, crops) if crops else (MIN_FIXED_CROPS, MAX_FIXED_CROPS)
    pictures = spread(held_out, most) if isinstance(held_out, Sequence) else held_out
    made = 0
    for turn in count():
        for picture in islice(pictures, (least if turn else most) - made):
            made += 1
            yield picture, made if turn else 0
        if not 0 < made < least:
            return


def fixed_crop(planes: np.ndarray, side: int, number: int) -> Image.Image:
    if not number:
        return centre_square(planes, side)
    return random_crop(planes, side, MIN_FIXED_AREA, np.random.default_rng(number))


def _resized(window: np.ndarray, side: int) -> Image.Image:
    picture = Image.merge("RGB", [Image.fromarray(np.ascontiguousarray(window[plane])) for plane in (0, 1, 3)])
    return picture.resize((side, side), Image.Resampling.BICUBIC)


@cache
def _operations(side: int) -> list[Any]:
    from timm.data import rand_augment_transform

    settings = {"translate_const": int(0.45 * side), "img_mean": (124, 116, 104)}
    return rand_augment_transform("rand-inc1", {**settings, "interpolation": Image.Resampling.BICUBIC}).ops


@cache
def _report(failure: str) -> None:
    print(f"skipped {failure}", file=sys.stderr)
