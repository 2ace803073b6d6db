"""Matches predictions to labelled boxes by COCO's rules, through hotcoco, and two sets of labels one to one."""

from collections.abc import Sequence

import numpy as np
from hotcoco import COCO, COCOeval
from scipy.optimize import linear_sum_assignment

from rawdet_hf.data.labels.types import EVERY_CLASS, Labels, box_areas, intersections
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.utils.errors import RawDetError

MAX_DETECTIONS = 100  # of one class in one frame
_LARGEST_AREA = 1e10
# Both tables have one row to a box: its frame's position, x, y, width, height, and then these.
_AREA, _SCORE, _CLASS, _CROWD = 5, 5, 6, 7
MIN_IOU = 0.5


def match(
    labels: Sequence[Labels],
    predictions: Sequence[Prediction],
    class_count: int,
    area_ranges: Sequence[float],
    repeats: Sequence[int] | None = None,
) -> COCOeval:
    """An evaluator, ready to accumulate, whose image ids are positions in `labels`.

    `repeats` says how often each frame's boxes and detections are listed.
    """
    if len(labels) != len(predictions):
        raise RawDetError(f"{len(predictions)} predictions for {len(labels)} frames; give one for each frame, in order")
    truth = _table([(frame.boxes, frame.areas, frame.classes, frame.is_crowd) for frame in labels], 8)
    found = _table(predictions, 7)
    _check(found, "predicted", labels, class_count)
    is_region = (truth[:, _CLASS] == EVERY_CLASS) & (truth[:, _CROWD] > 0)
    _check(truth[~is_region], "labelled", labels, class_count)
    truth = np.concatenate(
        [truth[~is_region], _for_each_found_class(truth[is_region], found, len(labels), class_count)]
    )
    if repeats is not None:
        truth, found = (rows.repeat(np.array(repeats, int)[rows[:, 0].astype(int)], 0) for rows in (truth, found))

    dataset = COCO.from_arrays(
        [
            {"id": index, "height": int(frame.size[0]), "width": int(frame.size[1])}
            for index, frame in enumerate(labels)
        ],
        [{"id": index, "name": str(index)} for index in range(class_count)],
        truth[:, 0],
        truth[:, _CLASS],
        truth[:, 1:5],
        area=truth[:, _AREA],
        iscrowd=truth[:, _CROWD] > 0,
    )
    evaluator = COCOeval(dataset, dataset.load_res(found), "bbox")
    small, medium = area_ranges
    evaluator.params.area_rng = [[0, _LARGEST_AREA], [0, small], [small, medium], [medium, _LARGEST_AREA]]
    evaluator.params.max_dets = [MAX_DETECTIONS]
    evaluator.evaluate()
    return evaluator


def _table(frames: Sequence[Sequence[np.ndarray]], width: int) -> np.ndarray:
    """Each frame's xyxy boxes and the columns that go with them, as one float64 table."""
    if not frames:
        return np.empty((0, width))
    boxes = np.concatenate([np.reshape(frame[0], (-1, 4)) for frame in frames], dtype=np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    positions = np.repeat(np.arange(len(frames)), [len(frame[1]) for frame in frames])
    columns = [np.concatenate(column) for column in list(zip(*frames, strict=True))[1:]]
    return np.column_stack([positions, boxes, *columns])


def _check(rows: np.ndarray, kind: str, labels: Sequence[Labels], class_count: int) -> None:
    faults = {
        "is not finite; check the model's weights and precision": ~np.isfinite(rows).all(1),
        f"has a class outside 0 to {class_count - 1}; map classes to the dataset's by name": (
            (rows[:, _CLASS] < 0) | (rows[:, _CLASS] >= class_count)
        ),
    }
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            raise RawDetError(f"{labels[int(rows[is_faulty.argmax(), 0])].file_name}: a {kind} box {fault}")


def _for_each_found_class(regions: np.ndarray, found: np.ndarray, frame_count: int, class_count: int) -> np.ndarray:
    """A region only excuses detections, so it is copied only for the classes detected in its frame."""
    is_found = np.zeros((frame_count, class_count), bool)
    is_found[found[:, 0].astype(int), found[:, _CLASS].astype(int)] = True
    which, classes = is_found[regions[:, 0].astype(int)].nonzero()
    copies = regions[which]
    copies[:, _CLASS] = classes
    return copies


def pair_boxes(first: np.ndarray, second: np.ndarray, allowed: np.ndarray | bool = True) -> list[tuple[int, int]]:
    """As many one-to-one pairs of IoU 0.5 or more as there can be, and of those the closest. `allowed` is N×M."""
    shared = intersections(first, second)
    iou = shared / (box_areas(first)[:, None] + box_areas(second) - shared).clip(min=1e-12)
    worth = np.where(allowed & (iou >= MIN_IOU), len(first) + iou, 0)
    rows, columns = linear_sum_assignment(worth, maximize=True)
    return [(row, column) for row, column in zip(rows.tolist(), columns.tolist(), strict=True) if worth[row, column]]
