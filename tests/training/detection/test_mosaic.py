import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st

from rawdet_hf.cli.main import main
from rawdet_hf.data.dataset import open_dataset
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.training.detection.batches import DetectionBatches
from rawdet_hf.training.detection.build import new_processor
from rawdet_hf.training.detection.mosaic import Example, Mixer, mix_up, mosaic
from rawdet_hf.training.options import Recipe, TrainOptions
from rawdet_hf.training.recipes import load_recipe


def example(share, black=0, white=1000, label=0, size=(20, 30), ground=0.0):
    """A patch at `share` of full scale, in a frame whose full size is four times its planes'."""
    light = np.full((4, *size), ground)
    light[:, 4:16, 6:22] = share
    planes = np.rint(black + light * (white - black)).astype(np.uint32)
    frame = RawFrame(planes, np.full(4, float(black)), white, (4 * size[0], 4 * size[1]))
    return Example(frame, 4.0 * np.array([[6, 4, 22, 16]]), np.array([label]))


@given(st.integers(10, 30), st.integers(12, 36))
def test_a_mosaic_keeps_each_share_of_full_scale_under_its_box(row, column):
    levels = [(100, 1100), (0, 4000), (512, 16512), (0, 2**24)]
    parts = [example(0.2 * (label + 1), *pair, label) for label, pair in enumerate(levels)]
    frame, boxes, classes = mosaic(parts, (40, 48), (row, column))
    assert frame.size == (160, 192) and frame.planes.min() == pytest.approx(100) and len(classes)
    for box, label in zip(boxes / 4, classes, strict=True):
        rows, columns = np.isclose(frame.planes[0], 100 + 200 * (label + 1), atol=0.01).nonzero()
        assert box.tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_frames_of_one_sensor_stay_whole_counts_and_slivers_lose_their_boxes():
    frame, _, classes = mosaic([example(0.5, label=label) for label in range(4)], (40, 48), (20, 41))
    assert frame.planes.dtype == np.uint32 and classes.tolist() == [0, 2]


def test_mixup_shows_a_night_frame_as_strongly_as_a_day_frame():
    day, night = example(0.4, 100, 1100, ground=0.2), example(0.002, 2000, 102000, label=1, ground=0.004)
    frame, boxes, classes = mix_up(day, night, np.random.default_rng(0))
    assert classes.tolist() == [0, 1] and (boxes == day.boxes).all()
    night_light = 2 * (frame.planes - 100) - (day.frame.planes - 100.0)
    assert night_light.mean() == pytest.approx((day.frame.planes - 100.0).mean(), rel=0.05)
    assert night_light[0, 0, 0] == pytest.approx(2 * night_light[0, 10, 10])


def test_partners_share_the_sensor_and_the_time_of_day():
    labels = [SimpleNamespace(sensor="ab"[index % 2], tags=("day", "night")[index // 4 :][:1]) for index in range(8)]
    mixer, loaded = Mixer(labels, Recipe(mosaic=1, mixup=1)), []
    for seed in range(5):
        mixer(5, lambda index, *_: loaded.append(index) or example(0.5), 32, np.random.default_rng(seed))
    assert len(loaded) == 25 and set(loaded) == {5, 7}


def test_a_run_resumes_on_the_same_mosaics_and_ends_on_plain_frames(scenes):
    values = {"recipe": "", "data": "", "out": "", "short_side": 64, "steps": 4, "batch_size": 2, "plain_share": 0.25}
    options = replace(load_recipe("aodraw/yolo-ms-xs", values, TrainOptions), max_aspect=2)
    alone = SimpleNamespace(num_processes=1, process_index=0, device=torch.device("cpu"))
    batches = DetectionBatches(
        open_dataset(scenes.data, "train"), new_processor(options, "calibrated", 7), options, alone
    )
    inputs = [batch.inputs for batch in batches(0)]
    assert [entry["image_sizes"][0].tolist() for entry in inputs] == [[64, 128]] * 3 + [[64, 96]]
    assert all((value == inputs[2][name]).all() for name, value in next(batches(2)).inputs.items())


def test_a_yolo_recipe_trains_with_an_isp_and_is_scored_in_tiles(scenes, tmp_path):
    small = "--short-side 64 --batch-size 2 --steps 2 --config stem_channels=4 neck_channels=8 --mixup 1 --limit 2"
    main(
        [
            "train",
            "aodraw/yolov8-n",
            "--data",
            str(scenes.data),
            "--out",
            str(tmp_path),
            "--isp",
            "raod",
            *small.split(),
        ]
    )
    assert json.loads((tmp_path / "config.json").read_text())["isp"] == "raod"
    tiles = "--tile-size 200 --limit 1 --json"
    main(["evaluate", str(tmp_path), "--data", str(scenes.data), *tiles.split(), str(tmp_path / "tiled.json")])
    assert json.loads((tmp_path / "tiled.json").read_text())["settings"]["tile_overlap"] == 46
