"""Mosaic and mixup on sensor counts, where a number means light only together with its frame's levels."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from rawdet_hf.data.collate import boxes_on_planes
from rawdet_hf.data.labels.types import Labels, clip_boxes, scale_boxes
from rawdet_hf.data.storage.rows import time_of_day
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.training.options import Recipe

SCALES = (0.5, 1.5)  # of a mosaic's frames, against their usual size
MIN_SIDE, MIN_SHARE = 2, 0.1  # a box that the canvas cuts to fewer pixels, or a smaller share of its area, is dropped


class Example(NamedTuple):
    frame: RawFrame
    boxes: np.ndarray  # N×4, in pixels of `frame.size`
    classes: np.ndarray


Load = Callable[[int, float, bool], Example]  # from a frame's index, its scale and whether to flip it


class Mixer:
    """A frame's partners share its sensor and time of day, since one γ and one noise level stand for the result."""

    def __init__(self, labels: Sequence[Labels], recipe: Recipe) -> None:
        self.recipe = recipe
        self.groups = [(entry.sensor, time_of_day(entry.tags)) for entry in labels]
        self.members = defaultdict(list)
        for index, group in enumerate(self.groups):
            self.members[group].append(index)

    def __call__(self, index: int, load: Load, short_side: int, random: np.random.Generator) -> Example:
        recipe, members = self.recipe, self.members[self.groups[index]]

        def draw(index: int | None = None, scale: float = 1.0) -> Example:
            chosen = members[random.integers(len(members))] if index is None else index
            return load(chosen, scale, random.random() < recipe.flip)

        if random.random() < recipe.mosaic:
            scale = random.uniform(*SCALES)
            parts = [draw(index, scale), *(draw(scale=scale) for _ in range(3))]
            size = canvas_size(short_side, recipe, parts[0].frame.size)
            centre = (random.uniform(0.25, 0.75, 2) * size).astype(int).tolist()
            # A curve that adapts to each frame would crush the darker parts.
            example = mosaic(parts, size, centre, recipe.curve == "auto" or recipe.log_range == "frame")
        else:
            example = draw(index)
        return mix_up(example, draw(), random) if random.random() < recipe.mixup else example


def canvas_size(short_side: int, recipe: Recipe, first: tuple[int, int]) -> tuple[int, int]:
    """A mosaic's height and width. It has the orientation of its `first` frame's size."""
    size = short_side, round(short_side * recipe.max_aspect)
    return size[::-1] if first[0] > first[1] else size


def mosaic(parts: Sequence[Example], size: tuple[int, int], centre: Sequence[int], level: bool = False) -> Example:
    """Four frames that meet at the row and column `centre`, in the first one's levels and, with `level`, exposure."""
    first = parts[0].frame
    planes = [_in_levels_of(first, part.frame, level) for part in parts]
    dtype = np.result_type(*planes)
    canvas = np.empty((4, *size), np.float32 if dtype.kind == "f" else dtype)
    canvas[:] = first.black_level[:, None, None]  # no light
    placed = []
    for part, counts, (below, right) in zip(parts, planes, product((False, True), repeat=2), strict=True):
        top, left = centre[0] - (0 if below else counts.shape[1]), centre[1] - (0 if right else counts.shape[2])
        target, source = _meeting(size, counts.shape[1:], top, left)
        canvas[target] = counts[source]
        placed.append(_placed_boxes(part, size, top, left))
    return _example(first, canvas, placed)


def mix_up(base: Example, other: Example, random: np.random.Generator) -> Example:
    """A double exposure in equal shares of light. Levelled first, or a dark frame would add boxes and no objects."""
    canvas, counts = base.frame.planes.astype(np.float32), _in_levels_of(base.frame, other.frame, level=True)
    size = canvas.shape[1], canvas.shape[2]
    top, left = (random.random(2) * np.subtract(size, counts.shape[1:])).astype(int)
    target, source = _meeting(size, counts.shape[1:], top, left)
    window = canvas[target]
    window += counts[source]
    window /= 2
    return _example(base.frame, canvas, [_placed_boxes(base, size, 0, 0), _placed_boxes(other, size, top, left)])


def _in_levels_of(reference: RawFrame, frame: RawFrame, level: bool) -> np.ndarray:
    """The counts that the reference's sensor would give: for the same share of full scale, or the same mean light."""
    black, own_black = reference.black_level[:, None, None], frame.black_level[:, None, None]
    gain = (reference.white_level - black) / (frame.white_level - own_black)
    if level:
        gain = gain * _brightness(reference) / _brightness(frame)
        if reference.white_balance is not None and frame.white_balance is not None:  # one balance stands for all
            gain = gain * (frame.white_balance / reference.white_balance)[[0, 1, 1, 2], None, None]
    if (gain == 1).all() and (black == own_black).all():
        return frame.planes
    counts = frame.planes * gain.astype(np.float32)
    counts += black - own_black * gain
    return np.minimum(counts, reference.white_level, out=counts).astype(np.float32, copy=False)


def _brightness(frame: RawFrame) -> float:
    means = frame.planes[:, ::4, ::4].mean((1, 2))
    return max(float(((means - frame.black_level) / (frame.white_level - frame.black_level)).mean()), 1e-7)


def _meeting(size: Sequence[int], part: Sequence[int], top: int, left: int) -> tuple[tuple[slice, ...], ...]:
    """Where a part laid at `top` and `left` meets the canvas: as slices of the canvas, and of the part."""
    spans = [(at, max(at, 0), min(at + own, side)) for at, own, side in zip((top, left), part, size, strict=True)]
    target = (slice(None), *(slice(start, stop) for _, start, stop in spans))
    return target, (slice(None), *(slice(start - at, stop - at) for at, start, stop in spans))


def _placed_boxes(part: Example, size: Sequence[int], top: int, left: int) -> tuple[np.ndarray, np.ndarray]:
    whole = boxes_on_planes(part.boxes, part.frame) + [left, top] * 2
    boxes = clip_boxes(whole, size)
    sides, whole_sides = boxes[:, 2:] - boxes[:, :2], whole[:, 2:] - whole[:, :2]
    kept = (sides >= np.minimum(MIN_SIDE, whole_sides)).all(1) & (sides.prod(1) > MIN_SHARE * whole_sides.prod(1))
    return boxes[kept], part.classes[kept]


def _example(like: RawFrame, planes: np.ndarray, placed: Sequence[tuple[np.ndarray, np.ndarray]]) -> Example:
    boxes, classes = map(np.concatenate, zip(*placed, strict=True))
    # The size keeps the frame's scale, which tells the `auto` curve whether photosites were repeated.
    size = np.rint(np.multiply(like.size, planes.shape[1:]) / like.planes.shape[1:]).astype(int).tolist()
    boxes = scale_boxes(boxes, planes.shape[1:], size)
    return Example(replace(like, planes=planes, size=tuple(size)), boxes, classes)
