"""A run's report: its scores, its curves, and its best and worst frames."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL.Image import Image

from rawdet_hf.data.dataset import FrameDataset
from rawdet_hf.evaluation.matching import match
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.reports.drawing import draw_boxes
from rawdet_hf.reports.pages import embedded, write_page
from rawdet_hf.utils.files import write_picture

PANELS = {"loss": "Loss", "gamma": "γ", "held_out": "Held-out frames", "learning_rate": "Learning rate"}
MAX_POINTS = 100
History = list[dict[str, float]]  # one row for each step
EXAMPLES = 8
EXTREMES = 4
SHOWN_SCORE = 0.3
SIDE = 900


def write_report(target: Path, title: str, settings: Any, history: History, metrics: Any, scored: Any = None) -> None:
    """`scored` is the test split and its predictions. Some are also drawn into predictions/, beside the page."""
    galleries = {}
    if scored:
        test, predictions = scored
        draw_examples(test, predictions, target.with_name("predictions"))
        for heading, outcomes in zip(("Best frames", "Worst frames"), best_and_worst(test, predictions), strict=True):
            drawn = [
                map(embedded, draw_comparison(test, each.position, predictions[each.position])) for each in outcomes
            ]
            galleries[heading] = [(test.labels[o.position], o, *pair) for o, pair in zip(outcomes, drawn, strict=True)]
    write_page(
        target,
        "report.html.jinja",
        title=title,
        settings=settings,
        metrics=metrics,
        scores={name: value for name, value in metrics.items() if isinstance(value, float)},
        curves=embedded(history_figure(history)) if history else None,
        galleries=galleries,
        shown_score=SHOWN_SCORE,
    )


def history_figure(history: History) -> Figure:
    """One panel for each kind of column. Long runs are averaged over stretches of steps."""
    columns = list({name: None for row in history for name in row if name != "step"})
    kinds = dict.fromkeys([*PANELS, *(name.split("/")[0] for name in columns)])
    panels = {kind: names for kind in kinds if (names := [name for name in columns if name.split("/")[0] == kind])}
    figure = Figure(figsize=(4.2 * len(panels), 3.4), layout="constrained")
    for axes, (kind, names) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        lines = []
        for name in names:
            points = np.array([(row["step"], row[name]) for row in history if name in row])
            means = np.array([part.mean(0) for part in np.array_split(points, min(MAX_POINTS, len(points)))])
            lines += axes.plot(*means.T, marker="." if len(means) < 30 else None)
        axes.set(title=PANELS.get(kind, kind.replace("_", " ").capitalize()), xlabel="step")
        axes.grid(alpha=0.3)
        if len(names) > 1:
            for text in axes.legend(
                lines, [name.partition("/")[2] or "total" for name in names], fontsize=7
            ).get_texts():
                text.set_parse_math(False)  # sensor names are users' text
    return figure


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
        write_picture(
            folder / f"{index:05d}-{stem}.jpg",
            draw_boxes(sample.frame, boxes, _names(dataset, classes), scores),
            quality=90,
        )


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
