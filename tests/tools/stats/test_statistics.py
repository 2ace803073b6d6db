import numpy as np
import pytest
from support.coco_oracle import make_labels

from rawdet_hf.sensor.reading import frame_from_array
from rawdet_hf.tools.stats.statistics import SurveyedFrame, brightness, label_statistics

SIZE = (100, 200)
ENTRIES = [
    SurveyedFrame(
        make_labels([[0, 0, 40, 20], [100, 0, 200, 100], [0, 60, 10, 100]], [0, 0, 1], size=SIZE, tags=("rain", "fog")),
        "train",
        {"raw": -3.0},
    ),
    SurveyedFrame(
        make_labels([[0, 0, 60, 30], [0, 0, 9, 9]], [0, -1], is_crowd=[1, 1], size=SIZE, tags=("rain",)), "test"
    ),
    SurveyedFrame(make_labels([], [], size=(0, 0), sensor="RAOD"), "test"),
]


def test_counts_and_shapes_equal_those_worked_by_hand():
    result = label_statistics(ENTRIES, ["car", "person", "bus"])
    counts = [result[key] for key in ("images", "boxes", "crowd_boxes", "ignored_regions", "empty_images")]
    assert counts == [3, 4, 1, 1, 1]
    assert result["per_class"] == {"car": 3, "person": 1, "bus": 0}
    assert result["class_shapes"]["car"] == pytest.approx(
        {"images": 2, "boxes_per_image": 1.5, "mean_height": 50, "mean_width": 200 / 3, "mean_aspect_ratio": 5 / 3}
    )
    assert result["images_by_box_count"] == {"0": 1, "1": 1, "3": 1}
    assert result["images_by_class_count"] == {"0": 1, "1": 1, "2": 1}
    assert result["box_sizes"] == {"small": 2, "medium": 1, "large": 1}
    assert result["resolutions"] == {"200x100": 2}
    assert (result["relative_sizes"][14], result["centres"][16][0]) == (1, 1)
    assert sum(result["relative_sizes"]) == np.sum(result["centres"]) == 4


def test_tags_overlap_and_conditions_do_not():
    result = label_statistics(ENTRIES, ["car", "person"])

    def images(kind):
        return {name: group["images"] for name, group in result[kind].items()}

    assert images("per_tag") == {"fog": 1, "rain": 2}
    assert images("per_condition") == {"fog + rain": 1, "rain": 1}
    assert (images("per_split"), images("per_sensor")) == ({"test": 2, "train": 1}, {"RAOD": 1})
    assert result["per_tag"]["rain"]["brightness"] == {"raw": [-3]}


def test_brightness_is_grey_value_or_stops_from_white():
    assert brightness(frame_from_array(np.full((8, 8, 3), (200, 100, 0), np.uint8))) == pytest.approx(118.5)
    levels = {"black_level": 100, "white_level": 900}
    assert [brightness(frame_from_array(np.full((4, 8, 8), count), **levels)) for count in (200, 90)] == [-3, -24]
