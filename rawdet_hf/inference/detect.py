"""Boxes for users' own files."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rawdet_hf.data.sampler import same_size_batches
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.inference.options import DetectOptions
from rawdet_hf.inference.predictor import Predictor, load_predictor
from rawdet_hf.models.layers.folding import folded_weights
from rawdet_hf.reports.drawing import draw_boxes
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.reading import PICTURE_SUFFIXES, RAW_SUFFIXES, find_files
from rawdet_hf.utils.errors import IncompleteError, RawDetError, logger, show
from rawdet_hf.utils.files import write_json, write_picture
from rawdet_hf.utils.options import command
from rawdet_hf.utils.threads import default_workers, prefetched


class FileResult(NamedTuple):
    path: Path
    frame: RawFrame
    found: Prediction

    def record(self, class_names: Sequence[str]) -> dict[str, Any]:
        detections = [
            {"label": class_names[label], "score": round(score, 4), "box": [round(edge, 2) for edge in box]}
            for box, score, label in zip(*(values.tolist() for values in self.found), strict=True)
        ]
        height, width = self.frame.size
        file = os.fsencode(self.path).decode(errors="backslashreplace")
        return {"file": file, "width": width, "height": height, "detections": detections}


@command(DetectOptions)
def detect(options: DetectOptions) -> list[dict[str, Any]]:
    """Finds objects in RAW files.

    Args:
        inputs: A file or a folder, or several.
        model: A folder, a Hub id or a loaded model. A stock transformers detector is wrapped frozen.

    Returns:
        For each file, its `file`, `width`, `height` and `detections`, each with a `label`, a `score` and an xyxy `box`.

    Raises:
        IncompleteError: After all the others, if some files cannot be read. It holds their `results`.

    Example:
        >>> rawdet_hf.detect(["a.NEF", "shoot/"], model="facebook/detr-resnet-50", bits=4)[0]["detections"]
    """
    predictor = load_predictor(options, options.model, options.classes or None)
    if options.classes and list(options.classes) != predictor.class_names:
        raise RawDetError(f"{options.model} was trained on fixed classes; leave out --classes")
    paths = find_files(options.inputs, PICTURE_SUFFIXES if predictor.processor.srgb else RAW_SUFFIXES)
    # Drawings mirror the folders that the files are in, so equal names do not collide.
    root = os.path.commonpath([os.path.abspath(path.parent) for path in paths])  # noqa: PTH100  (must keep symlinks)
    threshold = predictor.default_threshold if options.threshold is None else options.threshold
    records = []
    with folded_weights():
        for result in detect_files(predictor, paths, threshold, partial(predictor.processor.read, **options.layout)):
            if isinstance(result, RawDetError):
                if len(paths) == 1:
                    raise result
                logger.error("%s", result)
                continue
            records.append(result.record(predictor.class_names))
            names = [detection["label"] for detection in records[-1]["detections"]]
            counts = ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())
            show(f"{records[-1]['file']}: {counts or 'nothing found'}")
            if options.draw:
                write_picture(
                    options.draw / f"{os.path.relpath(result.path, root)}.jpg",
                    draw_boxes(result.frame, result.found.boxes, names, result.found.scores),
                    quality=90,
                )
    if options.json and records:
        write_json(options.json, records)
    if len(records) < len(paths):
        raise IncompleteError(f"{len(paths) - len(records)} of {len(paths)} files could not be read", records)
    return records


def detect_files(
    predictor: Predictor, paths: Sequence[Path], threshold: float, read: Callable[[Path], RawFrame]
) -> Iterator[FileResult | RawDetError]:
    """A result or an error for each file, in order. Decoding overlaps detection."""

    def load(path: Path) -> tuple[Path, RawFrame, RawFrame] | RawDetError:
        try:
            frame = read(path)
        except RawDetError as error:
            return error
        return path, frame, predictor.fit(frame)

    loaded = prefetched(load, paths, default_workers())
    while group := list(islice(loaded, predictor.batch_size)):
        fitted = [entry[2] for entry in group if not isinstance(entry, RawDetError)]
        found: dict[RawFrame, Prediction] = {}
        for indices in same_size_batches([frame.size for frame in fitted], len(group)):
            frames = [fitted[index] for index in indices]
            found.update(zip(frames, predictor(frames, threshold), strict=True))
        for entry in group:
            yield entry if isinstance(entry, RawDetError) else FileResult(entry[0], entry[1], found[entry[2]])
