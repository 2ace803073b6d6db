import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.detectors import small_detector

from rawdet_hf.cli.main import main
from rawdet_hf.models.processing import RawDetImageProcessor
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.reading import read_raw

onnxruntime = pytest.importorskip("onnxruntime")
CAMERA_FILES = ["sony_a7r3_18mp.ARW", "canon_30d_8mp.CR2", "nikon_d1.nef", "blackmagic_pocket.dng"]


def noise_frame(height, width, sensor=None):
    planes = np.random.default_rng(0).integers(64, 1024, (4, height, width), np.uint16)
    return RawFrame(planes, np.full(4, 64.0), 1023, (2 * height, 2 * width), sensor=sensor)


def save(folder, name, frames=None, short_side=64, **fields):
    """Random weights, made lively enough for scores to differ from place to place."""
    model, processor = small_detector(name, score_threshold=0.0, **fields), RawDetImageProcessor(short_side=short_side)
    with torch.no_grad():
        for part_name, part in model.named_modules():
            if isinstance(part, torch.nn.BatchNorm2d):
                part.momentum = 1.0
            elif part_name.endswith(".classes"):
                part.weight *= 20 if part_name == "head.classes" else 1
                part.bias.fill_(-2)
        for weight_name, weight in model.named_parameters():
            if (weight_name.startswith("quantizer.") and "network" not in weight_name) or not weight.any():
                weight += 0.05 * torch.randn_like(weight)
        model.train()(**processor(frames or [noise_frame(64, 96)] * 2))
        for buffer_name, buffer in model.named_buffers():
            if buffer_name.endswith("running_var"):
                buffer *= 1.2  # or so few samples would let rounding errors grow from layer to layer
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model.eval(), processor


def export(folder, *more):
    main(["export", str(folder), "--out", str(folder / "graph.onnx"), *map(str, more)])
    return onnxruntime.InferenceSession(folder / "graph.onnx")


def assert_same_boxes(session, model, inputs):
    inputs = {**inputs, "pixel_values": inputs["pixel_values"].float()}
    boxes, scores, classes = session.run(None, {put.name: inputs[put.name].numpy() for put in session.get_inputs()})
    with torch.no_grad():
        expected = model(**inputs)
    assert boxes.shape == (1, 100, 4) and expected.scores[0, 2] > 0
    np.testing.assert_allclose(scores, expected.scores, atol=1e-5, rtol=1e-3)
    # Near-equal scores may be listed in either order.
    gaps = abs(expected.boxes[0, :50, None].numpy() - boxes[0]).max(-1)
    assert (gaps + (expected.class_labels[0, :50, None].numpy() != classes[0])).min(1).max() < 0.05


def test_a_graph_of_fixed_size_gives_pytorchs_boxes_for_each_sensor(tmp_path):
    quantizer = {"curve": "log-gamma", "bits": 4, "gamma_mode": "sensor", "sensors": ["a", "b"]}
    model, processor = save(tmp_path, "retinanet", backbone="test_resnet", quantizer=quantizer, nms_iou=0.1)
    session = export(tmp_path, "--size", 64, 96, "--black-level=0", "--white-level=1023")
    assert session.get_inputs()[0].shape == [1, 4, 64, 96]
    for frame in (noise_frame(64, 90, "a"), noise_frame(64, 70, "b")):
        assert_same_boxes(session, model, processor(frame))
    assert json.loads(session.get_modelmeta().custom_metadata_map["class_names"]) == ["class 0", "class 1", "class 2"]
    assert (tmp_path / "graph.curve.csv").read_text().startswith("count,code_a,code_b\n0,0,0\n")
    assert b"rawdet_hf/" not in (tmp_path / "graph.onnx").read_bytes()


@pytest.mark.parametrize(
    ("readout", "curve", "more"),
    [
        ("bin", "auto", []),
        pytest.param("full", "auto", [], marks=pytest.mark.slow),
        pytest.param("full", "log", ["--size", 64, 96], marks=pytest.mark.slow),
    ],
)
def test_a_graph_reads_small_and_large_frames_out_as_the_model_does(readout, curve, more, tmp_path):
    model, processor = save(tmp_path, "retinanet", backbone="test_resnet", quantizer={"curve": curve, "bits": 4})
    session = export(tmp_path, "--readout", readout, *more)
    assert json.loads(session.get_modelmeta().custom_metadata_map["processor"])["readout"] == readout
    small = replace(noise_frame(30, 40), cfa="GBRG", white_balance=np.array([2, 1, 1.5]))
    for frame in (small, noise_frame(150, 200)):
        assert_same_boxes(session, model, processor.changed(readout=readout)(frame))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("yolox", {}),
        ("yolov6", {"quantizer": {"curve": "auto", "bits": 4}}),
        ("yolov8", {"isp": "raod"}),
        ("yolo-ms", {"quantizer": {"curve": "log", "bits": 6, "log_range": "frame"}}),
        ("retinanet:raw-adapter", {}),
        ("gfl", {"backbone": "convnext-t", "quantizer": {"curve": "gamma", "bits": None}}),
        ("paa", {"quantizer": {"curve": "linear", "bits": 8}}),
    ],
)
def test_every_one_stage_detector_and_front_end_on_camera_files(name, fields, tmp_path, outside_data):
    frames = [read_raw(outside_data / "raw" / file) for file in CAMERA_FILES]
    model, processor = save(tmp_path, name, frames, short_side=256, **fields)
    session = export(tmp_path)
    for frame in frames:
        assert_same_boxes(session, model, processor(frame))


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("faster-rcnn", [], "cannot export faster-rcnn"),
        ("yolov8", ["--size", 100, 64], "multiples of 32"),
        ("yolov8", ["--black-level", 99, "--white-level", 9], "--white-level"),
    ],
)
def test_a_refusal_leaves_no_file(name, more, message, tmp_path):
    save(tmp_path, name)
    with pytest.raises(SystemExit, match=message):
        export(tmp_path, *more)
    assert not list(tmp_path.glob("*graph*"))


def test_a_frozen_detector_gives_its_curve_only(stock_detr, tmp_path):
    with pytest.raises(SystemExit, match=r"cannot export the frozen .*F\.csv"):
        main(["export", str(stock_detr), "--out", str(tmp_path / "graph.onnx")])
    main(
        [
            "export",
            str(stock_detr),
            "--out",
            str(tmp_path / "t.CSV"),
            "--curve=linear",
            "--black-level=0",
            "--white-level=255",
        ]
    )
    assert (tmp_path / "t.CSV").read_text().splitlines()[1::255] == ["0,0", "255,255"]
