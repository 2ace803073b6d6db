"""What a set of labels holds: the statistics of the RAWDet-7 and AODRaw papers, as JSON-ready values."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rawdet_hf.data.labels.types import EVERY_CLASS, Labels
from rawdet_hf.data.storage.info import COCO_AREA_RANGES
from rawdet_hf.sensor.frame import RawFrame

BINS = 20  # of relative size from 0 to 1, and along each side of the map of centres
DARKEST_STOPS = -24
_SAMPLED_SIDE = 400
_LUMA = (0.299, 0.587, 0, 0.114)


class SurveyedFrame(NamedTuple):
    labels: Labels
    split: str
    brightness: Mapping[str, float] = {}  # by config, for the frames that were measured


class _Boxes(NamedTuple):
    """One row to a box. Regions that belong to no class are left out."""

    frames: np.ndarray
    classes: np.ndarray
    corners: np.ndarray
    areas: np.ndarray
    is_crowd: np.ndarray
    frame_sides: np.ndarray  # N×2 width and height, 0 where the labels do not give them


def brightness(frame: RawFrame) -> float:
    """A picture's mean grey value from 0 to 255, or a RAW frame's mean signal in stops from white."""
    step = max(1, max(frame.planes.shape) // _SAMPLED_SIDE)
    means = frame.planes[:, ::step, ::step].mean((1, 2), dtype=np.float64)
    if frame.is_srgb:
        return float(means @ _LUMA)
    share = np.mean((means - frame.black_level) / (frame.white_level - frame.black_level))
    return float(np.log2(np.clip(share, 2.0**DARKEST_STOPS, 1)))


def label_statistics(
    entries: Sequence[SurveyedFrame], class_names: Sequence[str], area_ranges: Sequence[float] = COCO_AREA_RANGES
) -> dict[str, Any]:
    """docs/evaluation.md lists the keys."""

    def per(names_of: Callable[[SurveyedFrame], Iterable[str | None]]) -> dict[str, Any]:
        groups = defaultdict(list)
        for entry in entries:
            for name in filter(None, names_of(entry)):
                groups[name].append(entry)
        return {name: _summary(groups[name], class_names, area_ranges) for name in sorted(groups)}

    boxes = _gather(entries)
    overall = _summary(entries, class_names, area_ranges)
    resolutions = Counter(entry.labels.size for entry in entries if all(entry.labels.size))
    return overall | {
        "per_class": dict.fromkeys(class_names, 0) | overall["per_class"],
        "class_shapes": {
            class_names[label]: _shape(boxes, boxes.classes == label) for label in np.unique(boxes.classes)
        },
        "resolutions": {f"{width}x{height}": count for (height, width), count in resolutions.most_common()},
        "centres": _centres(boxes),
        "per_split": per(lambda entry: [entry.split]),
        "per_sensor": per(lambda entry: [entry.labels.sensor]),
        "per_tag": per(lambda entry: set(entry.labels.tags)),
        "per_condition": per(lambda entry: [" + ".join(sorted(set(entry.labels.tags)))]),
    }


def _gather(entries: Sequence[SurveyedFrame]) -> _Boxes:
    labels = [entry.labels for entry in entries]
    frames = np.repeat(np.arange(len(labels)), [len(frame.classes) for frame in labels])
    classes, corners, areas, is_crowd = (
        np.concatenate([getattr(frame, name) for frame in labels]) for name in ("classes", "boxes", "areas", "is_crowd")
    )
    sides = np.array([frame.size[::-1] for frame in labels], np.float64)[frames]
    columns = (frames, classes, corners.astype(np.float64), areas, is_crowd, sides)
    return _Boxes(*(column[classes != EVERY_CLASS] for column in columns))


def _summary(
    entries: Sequence[SurveyedFrame], class_names: Sequence[str], area_ranges: Sequence[float]
) -> dict[str, Any]:
    boxes = _gather(entries)
    boxes_in_frame = np.bincount(boxes.frames, minlength=len(entries))
    distinct = np.unique(boxes.frames * len(class_names) + boxes.classes)
    classes_in_frame = np.bincount(distinct // max(1, len(class_names)), minlength=len(entries))
    shares = _in_frame_units(boxes)
    relative_sizes = np.sqrt((shares[:, 1] - shares[:, 0]).prod(1).clip(0, 1))
    size_counts = np.bincount(np.searchsorted(area_ranges, boxes.areas, "right"), minlength=3)
    measured = defaultdict(list)
    for entry in entries:
        for config, value in entry.brightness.items():
            measured[config].append(round(value, 3))
    return {
        "images": len(entries),
        "boxes": len(boxes.classes),
        "per_class": {class_names[label]: count for label, count in _counts(boxes.classes).items()},
        "crowd_boxes": int(boxes.is_crowd.sum()),
        "ignored_regions": sum(len(entry.labels.classes) for entry in entries) - len(boxes.classes),
        "empty_images": int((boxes_in_frame == 0).sum()),
        "boxes_per_image": len(boxes.classes) / len(entries),
        "images_by_box_count": {str(count): images for count, images in _counts(boxes_in_frame).items()},
        "images_by_class_count": {str(count): images for count, images in _counts(classes_in_frame).items()},
        "box_sizes": dict(zip(("small", "medium", "large"), size_counts.tolist(), strict=True)),
        "relative_sizes": np.histogram(relative_sizes, BINS, (0, 1))[0].tolist(),
        "brightness": dict(measured),
    }


def _shape(boxes: _Boxes, chosen: np.ndarray) -> dict[str, float]:
    widths, heights = (boxes.corners[chosen, 2:] - boxes.corners[chosen, :2]).T
    images = len(np.unique(boxes.frames[chosen]))
    return {
        "images": images,
        "boxes_per_image": len(widths) / images,
        "mean_height": float(heights.mean()),
        "mean_width": float(widths.mean()),
        "mean_aspect_ratio": float((widths / heights.clip(min=1e-6)).mean()),
    }


def _centres(boxes: _Boxes) -> list[list[int]]:
    across, down = _in_frame_units(boxes).mean(1).clip(0, 1).T
    return np.histogram2d(down, across, BINS, [(0, 1), (0, 1)])[0].astype(int).tolist()


def _in_frame_units(boxes: _Boxes) -> np.ndarray:
    """N×2×2 corners from 0 to 1, of the boxes whose frame's size is known."""
    known = boxes.frame_sides.all(1)
    return boxes.corners[known].reshape(-1, 2, 2) / boxes.frame_sides[known, None]


def _counts(values: np.ndarray) -> dict[int, int]:
    return dict(zip(*(column.tolist() for column in np.unique(values, return_counts=True)), strict=True))
