import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from support.stock import save_detr
from support.training import arguments

import rawdet_hf
from rawdet_hf.cli.main import main
from rawdet_hf.data import options as selection
from rawdet_hf.tools.sweep import run as sweep
from rawdet_hf.training.detection import pseudo_labels as self_labelling, train as detection


def run(model, scenes, out, *more):
    words = [model, "--data", scenes.data, "--out", out, "--short-side", 64, "--precision", "fp32", *more]
    main(["sweep", *map(str, words)])
    return json.loads((out / "scores.json").read_text())


def test_each_cell_equals_evaluate(scenes, tmp_path, monkeypatch):
    learning = ["--learning-rate", 0.01, "--config", "neck_channels=16", "score_threshold=0", "--no-score"]
    main(arguments(scenes.data, tmp_path / "model", *learning, steps=40))
    monkeypatch.setattr(sweep, "CHUNK", 3)
    scores = run(
        tmp_path / "model",
        scenes,
        tmp_path / "out",
        "--bits",
        2,
        4,
        "--curve",
        "srgb",
        "log",
        "log-gamma",
        "--steps",
        2,
    )
    assert list(scores) == ["srgb", "log-2bit", "log-gamma-2bit", "log-4bit", "log-gamma-4bit"]
    assert scores["log-gamma-4bit"]["settings"]["gamma"]["all"] != 1
    assert [row["bits"] for row in csv.DictReader((tmp_path / "out/table.csv").read_text().splitlines())] == [
        "",
        *"2244",
    ]
    assert {"table.md", "plot.png", "strip.jpg"} <= {path.name for path in (tmp_path / "out").iterdir()}

    fitted, target = tmp_path / "out/fits/log-gamma-4bit", tmp_path / "one.json"
    main(["evaluate", str(fitted), "--data", str(scenes.data), "--precision", "fp32", "--json", str(target)])
    assert json.loads(target.read_text())["per_class"] == scores["log-gamma-4bit"]["per_class"]
    assert scores["log-gamma-4bit"]["AP"] > 0


def test_a_rerun_does_only_what_is_missing(stock_detr, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(sweep, "CHUNK", 3)
    first = run(stock_detr, scenes, tmp_path, "--bits", 4, "--steps", 0)
    lost = tmp_path / "predictions/log-4bit/0000003.npz"
    written = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.npz")}
    lost.unlink()
    assert run(stock_detr, scenes, tmp_path, "--bits", 4, "--steps", 0) == first
    assert [file for file, time in written.items() if file.stat().st_mtime_ns != time] == [lost]
    with pytest.raises(SystemExit, match="holds a sweep with steps = 0"):
        run(stock_detr, scenes, tmp_path, "--steps", 5)


def test_other_weights_under_the_same_name_are_not_mixed_in(scenes, tmp_path):
    quick = ["--bits", 4, "--curve", "log"]
    run(save_detr(tmp_path / "detr"), scenes, tmp_path / "out", *quick)
    with pytest.raises(SystemExit, match="holds a sweep with weights"):
        run(save_detr(tmp_path / "detr", num_queries=13), scenes, tmp_path / "out", *quick)


def test_frames_without_boxes_are_fitted_to_their_pictures(stock_detr, scenes, tmp_path, monkeypatch):
    open_split, batches, trained_on = selection.DataOptions.open, detection.DetectionBatches, []

    def without_boxes(*args, **kwargs):
        dataset = open_split(*args, **kwargs)
        empty = {"boxes": np.zeros((0, 4)), "classes": np.zeros(0, int), "is_crowd": np.zeros(0, bool)}
        return replace(dataset, labels=[replace(labels, **empty) for labels in dataset.labels])

    monkeypatch.setattr(selection.DataOptions, "open", without_boxes)
    monkeypatch.setattr(self_labelling, "LOWEST_SCORE", 0)  # random weights are never sure
    monkeypatch.setattr(
        detection, "DetectionBatches", lambda data, *rest: trained_on.append(data) or batches(data, *rest)
    )
    options = {"data": scenes.data, "model": stock_detr, "short_side": 64, "steps": 2, "score": False}
    rawdet_hf.train("frozen", **options, out=tmp_path / "run")
    assert trained_on[0].config == "raw" and 0 < len(trained_on[0]) <= 8
    assert all(len(labels.boxes) for labels in trained_on[0].labels)
    assert rawdet_hf.FrozenDetector.from_pretrained(tmp_path / "run").quantizer.gammas()["all"] != 1
    with pytest.raises(rawdet_hf.RawDetError, match="no training frame with a box"):
        rawdet_hf.train("frozen", **options, out=tmp_path / "other", targets="boxes")
