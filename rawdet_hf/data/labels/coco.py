"""Label files in the COCO format, as tools and people really write them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from rawdet_hf.data.labels.types import EVERY_CLASS, UNKNOWN_SIZE, Labels, Notes, Size, box_areas, renumber, select
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import read_json

LOW_SCORE = "boxes dropped: score under the threshold"
Document = TypeVar("Document")
Id = int | str


@dataclass(frozen=True)
class LabelFile:
    class_names: tuple[str, ...]
    labels: list[Labels]  # `size` is the size they were drawn at, or UNKNOWN_SIZE; `file_name` is as the file has it
    notes: Notes
    model: str | None = None  # what drew the boxes, where the file says that it is model-labelled


class Box(NamedTuple):
    corners: Sequence[float]
    category: int
    area: float | None = None
    is_crowd: bool = False


class _Image(msgspec.Struct):
    id: Id
    file_name: str
    height: float | None = None
    width: float | None = None
    sensor: str | None = None
    data: Any = None  # RAWDet-7's name for the sensor
    tag: list[str] | str | None = None  # AODRaw's name for the tags
    tags: Any = None

    def data_name(self) -> str | None:
        return self.data if isinstance(self.data, str) else None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: list[float] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    score: Any = None


class _Category(msgspec.Struct):
    id: Id
    name: str


class _Coco(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []
    info: Any = None

    def model(self) -> str | None:
        is_by_model = isinstance(self.info, dict) and self.info.get("labelling") == "model-labelled"
        return str(self.info.get("model") or "an unnamed model") if is_by_model else None


def check_document(document: Any, kind: type[Document], path: Path) -> Document:
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        raise RawDetError(f"{path}: not a label file of the expected form ({error}); see docs/datasets.md") from None


def read_coco(
    path: Path,
    document: Any = None,
    *,
    min_score: float | None = None,
    obey_ignore: bool = True,
    sensor_filter: Callable[[str | None], bool] = lambda _: True,
) -> LabelFile:
    """Classes are numbered in the order of the file's list. Boxes of a category named `ignore` get EVERY_CLASS.

    `document` is the file's JSON, where the caller has read it already.
    """
    coco, notes = check_document(document or read_json(path), _Coco, path), Notes()
    image_ids = _distinct_ids((image.id for image in coco.images), "images", path)
    category_ids = _distinct_ids((category.id for category in coco.categories), "categories", path)
    class_names = merge_names(category.name for category in coco.categories if name_key(category.name) != "ignore")
    numbers = {name_key(name): number for number, name in enumerate(class_names)}
    classes = {
        key: numbers.get(name_key(category.name), EVERY_CLASS)
        for key, category in zip(category_ids, coco.categories, strict=True)
    }

    sensors = {key: image.sensor or image.data_name() for key, image in zip(image_ids, coco.images, strict=True)}
    boxes: dict[str, list[Box]] = {key: [] for key, sensor in sensors.items() if sensor_filter(sensor)}
    for entry in coco.annotations:
        image, category = _id_key(entry.image_id), classes.get(_id_key(entry.category_id))
        if image not in boxes:
            notes["boxes dropped: their image is not listed"] += image not in sensors
        elif category is None:
            notes["boxes dropped: their category is not listed"] += 1
        elif not entry.bbox:
            notes["annotations dropped: no box"] += 1
        elif len(entry.bbox) != 4:
            raise RawDetError(f"{path}: image {image} has the bbox {entry.bbox}; give x, y, width and height")
        elif min_score is not None and score_of(entry.score) < min_score:
            notes[LOW_SCORE] += 1
        else:
            x, y, width, height = entry.bbox
            is_crowd = bool(entry.iscrowd or (obey_ignore and entry.ignore) or category == EVERY_CLASS)
            boxes[image].append(Box((x, y, x + width, y + height), category, entry.area, is_crowd))

    for key, listed in zip(image_ids, coco.images, strict=True):
        check_in_pixels(boxes.get(key, ()), f"{path}: {listed.file_name}")
    keeps_ids = all(isinstance(image.id, int) and abs(image.id) < 2**63 for image in coco.images)
    labels = [
        make_labels(
            int(image.id) if keeps_ids else number,
            image.file_name,
            stated_size(image.height, image.width),
            boxes[key],
            notes,
            sensor=sensors[key],
            tags=_tags(image.tag or image.tags),
        )
        for number, (key, image) in enumerate(zip(image_ids, coco.images, strict=True), 1)
        if key in boxes
    ]
    return LabelFile(class_names, labels, notes, coco.model())


def check_in_pixels(boxes: Sequence[Box], place: str) -> None:
    """Shares of the frame come as corners or as centres, and nothing tells which."""
    numbers = (value for (x, y, right, bottom), *_ in boxes for value in (x, y, right - x, bottom - y))
    if all(-0.5 <= value <= 1.5 for value in numbers) and any(value % 1 for box in boxes for value in box.corners):
        raise RawDetError(f"{place}: its boxes lie within 0–1, so they are shares of the frame; give them in pixels")


def score_of(score: Any) -> float:
    """RAWDet-7 writes a number or a list of which the first counts. A box with no score is certain."""
    first = score[0] if isinstance(score, list) and score else score
    try:
        return float(first)
    except (TypeError, ValueError, OverflowError):
        return 1.0


def stated_size(height: float | None, width: float | None) -> Size:
    return (
        (round(height), round(width)) if height and width and 1 <= height < 1e9 and 1 <= width < 1e9 else UNKNOWN_SIZE
    )


def make_labels(
    image_id: int,
    file_name: str,
    size: Size,
    boxes: Sequence[Box],
    notes: Notes,
    *,
    sensor: str | None = None,
    tags: tuple[str, ...] = (),
) -> Labels:
    """Boxes with no width or height, or with a corner that is no number, are dropped and counted."""
    with np.errstate(over="ignore", invalid="ignore"):
        corners = np.array([box.corners for box in boxes], np.float64).reshape(-1, 4).astype(np.float32)
        own_areas = box_areas(corners)
    stated = np.array([box.area or 0 for box in boxes], np.float64)
    areas = np.where((stated > 0) & np.isfinite(stated), stated, own_areas)
    classes = np.array([box.category for box in boxes], np.int64)
    is_crowd = np.array([box.is_crowd for box in boxes], bool)
    labels = Labels(image_id, file_name, size, sensor, tags, corners, classes, areas, is_crowd)
    usable = (own_areas > 0) & np.isfinite(own_areas)
    if usable.all():
        return labels
    notes["boxes dropped: no width or height"] += int((~usable).sum())
    return select(labels, usable)


def _id_key(value: Id) -> str:
    return str(value).strip()


def _distinct_ids(values: Iterable[Id], kind: str, path: Path) -> list[str]:
    keys = [_id_key(value) for value in values]
    if len(set(keys)) < len(keys):
        raise RawDetError(f"{path}: two {kind} have the id {Counter(keys).most_common(1)[0][0]}; give each its own")
    return keys


def _tags(value: Any) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    return tuple(name_key(tag) for tag in values if isinstance(tag, str) and tag.strip())


def with_shared_classes(files: Sequence[LabelFile]) -> tuple[tuple[str, ...], list[list[Labels]]]:
    """The classes of all the files, matched by name, and each file's labels in their numbers."""
    names = merge_names(name for file in files for name in file.class_names)
    numbers = {name_key(name): number for number, name in enumerate(names)}
    tables = ([numbers[name_key(name)] for name in file.class_names] for file in files)
    return names, [
        [renumber(labels, table) for labels in file.labels] for file, table in zip(files, tables, strict=True)
    ]


def name_key(name: str) -> str:
    """Names that differ only in letter case or in the spaces around them are one name."""
    return name.strip().casefold()


def merge_names(names: Iterable[str]) -> tuple[str, ...]:
    merged: dict[str, str] = {}
    for name in names:
        merged.setdefault(name_key(name), name.strip())
    return tuple(merged.values())


def as_path(file_name: str) -> PurePosixPath:
    """A label file's path, which may have been written on Windows."""
    return PurePosixPath(file_name.strip().replace("\\", "/"))
