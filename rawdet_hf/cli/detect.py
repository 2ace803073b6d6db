"""Find objects in your own RAW files."""

import os
import sys
from collections import Counter
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any

from rawdet_hf.cli.shared import MODEL_HELP, LayoutOptions, TileOptions
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_json_target, staged, write_json
from rawdet_hf.utils.options import from_values, option


@dataclass(frozen=True, kw_only=True)
class Options(LayoutOptions, TileOptions):
    inputs: tuple[Path, ...] = option(MISSING, "RAW files, or folders of them", positional=True, metavar="FILE|DIR")
    model: str | None = option(None, f"{MODEL_HELP} (default: MM-Grounding-DINO Swin-T)", metavar="M")
    classes: tuple[str, ...] = option((), "what to look for (default: the model's classes)", metavar="NAME")
    threshold: float | None = option(None, "the lowest score that is reported (default: 0.5, or 0.3 for OWL)")
    json: Path | None = option(None, "write the boxes to this file", metavar="F")
    draw: Path | None = option(None, "write a picture of each frame with its boxes to this folder", metavar="DIR")


def run(values: dict[str, Any]) -> None:
    options = from_values(Options, values)
    check_json_target(options.json)
    if options.draw and options.draw.exists() and not options.draw.is_dir():
        raise RawDetError(f"{options.draw} is a file; name a folder after --draw")

    from rawdet_hf.inference.detect import detect_files
    from rawdet_hf.models.frozen.detector import DEFAULT_BASE_MODEL
    from rawdet_hf.reports.drawing import draw_boxes
    from rawdet_hf.sensor.reading import PICTURE_SUFFIXES, RAW_SUFFIXES, find_files

    predictor = options.load(options.model or DEFAULT_BASE_MODEL, options.classes or None)
    if options.classes and list(options.classes) != predictor.class_names:
        raise RawDetError(f"{options.model} was trained on fixed classes; leave out --classes")
    paths = find_files(options.inputs, PICTURE_SUFFIXES if predictor.processor.srgb else RAW_SUFFIXES)
    # Drawings mirror the folders that the files are in, so equal names do not collide.
    root = os.path.commonpath([os.path.abspath(path.parent) for path in paths])  # noqa: PTH100  (must keep symlinks)
    threshold = predictor.default_threshold if options.threshold is None else options.threshold
    records = []
    for result in detect_files(predictor, paths, threshold, options.frames_per_batch, **options.layout):
        if isinstance(result, RawDetError):
            print(f"rawdet: {result}", file=sys.stderr)
            continue
        records.append(result.record(predictor.class_names))
        names = [detection["label"] for detection in records[-1]["detections"]]
        counts = ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())
        print(f"{records[-1]['file']}: {counts or 'nothing found'}")
        if options.draw:
            with staged(options.draw / f"{os.path.relpath(result.path, root)}.jpg") as partial:
                draw_boxes(result.frame, result.found.boxes, names, result.found.scores).save(partial, quality=90)
    if options.json and records:
        write_json(options.json, records)
    if len(records) < len(paths):
        sys.exit(f"rawdet: {len(paths) - len(records)} of {len(paths)} files could not be read" if paths[1:] else 1)
