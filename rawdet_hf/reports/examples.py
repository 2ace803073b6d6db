"""A few frames of a dataset, drawn with what was found in them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL.Image import Image

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.evaluation.matching import match
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.reports.drawing import draw_boxes
from rawdet_hf.utils.files import staged

EXAMPLES = 8
EXTREMES = 4
SHOWN_SCORE = 0.3
SIDE = 900


class Outcome(NamedTuple):
    f1: float
    found: int
    false: int
    missed: int
    position: int  # in the dataset


def draw_examples(dataset: FrameDataset, predictions: Sequence[Prediction], folder: Path) -> None:
    for index in np.unique(np.linspace(0, len(dataset) - 1, EXAMPLES).round().astype(int)).tolist():
        sample, (boxes, scores, classes) = dataset[index], _confident(predictions[index])
        stem = re.sub(r"[^\w.-]", "_", Path(sample.labels.file_name).stem)[:80]
        with staged(folder / f"{index:05d}-{stem}.jpg") as partial:
            draw_boxes(sample.frame, boxes, _names(dataset, classes), scores).save(partial, quality=90)


def best_and_worst(dataset: FrameDataset, predictions: Sequence[Prediction]) -> tuple[list[Outcome], list[Outcome]]:
    """Frames by F1 at IoU 0.5, and among equals by how much they get right or wrong. Empty frames are neither."""
    confident = [_confident(prediction) for prediction in predictions]
    evaluator = match(dataset.labels, confident, len(dataset.info.class_names), dataset.info.area_ranges)
    ranked = [
        Outcome(counts["f1"], counts["tp"], counts["fp"], counts["fn"], position)
        for position, counts in sorted(evaluator.image_diagnostics()["img_summary"].items())
        if counts["tp"] + counts["fp"] + counts["fn"]
    ]
    ranked.sort(key=lambda outcome: (-outcome.f1, outcome.false + outcome.missed - outcome.found))
    count = min(EXTREMES, (len(ranked) + 1) // 2)
    return ranked[:count], ranked[count:][::-1][:EXTREMES]


def draw_comparison(dataset: FrameDataset, position: int, prediction: Prediction) -> tuple[Image, Image]:
    """The frame with its labels, and with what was found."""
    sample, (boxes, scores, classes) = dataset[position], _confident(prediction)
    labels, is_object = sample.labels, ~sample.labels.is_crowd
    return (
        draw_boxes(sample.frame, labels.boxes[is_object], _names(dataset, labels.classes[is_object]), None, SIDE),
        draw_boxes(sample.frame, boxes, _names(dataset, classes), scores, SIDE),
    )


def _confident(prediction: Prediction) -> Prediction:
    return Prediction(*(column[prediction.scores >= SHOWN_SCORE] for column in prediction))


def _names(dataset: FrameDataset, classes: np.ndarray) -> list[str]:
    return [dataset.info.class_names[label] for label in classes]
