"""Matching the size that labels were drawn at to the size of the frame."""

from dataclasses import replace

import numpy as np

from rawdet_hf.data.labels.types import UNKNOWN_SIZE, Labels, Notes, Sample, Size, keep_inside, rescale
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.resizing import centre_crop
from rawdet_hf.utils.errors import RawDetError

MAX_BORDER = 128  # pixels by which a sensor's visible area may exceed the camera's JPEG
MAX_BORDER_SHARE = 0.2
ASPECT_TOLERANCE = 0.02


def align(frame: RawFrame, labels: Labels, notes: Notes) -> Sample:
    """Cuts off a border that the labelled picture lacks, or scales boxes that were drawn at another size."""
    if has_border(frame.size, labels.size):
        frame = centre_crop(frame, labels.size)
        notes["frames cropped to the labelled picture"] += 1
        return Sample(frame, keep_inside(replace(labels, size=frame.size), notes))
    return Sample(frame, keep_inside(scale_to(labels, frame.size, notes), notes))


def fit_labels(labels: Labels, size: Size, notes: Notes) -> Labels:
    """Like `align`, for a picture that stays as it is: the boxes move instead."""
    if has_border(size, labels.size) or has_border(labels.size, size):
        shift = np.array([size[1] - labels.size[1], size[0] - labels.size[0]] * 2, np.float32) / 2
        return keep_inside(replace(labels, size=size, boxes=labels.boxes + shift), notes)
    return keep_inside(scale_to(labels, size, notes), notes)


def has_border(outer: Size, inner: Size) -> bool:
    """Cameras cut their JPEG from the centre of a slightly larger mosaic."""
    if UNKNOWN_SIZE in (outer, inner) or outer == inner:
        return False
    is_enlarged = outer[0] >= 1.1 * inner[0] and _height_error(outer, inner) < 1
    return not is_enlarged and all(
        0 <= large - small <= min(MAX_BORDER, MAX_BORDER_SHARE * large)
        for large, small in zip(outer, inner, strict=True)
    )


def lies_across(first: Size, second: Size) -> bool:
    """One is a landscape and the other a portrait."""
    return (first[0] - first[1]) * (second[0] - second[1]) < 0 and not has_border(first, second)


def scale_to(labels: Labels, size: Size, notes: Notes) -> Labels:
    if labels.size not in (size, UNKNOWN_SIZE):
        if _height_error(size, labels.size) > max(1, ASPECT_TOLERANCE * min(size[0], labels.size[0])):
            raise RawDetError(
                f"its labels were drawn at {labels.size[1]}×{labels.size[0]}, which does not fit the upright frame's "
                f"{size[1]}×{size[0]}; label the upright, uncropped picture, or correct the size in the label file"
            )
        notes["frames whose boxes were scaled from another size"] += 1
    return rescale(labels, size)


def _height_error(first: Size, second: Size) -> float:
    """By how many pixels the smaller size misses the shape of the larger."""
    small, large = sorted((first, second))
    return abs(small[0] - small[1] * large[0] / large[1])
