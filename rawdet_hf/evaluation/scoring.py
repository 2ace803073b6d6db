"""COCO average precision: overall, per class, per sensor and per condition."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from hotcoco import COCOeval

from rawdet_hf.data.labels.types import Labels
from rawdet_hf.evaluation.matching import match
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.sensor.protocols import Protocol, get_protocol

CONDITION_SCORES = {"normal_light": "AP_normal", "low_light": "AP_low", "rain": "AP_rain", "fog": "AP_fog"}
_AODRAW_TAGS = {*CONDITION_SCORES, "indoor"}


def score(
    labels: Sequence[Labels],
    predictions: Sequence[Prediction],
    class_names: Sequence[str],
    *,
    area_ranges: Sequence[float] = (32**2, 96**2),
    protocol: str | Protocol = "calibrated",
) -> dict[str, Any]:
    """JSON-ready fractions, each None where it has no ground truth. `area_ranges` part small, medium and large."""
    groups = _groups(labels)
    rules = get_protocol(protocol, "aodraw" if _AODRAW_TAGS & groups.keys() else None)
    evaluator = match(labels, predictions, len(class_names), area_ranges)
    precision, recall = _accumulate(evaluator, len(class_names))

    per_group = _group_scores(evaluator, groups)
    if rules.counts_single_tags_twice:
        repeats = [2 if len(frame.tags) == 1 else 1 for frame in labels]
        doubled = match(labels, predictions, len(class_names), area_ranges, repeats)
        per_group |= _group_scores(doubled, {name: groups[name] for name in _AODRAW_TAGS & groups.keys()})

    any_size = precision[..., 0]
    return {
        "AP": _mean(any_size),
        "AP50": _mean(any_size[0]),
        "AP75": _mean(any_size[5]),
        "AP95": _mean(any_size[9]),
        "APs": _mean(precision[..., 1]),
        "APm": _mean(precision[..., 2]),
        "APl": _mean(precision[..., 3]),
        "AR": _mean(recall[..., 0]),
        **{key: per_group[tag]["AP"] for tag, key in CONDITION_SCORES.items() if tag in per_group},
        "images": len(labels),
        "per_class": {name: _mean(any_size[..., index]) for index, name in enumerate(class_names)},
        "per_group": per_group,
        "precision_recall": {
            name: curve.round(6).tolist()
            for name, curve in zip(class_names, any_size[0].T, strict=True)
            if curve[0] >= 0
        },
    }


def _groups(labels: Sequence[Labels]) -> dict[str, list[int]]:
    """The positions of each sensor's frames, then of each tag's."""
    members = defaultdict(list)
    for index, frame in enumerate(labels):
        for name in {frame.sensor, *frame.tags}:
            if name:
                members[name].append(index)
    sensors = {frame.sensor for frame in labels}
    return {name: members[name] for name in sorted(members, key=lambda name: (name not in sensors, name))}


def _accumulate(evaluator: COCOeval, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Precision as 10 IoU thresholds × 101 recalls × classes × 4 sizes, and recall; −1 without ground truth."""
    evaluator.accumulate()
    assert evaluator.eval is not None
    precision, recall = (np.asarray(evaluator.eval[name])[..., 0] for name in ("precision", "recall"))
    return precision.reshape(10, 101, class_count, 4), recall


def _group_scores(evaluator: COCOeval, groups: dict[str, list[int]]) -> dict[str, dict[str, Any]]:
    if not groups:
        return {}
    slices = evaluator.slice_by({str(index): members for index, members in enumerate(groups.values())})
    return {
        name: {key: _mean(np.array(slices[str(index)][key])) for key in ("AP", "AP50", "AP75")}
        | {"images": len(members)}
        for index, (name, members) in enumerate(groups.items())
    }


def _mean(values: np.ndarray) -> float | None:
    defined = values[values >= 0]
    return float(defined.mean()) if defined.size else None
