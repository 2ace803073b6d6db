"""Boxes for users' own files."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from rawdet_hf.data.sampler import same_size_batches
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.inference.groups import Grouping
from rawdet_hf.inference.journal import open_journal
from rawdet_hf.inference.options import DetectOptions
from rawdet_hf.inference.predictor import Predictor, load_predictor, report_full
from rawdet_hf.models.layers.folding import folded_weights
from rawdet_hf.reports.drawing import draw_boxes
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.reading import PICTURE_SUFFIXES, RAW_SUFFIXES, find_files
from rawdet_hf.sensor.readouts import Planes
from rawdet_hf.utils.errors import IncompleteError, RawDetError, logger, say, show
from rawdet_hf.utils.files import MARK, write_json, write_picture
from rawdet_hf.utils.locks import claimed
from rawdet_hf.utils.options import command
from rawdet_hf.utils.replacing import check_target
from rawdet_hf.utils.threads import default_workers, prefetched

MAX_NAME_BYTES = 255


class FileResult(NamedTuple):
    path: Path
    frame: RawFrame
    found: Prediction
    is_full: bool = False  # it has as many boxes as the model gives

    def record(self, class_names: Sequence[str]) -> dict[str, Any]:
        detections = [
            {"label": class_names[label], "score": round(score, 4), "box": [round(edge, 2) for edge in box]}
            for box, score, label in zip(*(values.tolist() for values in self.found), strict=True)
        ]
        height, width = self.frame.size
        file = os.fsencode(self.path).decode(errors="backslashreplace")
        record = {"file": file, "width": width, "height": height, "detections": detections}
        return record | ({"reached_max_detections": True} if self.is_full else {})


@command(DetectOptions)
def detect(options: DetectOptions) -> list[dict[str, Any]]:
    """Finds objects in RAW files.

    Args:
        inputs: A file or a folder, or several.
        model: A folder, a Hub id or a loaded model. A stock transformers detector is wrapped frozen.

    Returns:
        For each file, its `file`, `width`, `height`, `readout`, `bits_per_frame` and `detections`, each with a `label`,
        a `score` and an xyxy `box`.

    Raises:
        IncompleteError: After all the others, if some files cannot be read. It holds their `results`.

    Example:
        >>> rawdet_hf.detect(["a.NEF", "shoot/"], model="facebook/detr-resnet-50", bits=4)[0]["detections"]
    """
    predictor = load_predictor(options, options.model, options.classes or None)
    if options.classes and list(options.classes) != predictor.class_names:
        raise RawDetError(f"{options.model} was trained on fixed classes; leave out --classes")
    grouping = Grouping(predictor.model, options)
    paths = find_files(options.inputs, PICTURE_SUFFIXES if predictor.processor.srgb else RAW_SUFFIXES, options.draw)
    drawings = _drawings(paths, options.draw) if options.draw else {}
    threshold = predictor.default_threshold if options.threshold is None else options.threshold
    output = options.json or (options.draw and options.draw / "drawings")
    settings = output and (
        predictor.checksum(),
        threshold,
        options.layout,
        options.sensor,
        options.time,
        options.draw,
        options.as_seen,
    )

    def read(path: Path) -> RawFrame:
        return grouping(predictor.processor.read(path, **options.layout), path)

    with claimed(options.draw) if options.draw else nullcontext(), open_journal(output, settings) as journal:
        done = {
            path: record
            for path in paths
            if (not drawings or drawings[path].exists()) and (record := journal.get(path))
        }
        if done:
            say(f"{len(done):,} of {len(paths):,} files were done before")
        said, may_write = cache(say), not (options.json and options.json.exists())  # a part never replaces a whole
        try:
            with folded_weights():
                for result in detect_files(predictor, [path for path in paths if path not in done], threshold, read):
                    if isinstance(result, RawDetError):
                        if len(paths) == 1:
                            raise result
                        logger.error("%s", result)
                        continue
                    record = done[result.path] = result.record(predictor.class_names)
                    if not predictor.processor.srgb:
                        bits = predictor.bits_sent(result.frame.size, Planes.of(result.frame))
                        record |= {"readout": predictor.processor.readout, "bits_per_frame": bits}
                    if used := grouping.used(result.frame):
                        record |= {"gamma": round(used[1], 4), "gamma_of": used[0]}
                        said(grouping.in_words(*used))
                    if options.as_seen:
                        result = result._replace(frame=predictor.seen(result.frame))
                    _show(result, record, drawings.get(result.path))
                    journal.add(record, result.path)
            may_write = True
        finally:
            records = [done[path] for path in paths if path in done]
            if options.json and records and may_write:
                write_json(options.json, records)
    report_full([record["file"] for record in records if "reached_max_detections" in record], predictor)
    if len(records) < len(paths):
        raise IncompleteError(f"{len(paths) - len(records)} of {len(paths)} files could not be read", records)
    return records


def _drawings(paths: Sequence[Path], folder: Path) -> dict[Path, Path]:
    """They mirror the folders that the files are in, so equal names do not collide."""
    root = os.path.commonpath([os.path.abspath(path.parent) for path in paths])  # noqa: PTH100  (must keep symlinks)
    drawings = {}
    for path in paths:
        drawing = folder / f"{os.path.relpath(path, root)}.jpg"
        if len(name := os.fsencode(drawing.name)) > MAX_NAME_BYTES:
            drawing = drawing.with_name(f"{name[: MAX_NAME_BYTES - 13].decode(errors='ignore')}-{crc32(name):08x}.jpg")
        check_target(drawing, "detect", MARK)
        drawings[path] = drawing
    return drawings


def _show(result: FileResult, record: dict[str, Any], drawing: Path | None) -> None:
    names = [detection["label"] for detection in record["detections"]]
    counts = ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())
    show(f"{record['file']}: {counts or 'nothing found'}")
    if drawing:
        write_picture(drawing, draw_boxes(result.frame, result.found.boxes, names, result.found.scores), quality=90)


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
            if isinstance(entry, RawDetError):
                yield entry
            else:
                yield FileResult(*entry[:2], found[entry[2]], predictor.is_full(found[entry[2]]))
