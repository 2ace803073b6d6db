"""Our detectors against MMDetection's answers, which `benchmarks/parity.py --record` stored in parity.json."""

import pytest
from support.mmdet_record import RECORD, mmdet_shapes

from benchmarks.parity import PAIRS, RECORDED_SCENE, SCENES, TOLERANCE, differences, our_detector, run_ours, weights_for


@pytest.mark.parametrize(("detector", "backbone"), PAIRS)
def test_boxes_scores_and_losses_equal_mmdetections(detector, backbone):
    model = our_detector(detector, weights_for(detector, mmdet_shapes(detector, backbone)))
    gaps = differences(run_ours(model, SCENES[RECORDED_SCENE]), RECORD[f"{detector}-{backbone}"])
    assert all(gap <= TOLERANCE for gap in gaps.values()), gaps
