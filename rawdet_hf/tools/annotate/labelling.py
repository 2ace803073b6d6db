"""Labels for new RAW data, made as RAWDet-7's were: by a detector that looks at the sRGB pictures."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rawdet_hf.data.labels.types import box_areas, intersections
from rawdet_hf.data.storage.descriptions import MODEL_LABELLED
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.inference.detect import FileResult, detect_files
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.sensor.formats.arrays import srgb_frame
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.pairing import pair_pictures, rawness
from rawdet_hf.sensor.reading import PICTURE_SUFFIXES, RAW_SUFFIXES, find_files, read_frame, read_picture
from rawdet_hf.sensor.rendering import render
from rawdet_hf.tools.annotate.sheets import is_sheet
from rawdet_hf.utils.errors import RawDetError

logger = logging.getLogger(__name__)


class LabelledFrame(NamedTuple):
    file_name: str
    size: tuple[int, int]
    found: Prediction


def find_frames(inputs: Sequence[Path]) -> tuple[dict[Path, Path | None], Path]:
    """`pair_pictures` of the files and folders named, and the folder that holds them all."""
    if absent := next((path for path in inputs if not path.exists()), None):
        raise RawDetError(f"{absent}: no such file or folder; check the path")
    pictures = pair_pictures([p for p in find_files(inputs, RAW_SUFFIXES | PICTURE_SUFFIXES) if not is_sheet(p)])
    raw = {path: picture for path, picture in pictures.items() if rawness(path) > 0}
    if any(rawness(path) == 2 or picture for path, picture in raw.items()) and len(raw) < len(pictures):
        # `prepare` would stop at each of them.
        logger.warning("pictures left out, as no RAW file has their name: %d", len(pictures) - len(raw))
        pictures = raw
    folders = [os.path.abspath(path if path.is_dir() else path.parent) for path in inputs]  # noqa: PTH100
    return pictures, Path(os.path.commonpath(folders))


def label_frames(
    predictor: Predictor,
    pictures: Mapping[Path, Path | None],
    threshold: float,
    max_overlap: float,
    batch_size: int | None = None,
    **layout: Any,
) -> Iterator[FileResult | RawDetError]:
    """Keeps scores of `threshold` and above. A frame with no picture is rendered."""

    def read(path: Path) -> RawFrame:
        picture = pictures[path]
        frame = read_picture(picture) if picture else read_frame(path, **layout)
        # Averaged down first, since the processor's bilinear resizing would keep a large frame's noise.
        return replace(srgb_frame(render(frame, predictor.processor.max_long_side), frame.protocol), size=frame.size)

    just_below = float(np.nextafter(np.float32(threshold), np.float32(0)))
    for result in detect_files(predictor, list(pictures), just_below, batch_size, read):
        yield result if isinstance(result, RawDetError) else result._replace(found=thin_out(result.found, max_overlap))


def thin_out(found: Prediction, max_overlap: float) -> Prediction:
    """Drops a box when one surer box of its class covers more than `max_overlap` of its area."""
    areas = box_areas(found.boxes)
    shares = intersections(*[found.boxes.astype(np.float64)] * 2) / areas.clip(min=1e-12)[:, None]
    is_covered = (shares > max_overlap + 1e-9) & (found.classes[:, None] == found.classes)
    kept: list[int] = []
    for index in np.argsort(-found.scores, kind="stable").tolist():
        if areas[index] >= 1 and not is_covered[index, kept].any():
            kept.append(index)
    return Prediction(*(values[kept] for values in found))


def coco_document(frames: Sequence[LabelledFrame], class_names: Sequence[str], **settings: Any) -> dict[str, Any]:
    """Frames in which nothing was found are listed too."""
    images, annotations = [], []
    for image_id, (file_name, (height, width), found) in enumerate(frames, 1):
        images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        for (left, top, right, bottom), score, label in zip(*(values.tolist() for values in found), strict=True):
            bbox = [round(value, 2) for value in (left, top, right - left, bottom - top)]
            place = {"image_id": image_id, "category_id": label + 1, "bbox": bbox, "area": round(bbox[2] * bbox[3], 2)}
            annotations.append({**place, "iscrowd": 0, "score": round(score, 4)})
    return {
        "info": {"description": "Boxes from `rawdet annotate`", "labelling": MODEL_LABELLED, **settings},
        "images": images,
        "annotations": [{"id": number, **entry} for number, entry in enumerate(annotations, 1)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(class_names, 1)],
    }
