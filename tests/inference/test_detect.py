import json
import shutil

import numpy as np
import pytest
from datasets import load_dataset
from transformers import pipeline

import rawdet_hf
from rawdet_hf.cli.main import main
from rawdet_hf.sensor.dng import write_dng

LAYOUT = {"shape": (64, 96), "cfa": "RGGB", "black_level": 0, "white_level": 1023}


@pytest.fixture
def files(tmp_path):
    """One exposure as a landscape DNG, a portrait DNG of the same name, and a headerless dump."""
    mosaic = np.random.default_rng(0).integers(0, 1024, (64, 96), dtype=np.uint16)
    (tmp_path / "in/turned").mkdir(parents=True)
    write_dng(tmp_path / "in/a.DNG", mosaic, white_level=1023, black_level=0)
    write_dng(tmp_path / "in/turned/a.DNG", mosaic, white_level=1023, black_level=0, orientation=6)
    mosaic.tofile(tmp_path / "in/dump.raw")
    (tmp_path / "in/notes.txt").write_text("not a frame")
    (tmp_path / "in/._a.DNG").write_text("left by a Mac")
    return tmp_path / "in"


def detect(model, out, *more):
    outputs = ["--json", out / "found.json", "--draw", out / "drawn", "--threshold", 0, "--short-side", 64]
    main(["detect", *map(str, [*more, "--model", model, *outputs])])
    return json.loads((out / "found.json").read_text())


def test_a_mixed_folder_gives_boxes_in_each_upright_picture(files, stock_detr, tmp_path):
    layout = ["--shape", "64x96", "--cfa", "rggb", "--black-level", 0, "--white-level", 1023]
    camera, dump, turned = detect(stock_detr, tmp_path, files, *layout, "--batch-size", 2, "--bits", 4)
    assert [(entry["width"], entry["height"]) for entry in (camera, dump, turned)] == [(96, 64), (96, 64), (64, 96)]
    assert camera["detections"] == dump["detections"] != []
    assert all(0 <= d["box"][0] <= d["box"][2] <= 64 and d["box"][3] <= 96 for d in turned["detections"])
    assert len(list((tmp_path / "drawn").rglob("*.jpg"))) == 3


def test_a_bad_file_is_reported_and_the_rest_are_done(files, stock_detr, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2 of 4 files"):
        detect(stock_detr, tmp_path, files, files / "gone.nef")
    errors = capsys.readouterr().err
    assert "dump.raw: it has no camera header" in errors and "gone.nef" in errors
    assert len(json.loads((tmp_path / "found.json").read_text())) == 2


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--curve", "log", "--gamma", 2], "has no γ"),
        (["--bits", 0], "--bits cannot be 0"),
        (["--curve", "gama"], "'gamma'"),
    ],
)
def test_bad_options_are_named(files, stock_detr, tmp_path, more, cause):
    with pytest.raises(SystemExit, match=cause):
        detect(stock_detr, tmp_path, files / "a.DNG", *more)


def test_a_folder_that_is_no_model_is_named(files, tmp_path):
    with pytest.raises(SystemExit, match="holds no model"):
        detect(files, tmp_path, files / "a.DNG")


def test_the_pipeline_agrees_with_the_command_on_every_kind_of_input(files, stock_detr, tmp_path):
    (expected,) = detect(stock_detr, tmp_path, files / "a.DNG", "--bits", 4, "--precision", "fp32")
    find = pipeline("raw-object-detection", str(stock_detr), bits=4, threshold=0, short_side=64, precision="fp32")
    found = find(str(files / "a.DNG"))
    assert [entry["label"] for entry in found] == [entry["label"] for entry in expected["detections"]]
    boxes = [list(entry["box"].values()) for entry in found]
    np.testing.assert_allclose(boxes, [entry["box"] for entry in expected["detections"]], atol=0.51)
    assert find(rawdet_hf.read_raw(files / "a.DNG")) == find(files / "dump.raw", **LAYOUT) == found
    batched = find([files / "a.DNG", files / "turned/a.DNG", files / "a.DNG"], batch_size=2)
    assert [len(entry) > 0 for entry in batched] == [True] * 3 and batched[2] == found


def test_the_pipeline_takes_a_dataset_row(scenes, stock_detr, tmp_path):
    row = load_dataset(str(scenes.data), "raw", split="test", cache_dir=str(tmp_path))[0]
    find = pipeline("raw-object-detection", str(stock_detr), threshold=0, short_side=64)
    assert find(row) == find(rawdet_hf.decode_row(row)) != []


def test_evaluate_records_its_settings_and_checks_the_protocol(scenes, stock_detr, tmp_path):
    scoring = ["--short-side", "64", "--json", str(tmp_path / "scores.json")]
    main(["evaluate", str(stock_detr), "--data", str(scenes.data), "--curve", "srgb", "--sensors", "raod", *scoring])
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert (scores["settings"]["curve"], scores["images"], len(scores["per_class"])) == ("srgb", 2, 7)

    model = rawdet_hf.FrozenDetector.wrap(stock_detr, protocol="published")
    for part in (model, rawdet_hf.RawDetImageProcessor(protocol="published")):
        part.save_pretrained(tmp_path / "model")
    with pytest.raises(SystemExit, match="rawdet prepare rawdet7 SOURCE --protocol published"):
        main(["evaluate", str(tmp_path / "model"), "--data", str(scenes.data)])


@pytest.mark.slow
def test_detr_finds_the_guitarist_at_four_bits(outside_data, tmp_path):
    shutil.copy(outside_data / "raw/sony_a7r3_18mp.ARW", tmp_path)
    main(
        [
            "detect",
            str(tmp_path),
            "--model",
            "facebook/detr-resnet-50",
            "--bits",
            "4",
            "--json",
            str(tmp_path / "a.json"),
        ]
    )
    (frame,) = json.loads((tmp_path / "a.json").read_text())
    people = [entry["box"] for entry in frame["detections"] if entry["label"] == "person" and entry["score"] > 0.9]
    x, y = 0.37 * frame["width"], 0.4 * frame["height"]
    assert any(x1 < x < x2 and y1 < y < y2 and x2 - x1 < 0.4 * frame["width"] for x1, y1, x2, y2 in people)
