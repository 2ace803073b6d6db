"""The sample of frames, their marks, and their pictures in every variant."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.data.labels.coco import as_path
from rawdet_hf.data.labels.types import Labels, select, xywh_to_corners
from rawdet_hf.data.storage.descriptions import Description
from rawdet_hf.evaluation.matching import pair_boxes
from rawdet_hf.sensor.rendering import render
from rawdet_hf.tools.describe.marks import Marks, place_marks
from rawdet_hf.tools.describe.variants import Variants, variant_picture
from rawdet_hf.utils.errors import RawDetError, logger


class MarkedFrame(NamedTuple):
    labels: Labels  # of the sRGB picture; only the marked objects, in the order of their numbers
    names: list[str]
    marks: Marks
    given: list[Description] | None  # its reference captions, where they were brought


def choose_frames(
    dataset: FrameDataset, count: int, seed: int, max_marks: int, references: Sequence[Description] | None
) -> list[MarkedFrame]:
    """A larger sample begins with the smaller one, so that its calls are not made again."""
    given = None if references is None else _by_object(references, dataset.labels)
    frames = []
    for labels in sorted(dataset.labels, key=lambda labels: _lot(seed, labels.sensor, labels.file_name)):
        captions = given and given[labels.image_id]
        numbers = np.flatnonzero(~labels.is_crowd).tolist() if captions is None else list(captions)
        # By lot, since the largest objects would hide what quantizing does to small ones.
        numbers = sorted(numbers, key=lambda number: _lot(seed, labels.file_name, number))[:max_marks]
        numbers.sort(key=lambda number: labels.boxes[number, ::2].sum())  # left to right
        if numbers:
            objects = select(labels, np.array(numbers))
            names = [dataset.info.class_names[index] for index in objects.classes]
            marks = place_marks(objects.boxes, objects.size)
            frames.append(MarkedFrame(objects, names, marks, [captions[n] for n in numbers] if captions else None))
        if len(frames) == count:
            break
    if not frames:
        raise RawDetError("the test split has no object to describe; choose other sensors or labels")
    return frames


@dataclass(eq=False)
class Pictures:
    """Makes pictures on demand, and holds one frame's at a time."""

    frames: Sequence[MarkedFrame]
    variants: Variants
    srgb: FrameDataset
    raw: FrameDataset | None  # None where no variant needs it

    def __post_init__(self) -> None:
        self._srgb_places, self._raw_places = (
            {labels.image_id: place for place, labels in enumerate(dataset.labels if dataset else ())}
            for dataset in (self.srgb, self.raw)
        )
        self._latest = lru_cache(1)(self.of_frame)

    def of_frame(self, index: int) -> Callable[[str], Image.Image]:
        """The frame's picture in any variant."""
        image_id, raw = self.frames[index].labels.image_id, self.raw
        srgb = Image.fromarray(render(self.srgb[self._srgb_places[image_id]].frame))
        read_raw = cache(lambda: raw[self._raw_places[image_id]].frame)  # type: ignore[index]
        return lru_cache(1)(lambda name: variant_picture(name, self.variants[name], srgb, read_raw))

    def get(self, index: int, variant: str) -> Image.Image:
        return self._latest(index)(variant)


def _lot(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _by_object(references: Sequence[Description], frames: Sequence[Labels]) -> dict[int, dict[int, Description]]:
    """Captions by the frame's id and the object's index."""
    by_frame, found = _by_frame(references, frames), {}
    for labels in frames:
        rows = by_frame[labels.image_id]
        boxes = xywh_to_corners(np.reshape([row.bbox for row in rows], (-1, 4)))
        pairs = pair_boxes(labels.boxes, boxes, ~labels.is_crowd[:, None])
        found[labels.image_id] = {own: rows[theirs] for own, theirs in pairs}
    unused = len(references) - sum(map(len, found.values()))
    if unused == len(references):
        raise RawDetError("no reference caption fits an object of the test split; check each file_name and bbox (xywh)")
    if unused:
        logger.warning("references left out, as they are empty or fit no object of these frames: %d", unused)
    return found


def _by_frame(references: Sequence[Description], frames: Sequence[Labels]) -> dict[int, list[Description]]:
    """A caption may name the RAW file or its picture. `image_id` decides between namesakes."""
    namesakes, found = defaultdict(list), defaultdict(list)
    for labels in frames:
        namesakes[as_path(labels.file_name).stem.casefold()].append(labels.image_id)
    for row in references:
        ids = namesakes[as_path(row.file_name).stem.casefold()]
        if len(ids) > 1 and row.image_id not in ids:
            raise RawDetError(f"several frames are named like {row.file_name}; give its captions an image_id of {ids}")
        if ids and (row.caption or "").strip():
            found[row.image_id if row.image_id in ids else ids[0]].append(row)
    return found
