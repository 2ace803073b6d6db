"""A frame's labels: moving them to another size, and dropping the boxes that cannot be used."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rawdet_hf.sensor.frame import RawFrame

EVERY_CLASS = -1  # the class of a crowd region in which nothing of any class is missed or wrongly found
UNKNOWN_SIZE = (0, 0)
Size = tuple[int, int]  # height, width
Notes = Counter[str]  # what was dropped or changed, and how often


@dataclass(frozen=True, eq=False)
class Labels:
    """All that is known of a frame but its pixels. Boxes are in pixels of the full-size picture, `size`."""

    image_id: int
    file_name: str
    size: tuple[int, int]  # height, width; equals the frame's `size`
    sensor: str | None
    tags: tuple[str, ...]  # conditions, such as "night" or "rain"
    boxes: np.ndarray  # N×4 float32, xyxy
    classes: np.ndarray  # N int64, indices into the dataset's class names
    areas: np.ndarray  # N, for COCO's size ranges
    is_crowd: np.ndarray  # N bool: neither trained on nor missed


@dataclass(frozen=True, eq=False)
class Sample:
    frame: RawFrame
    labels: Labels


def xywh_to_corners(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]).astype(np.float32)


def box_areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:].astype(np.float64) - boxes[:, :2]).clip(min=0).prod(1)


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """N×M areas."""
    near, far = np.maximum(first[:, None, :2], second[:, :2]), np.minimum(first[:, None, 2:], second[:, 2:])
    return (far - near).clip(min=0).prod(2)


def clip_boxes(boxes: np.ndarray, size: Sequence[int]) -> np.ndarray:
    return boxes.clip(0, np.array([size[1], size[0]] * 2, np.float32))


def scale_boxes(boxes: np.ndarray, old: Sequence[int], new: Sequence[int]) -> np.ndarray:
    """`old` and `new` are heights and widths."""
    return boxes * np.tile(np.divide(new, old)[::-1], 2)


def select(labels: Labels, kept: np.ndarray) -> Labels:
    return replace(labels, **{name: getattr(labels, name)[kept] for name in ("boxes", "classes", "areas", "is_crowd")})


def rescale(labels: Labels, size: Size) -> Labels:
    if labels.size in (size, UNKNOWN_SIZE):
        return replace(labels, size=size)
    boxes = scale_boxes(labels.boxes, labels.size, size).astype(np.float32)
    return replace(labels, size=size, boxes=boxes, areas=labels.areas * np.divide(size, labels.size).prod())


def keep_inside(labels: Labels, notes: Notes, *, clip: bool = True) -> Labels:
    """Drops the boxes that lie outside the frame, and cuts those that cross its edge."""
    clipped = clip_boxes(labels.boxes, labels.size)
    share = box_areas(clipped) / box_areas(labels.boxes).clip(min=1e-12)
    notes["boxes dropped: outside the frame"] += int((share == 0).sum())
    if clip:
        beyond_rounding = np.abs(clipped - labels.boxes).max(1, initial=0) > 0.01
        notes["boxes cut at the frame's edge"] += int((beyond_rounding & (share > 0)).sum())
        labels = replace(labels, boxes=clipped, areas=np.where(beyond_rounding, box_areas(clipped), labels.areas))
    return select(labels, share > 0)


def renumber(labels: Labels, numbers: Sequence[int | None]) -> Labels:
    """Class c becomes numbers[c]. Boxes of a class with no number are dropped."""
    dropped = EVERY_CLASS - 1
    table = np.array([*(dropped if number is None else number for number in numbers), EVERY_CLASS], np.int64)
    classes = table[labels.classes]
    return select(replace(labels, classes=classes), classes != dropped)
