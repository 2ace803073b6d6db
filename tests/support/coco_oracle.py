"""Random labels and predictions, and their scores by pycocotools."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rawdet_hf.data.labels.types import Labels
from rawdet_hf.evaluation.predictions import Prediction

CONDITIONS = [("normal_light",), ("low_light",), ("rain",), ("fog",), ("low_light", "rain"), ("normal_light", "indoor")]


def make_labels(boxes, classes, *, tags=(), sensor=None, is_crowd=None, size=(1333, 2000)):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    is_crowd = np.zeros(len(boxes), bool) if is_crowd is None else np.array(is_crowd, bool)
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return Labels(0, "frame.dng", size, sensor, tags, boxes, np.array(classes, np.int64), areas, is_crowd)


def random_case(frames, class_count, boxes, detections, seed=0, sensors=(None,)):
    """Up to 2 × `boxes` boxes a frame, with crowds and ignored regions; near misses, false alarms and tied scores."""
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(1, class_count + 1)

    def random_boxes(count):
        corners = rng.uniform(0, 900, (count, 2))
        classes = rng.choice(class_count, count, p=frequencies / frequencies.sum())
        return np.hstack(
            [corners, corners + np.exp(rng.uniform(2.5, 6.2, (count, 1))) * rng.uniform(0.7, 1, (count, 2))]
        ), classes

    labels, predictions = [], []
    for index in range(frames):
        truth, classes = random_boxes(rng.integers(2 * boxes + 1))
        found, found_classes = random_boxes(detections)
        if len(truth):
            copied = rng.integers(len(truth), size=detections // 2)
            sides = np.tile(truth[copied, 2:] - truth[copied, :2], 2)
            found[: len(copied)] = truth[copied] + sides * rng.normal(0, 0.05, sides.shape)
            found_classes[: len(copied)] = classes[copied]
        is_crowd = rng.random(len(truth)) < 0.08
        classes[is_crowd & (rng.random(len(truth)) < 0.5)] = -1
        tags, sensor = CONDITIONS[rng.integers(len(CONDITIONS))], sensors[index % len(sensors)]
        labels.append(make_labels(truth, classes, tags=tags, sensor=sensor, is_crowd=is_crowd))
        predictions.append(Prediction(found.astype(np.float32), rng.random(detections).round(3), found_classes))
    return labels, predictions


def pycocotools_evaluator(labels, predictions, class_count, area_ranges=(32**2, 96**2), twice=lambda frame: False):
    """Matched and accumulated. Frames for which `twice` holds have every box and detection listed twice."""
    truth, found = [], []
    for index, (frame, prediction) in enumerate(zip(labels, predictions, strict=True)):
        for _ in range(2 if twice(frame) else 1):
            for box, label, area, crowd in zip(frame.boxes, frame.classes, frame.areas, frame.is_crowd, strict=True):
                for category in range(class_count) if label == -1 else [int(label)]:
                    fields = {"bbox": _xywh(box), "area": float(area), "iscrowd": int(crowd)}
                    truth.append({"id": len(truth) + 1, "image_id": index, "category_id": category, **fields})
        for box, confidence, label in zip(*prediction, strict=True):
            for _ in range(2 if twice(frame) else 1):
                found.append({"image_id": index, "category_id": int(label), "bbox": _xywh(box), "score": confidence})
    with contextlib.redirect_stdout(io.StringIO()):
        dataset = COCO()
        dataset.dataset = {
            "info": {},
            "images": [{"id": index} for index in range(len(labels))],
            "categories": [{"id": index} for index in range(class_count)],
            "annotations": truth,
        }
        dataset.createIndex()
        evaluator = COCOeval(dataset, dataset.loadRes(found), "bbox")
        small, medium = area_ranges
        evaluator.params.areaRng = [[0, 1e10], [0, small], [small, medium], [medium, 1e10]]
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator


def _xywh(box):
    left, top, right, bottom = box.tolist()
    return [left, top, right - left, bottom - top]
