"""Boxes for users' own files."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rawdet_hf.data.sampler import same_size_batches
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.utils.errors import RawDetError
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


def detect_files(
    predictor: Predictor,
    paths: Sequence[Path],
    threshold: float,
    batch_size: int | None = None,
    read: Callable[..., RawFrame] | None = None,
    **layout: Any,
) -> Iterator[FileResult | RawDetError]:
    """A result or an error for each file, in order. Decoding overlaps detection."""

    def load(path: Path) -> tuple[Path, RawFrame, RawFrame] | RawDetError:
        try:
            frame = (read or predictor.processor.read)(path, **layout)
        except RawDetError as error:
            return error
        return path, frame, predictor.fit(frame)

    loaded = prefetched(load, paths, default_workers())
    while group := list(islice(loaded, batch_size or predictor.default_batch_size)):
        fitted = [entry[2] for entry in group if not isinstance(entry, RawDetError)]
        found: dict[RawFrame, Prediction] = {}
        for indices in same_size_batches([frame.size for frame in fitted], len(group)):
            frames = [fitted[index] for index in indices]
            found.update(zip(frames, predictor(frames, threshold), strict=True))
        for entry in group:
            yield entry if isinstance(entry, RawDetError) else FileResult(entry[0], entry[1], found[entry[2]])
