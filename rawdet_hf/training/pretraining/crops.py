"""Square crops of sRGB pictures: random ones to train on, and fixed ones to measure on."""

import random
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.data import RandomResizedCropAndInterpolation, rand_augment_transform
from timm.data.random_erasing import RandomErasing

from rawdet_hf.data.sources.base import spread
from rawdet_hf.sensor.reading import read_picture
from rawdet_hf.training.pretraining.images import Picture
from rawdet_hf.utils.errors import RawDetError, say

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


@contextmanager
def seeded_for_timm(seed: int) -> Iterator[None]:
    """timm draws from the global generators of Python and NumPy. One thread at a time borrows them."""
    with _GLOBAL_RANDOM:
        states = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(states[0])
            np.random.set_state(states[1])


def random_crop(planes: np.ndarray, side: int, min_area: float, rng: np.random.Generator) -> Image.Image:
    """A share of the picture's area, at an aspect of up to 4:3 either way, as ImageNet recipes draw it."""
    outline = torch.empty(planes.shape, device="meta")
    with seeded_for_timm(int(rng.integers(2**31))):
        top, left, rows, columns = RandomResizedCropAndInterpolation.get_params(outline, (min_area, 1), (3 / 4, 4 / 3))
    return _resized(planes[:, top:, left:][:, :rows, :columns] if rows and columns else planes, side)


def centre_square(planes: np.ndarray, side: int) -> Image.Image:
    length = max(1, round(CENTRE_SHARE * min(planes.shape[1:])))
    top, left = ((full - length) // 2 for full in planes.shape[1:])
    return _resized(planes[:, top : top + length, left : left + length], side)


def rand_augment(crop: Image.Image, magnitude: float, rng: np.random.Generator) -> Image.Image:
    """timm's rand-m9-mstd0.5-inc1 at `magnitude`, drawn from `rng`, so that threads can share it."""
    operations = _operations(crop.width)
    for index in rng.integers(len(operations), size=2):
        operation, level = operations[index], float(np.clip(rng.normal(magnitude, 0.5), 0, 10))
        if rng.random() < operation.prob:
            with seeded_for_timm(int(rng.integers(2**31))):  # for the level's sign
                arguments = operation.level_fn(level, operation.hparams) if operation.level_fn else ()
            crop = operation.aug_fn(crop, *arguments, **operation.kwargs)
    return crop


def erase(crop: np.ndarray, rng: np.random.Generator) -> None:
    """Fills a rectangle of up to a third of the H×W×3 crop with noise."""
    with seeded_for_timm(int(rng.integers(2**31))):  # its own noise would come from torch's generator, the step's
        is_erased = RandomErasing(1.0, device="cpu")(torch.ones(1, *crop.shape[:2]))[0].numpy() == 0
    crop[is_erased] = rng.normal(116, 58, (is_erased.sum(), 3)).clip(0, 255)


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
    settings = {"translate_const": int(0.45 * side), "img_mean": (124, 116, 104)}
    return rand_augment_transform("rand-inc1", {**settings, "interpolation": Image.Resampling.BICUBIC}).ops


@cache
def _report(failure: str) -> None:
    say(f"skipped {failure}")
