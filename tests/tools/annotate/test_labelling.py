from pathlib import Path

import numpy as np

from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.sensor.pairing import pair_pictures
from rawdet_hf.tools.annotate.labelling import thin_out


def test_only_a_surer_box_of_the_same_class_removes_one():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 100, 100], [0, 0, 100, 100], [20, 0, 120, 100], [5, 5, 5, 9]], np.float32)
    found = Prediction(boxes, np.array([0.9, 0.99, 0.95, 0.85, 1.0]), np.array([0, 0, 1, 0, 0]))
    assert thin_out(found, 1.0).scores.tolist() == [0.99, 0.95, 0.9, 0.85]
    assert thin_out(found, 0.8).scores.tolist() == [0.99, 0.95, 0.85]
    assert thin_out(found, 0.2).scores.tolist() == [0.99, 0.95]
    assert thin_out(Prediction(*(values[:0] for values in found)), 0.8).boxes.shape == (0, 4)


def test_each_frame_takes_only_its_own_picture():
    expected = {
        "a/1.NEF": None, "b/1.NEF": "b/1.JPG", "raw/day/2.ARW": "jpg/day/2.jpg", "raw/night/2.ARW": None,
        "c/3.png": "c/3.jpg", "c/4.raw": "c/4.png", "c/5.jpg": None, "d/6.dng": None, "e/6.dng": None,
    }  # fmt: skip
    names = [*expected, *filter(None, expected.values()), "b/1.tif", "f/6.jpg"]
    assert pair_pictures([Path(name) for name in names]) == {Path(k): v and Path(v) for k, v in expected.items()}
