from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from transformers import AutoImageProcessor

from rawdet_hf import RawDetError, RawDetImageProcessor, RawFrame, read_raw
from rawdet_hf.sensor.dng import write_dng


def frame(height=40, width=60, dtype=np.uint16, white=4095):
    return RawFrame(np.full((4, height, width), white, dtype), np.zeros(4), white, (2 * height, 2 * width))


def test_counts_stay_whole_in_a_mixed_batch():
    batch = RawDetImageProcessor(40)([frame(), frame(60, 40, np.uint32, 2**24 - 1)])
    assert batch["pixel_values"].shape == (2, 4, 64, 64)
    assert batch["image_sizes"].tolist() == [[40, 60], [60, 40]]
    assert batch["pixel_values"].long().amax((1, 2, 3)).tolist() == batch["white_level"].tolist() == [4095, 2**24 - 1]


@given(st.integers(20, 200), st.integers(20, 200), st.integers(32, 300), st.floats(0, 0.5), st.floats(0.1, 0.5))
def test_a_box_comes_back_where_it_was(height, width, short_side, start, extent):
    processor, source = RawDetImageProcessor(short_side, 400), frame(height, width)
    box = np.array([start, start, extent, extent]) * np.tile(source.size[::-1], 2)
    batch = processor(source, annotations={"annotations": [{"bbox": box, "category_id": 2}]})
    assert batch["image_sizes"].max() <= 400
    labels = batch["labels"]
    outputs = SimpleNamespace(
        boxes=labels[..., :4],
        scores=torch.ones(labels.shape[:2]),
        class_labels=labels[..., 4],
        image_sizes=batch["image_sizes"],
    )
    (found,) = processor.post_process_object_detection(outputs, target_sizes=[source.size])
    assert found["labels"].tolist() == [2]
    np.testing.assert_allclose(found["boxes"][0], [*box[:2], *(box[:2] + box[2:])], atol=1e-3)


def test_crowds_and_boxes_outside_the_frame_are_not_targets():
    boxes = [[0, 0, 9, 9], [500, 0, 9, 9], [5, 5, 0, 9], [100, 60, 90, 90]]
    objects = [{"bbox": box, "category_id": 0, "iscrowd": index == 0} for index, box in enumerate(boxes)]
    labels = RawDetImageProcessor(40)([frame()], annotations=[objects])["labels"][0]
    assert labels[labels[:, 4] >= 0].tolist() == [[50, 30, 60, 40, 0]]


@pytest.mark.parametrize(
    ("images", "annotations", "cause"),
    [
        ([], None, "empty"),
        ([torch.zeros(3, 8, 8)], None, "quantizes sensor counts itself"),
        ([replace(frame(), protocol="published")], None, "protocol"),
        ([replace(frame(), is_srgb=True)], None, "curve='srgb'"),
        ([frame()], [[], []], "2 annotation records for 1"),
        ([frame()], [[{"bbox": [1, 2, 3], "category_id": 0}]], "four-number"),
        ([frame()], [[{"bbox": [1, 2, 3, np.nan], "category_id": 0}]], "not finite"),
        ([frame()], [[{"bbox": [1, 2, 3, 4], "category_id": 7}]], "category_id 7"),
    ],
)
def test_bad_input_is_named(images, annotations, cause):
    with pytest.raises(RawDetError, match=cause):
        RawDetImageProcessor(40, num_labels=7)(images, annotations=annotations)


def test_settings_survive_saving_and_can_be_overridden(tmp_path):
    processor = RawDetImageProcessor(96, 200, "bilinear", demosaic=True, protocol="published", num_labels=3)
    processor.save_pretrained(tmp_path)
    assert AutoImageProcessor.from_pretrained(tmp_path).to_dict() == processor.to_dict()
    assert AutoImageProcessor.from_pretrained(tmp_path, short_side=64).short_side == 64
    assert processor.changed(short_side=192).max_long_side == 400


def test_a_published_model_sees_its_levels_on_an_upright_frame(tmp_path):
    write_dng(tmp_path / "a.dng", np.full((64, 96), 900), white_level=15520, black_level=600, orientation=6)
    read = RawDetImageProcessor(protocol="published").read(tmp_path / "a.dng")
    assert (read.size, read.black_level.max(), read.white_level) == (read_raw(tmp_path / "a.dng").size, 0, 16383)
