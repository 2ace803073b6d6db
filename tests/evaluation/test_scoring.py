import json

import numpy as np
import pytest
from support.coco_oracle import make_labels, pycocotools_evaluator, random_case

from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.evaluation.scoring import score
from rawdet_hf.utils.errors import RawDetError

BOX, ELSEWHERE = [10, 10, 60, 60], [500, 500, 550, 550]
NAMES = ["car", "bus", "person", "tram"]


def predict(boxes=(), scores=(), classes=()):
    return Prediction(np.array(boxes), np.array(scores), np.array(classes))


def in_group(labels, predictions, name):
    members = [index for index, frame in enumerate(labels) if name in (frame.sensor, *frame.tags)]
    return [labels[index] for index in members], [predictions[index] for index in members]


@pytest.mark.parametrize(("area_ranges", "detections"), [((32**2, 96**2), 20), ((128**2, 320**2), 260)])
def test_overall_scores_equal_pycocotools(area_ranges, detections):
    labels, predictions = random_case(25, 4, 6, detections)
    result = score(labels, predictions, NAMES, area_ranges=area_ranges)
    oracle = pycocotools_evaluator(labels, predictions, 4, area_ranges)
    precision = oracle.eval["precision"][..., 0, -1]

    summary = [result[key] for key in ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR")]
    assert min(summary) > 0.01
    assert summary == pytest.approx([*oracle.stats[:6], oracle.stats[8]], abs=1e-9)
    assert result["AP95"] == pytest.approx(precision[9].mean(), abs=1e-9)
    assert list(result["per_class"].values()) == pytest.approx(precision.mean((0, 1)), abs=1e-9)
    assert result["precision_recall"]["bus"] == pytest.approx(precision[0, :, 1], abs=1e-6)


@pytest.mark.parametrize("protocol", ["calibrated", "published"])
def test_every_group_equals_pycocotools(protocol):
    labels, predictions = random_case(24, 4, 6, 130, seed=1, sensors=("RAOD", "ZURICH"))
    result = score(labels, predictions, NAMES, protocol=protocol)

    assert list(result["per_group"]) == ["RAOD", "ZURICH", "fog", "indoor", "low_light", "normal_light", "rain"]
    for name, group in result["per_group"].items():
        members, found = in_group(labels, predictions, name)
        doubles = protocol == "published" and name.islower()
        oracle = pycocotools_evaluator(members, found, 4, twice=lambda frame, on=doubles: on and len(frame.tags) == 1)
        assert [group["AP"], group["AP50"], group["AP75"]] == pytest.approx(oracle.stats[:3], abs=1e-9)
        assert group["images"] == len(members)
    assert result["AP_low"] == result["per_group"]["low_light"]["AP"]


def test_published_counts_a_single_tag_twice_in_conditions_only():
    labels = [make_labels([BOX], [0], tags=("low_light",)), make_labels([BOX], [0], tags=("low_light", "rain"))]
    predictions = [predict([BOX], [0.9], [0]), predict()]
    calibrated, published = (score(labels, predictions, NAMES, protocol=name) for name in ("calibrated", "published"))
    assert (calibrated["AP_low"], published["AP_low"]) == pytest.approx((51 / 101, 67 / 101))
    assert published["AP"] == calibrated["AP"]
    assert "AP_fog" not in calibrated


def test_an_ignored_region_excuses_every_class():
    region = [400, 400, 700, 700]
    predictions = [predict([ELSEWHERE, ELSEWHERE, BOX, BOX], [0.9, 0.9, 0.5, 0.5], [0, 1, 0, 1])]
    with_region = make_labels([BOX, BOX, region], [0, 1, -1], is_crowd=[0, 0, 1])
    assert score([with_region], predictions, NAMES)["AP"] == pytest.approx(1)
    assert score([make_labels([BOX, BOX], [0, 1])], predictions, NAMES)["AP"] == pytest.approx(0.5)


def test_no_predictions_score_zero_and_absent_classes_none():
    result = score([make_labels([BOX], [1], tags=("day",))], [predict()], NAMES)
    assert (result["AP"], result["APm"], result["APs"]) == (0, 0, None)
    assert result["per_class"] == {"car": None, "bus": 0, "person": None, "tram": None}
    assert list(result["precision_recall"]) == ["bus"]


@pytest.mark.parametrize("frames", [0, 2])
@pytest.mark.parametrize("prediction", [predict(), predict([BOX], [0.5], [0])])
def test_no_ground_truth_gives_none(frames, prediction):
    result = score([make_labels([], [], tags=("fog",))] * frames, [prediction] * frames, NAMES)
    assert result["AP"] is result["AR"] is result.get("AP_fog") is None
    assert json.loads(json.dumps(result, allow_nan=False))["images"] == frames


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([predict([BOX], [np.nan], [0])], "frame.dng: a predicted box is not finite"),
        ([predict([BOX], [0.5], [4])], "frame.dng: a predicted box has a class outside 0 to 3"),
        ([], "0 predictions for 1 frames"),
    ],
)
def test_faulty_predictions_are_named(predictions, message):
    with pytest.raises(RawDetError, match=message):
        score([make_labels([BOX], [0])], predictions, NAMES)
