"""Labels for new RAW data, made as RAWDet-7's were: by a detector that looks at the sRGB pictures."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm.auto import tqdm

from rawdet_hf.data.labels.types import box_areas, intersections
from rawdet_hf.data.storage.descriptions import MODEL_LABELLED
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.inference.detect import FileResult, detect_files
from rawdet_hf.inference.journal import Journal, open_journal
from rawdet_hf.inference.options import PredictorOptions
from rawdet_hf.inference.predictor import Predictor, load_predictor, report_full
from rawdet_hf.models.base import RawDetectorConfig
from rawdet_hf.models.frozen.detector import DEFAULT_BASE_MODEL, FrozenDetectorConfig
from rawdet_hf.models.layers.folding import folded_weights
from rawdet_hf.models.loading import read_config
from rawdet_hf.sensor.formats.arrays import srgb_frame
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.reading import read_frame, read_picture
from rawdet_hf.sensor.rendering import render
from rawdet_hf.tools.annotate.options import AnnotateOptions
from rawdet_hf.tools.annotate.sheets import writing_sheets
from rawdet_hf.utils.errors import RawDetError, logger, show
from rawdet_hf.utils.files import write_json


class LabelledFrame(NamedTuple):
    file_name: str
    size: tuple[int, int]
    found: Prediction


@folded_weights()
def write_labels(
    options: AnnotateOptions, pictures: Mapping[Path, Path | None], root: Path, out: Path
) -> dict[str, Any]:
    """Writes the COCO document and its contact sheets. Frames are named from `root`."""
    source = options.model or DEFAULT_BASE_MODEL
    predictor, frames, counts = _load(options, source), [], Counter[str]()
    settings, full = (predictor.checksum(), options.threshold, options.layout), []
    with open_journal(out, settings) as journal, writing_sheets(out) as sheets:
        results = label_frames(predictor, pictures, options.threshold, options.max_overlap, journal, **options.layout)
        for result in tqdm(results, "Labelling", len(pictures), unit="frame", disable=None):
            if isinstance(result, RawDetError):
                logger.error("%s", result)
                continue
            name = os.fsencode(Path(os.path.relpath(result.path, root)).as_posix()).decode(errors="backslashreplace")
            names = [predictor.class_names[label] for label in result.found.classes]
            frames.append(LabelledFrame(name, result.frame.size, result.found))
            counts.update(names)
            full += [name] * result.is_full
            sheets.add(name, result.frame, result.found.boxes, names, result.found.scores)
        if not frames:
            raise RawDetError("no file could be read, so nothing was written")
        model = Path(source).resolve().name if Path(source).is_dir() else str(source)
        limits = {"threshold": options.threshold, "max_overlap": options.max_overlap}
        write_json(out, document := coco_document(frames, predictor.class_names, model=model, **limits))
    report_full(full, predictor)
    found = (
        ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
        or "nothing found; try a lower --threshold"
    )
    show(f"{out}: {len(frames):,} frames, model-labelled: {found}\nCheck them in {sheets.folder}")
    return document


def label_frames(
    predictor: Predictor,
    pictures: Mapping[Path, Path | None],
    threshold: float,
    max_overlap: float,
    journal: Journal | None = None,
    **layout: Any,
) -> Iterator[FileResult | RawDetError]:
    """Keeps scores of `threshold` and above. A frame with no picture is rendered."""

    def read(path: Path) -> RawFrame:
        picture = pictures[path]
        frame = read_picture(picture) if picture else read_frame(path, **layout)
        # Averaged down first, since the processor's bilinear resizing would keep a large frame's noise.
        return replace(srgb_frame(render(frame, predictor.processor.max_long_side), frame.protocol), size=frame.size)

    just_below = float(np.nextafter(np.float32(threshold), np.float32(0)))
    journal = journal or Journal(None)
    done = {path: entry for path, picture in pictures.items() if (entry := journal.get(path, picture or path))}
    results = detect_files(predictor, [path for path in pictures if path not in done], just_below, read)
    for path, picture in pictures.items():
        if path in done:  # it is read again for its sheet
            boxes, scores, classes, is_full = done[path]
            found = Prediction(
                np.array(boxes, np.float32).reshape(-1, 4), np.array(scores, np.float32), np.array(classes, int)
            )
            result: FileResult | RawDetError = FileResult(path, read(path), found, is_full)
        elif isinstance(result := next(results), FileResult):
            journal.add([*(values.tolist() for values in result.found), result.is_full], path, picture or path)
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


def _load(options: AnnotateOptions, source: str) -> Predictor:
    config = read_config(source)
    if isinstance(config, RawDetectorConfig) and not isinstance(config, FrozenDetectorConfig):
        if (config.quantizer or {}).get("curve") != "srgb":
            raise RawDetError(f"{source} was trained on RAW frames, not pictures; use a stock detector, or `detect`")
        if options.classes:
            raise RawDetError(f"{source} was trained on fixed classes; leave out --classes")
    running = {
        name: getattr(options, name) for name in ("device", "precision", "short_side", "batch_size", "max_detections")
    }
    classes = [name.strip() for entry in options.classes for name in entry.split(",") if name.strip()]
    return load_predictor(PredictorOptions(curve="srgb", **running), source, list(dict.fromkeys(classes)) or None)
