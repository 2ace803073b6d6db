import json
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import training
from support.training import arguments, history, launch_two, weights

import rawdet_hf
from rawdet_hf.cli.main import main
from rawdet_hf.data.dataset import open_dataset
from rawdet_hf.training.detection import batches as detection_batches, train as detection
from rawdet_hf.training.options import TrainOptions
from rawdet_hf.training.recipes import load_recipe

VARIED = ["--curve", "log-gamma", "--min-scale", "0.5", "--accumulation", "2", "--ema-decay", "0.9"]
VARIED += ["--config", "neck_channels=16", "drop_path_rate=0.3"]


def metrics(path):
    return json.loads(path.read_text())


def test_a_run_folder_holds_the_model_and_its_record(scenes, tmp_path):
    run = tmp_path / "run"
    main(
        arguments(scenes.data, run, "--curve", "gamma", "--gamma-mode", "sensor", "--holdout", 0.25, "--validations", 2)
    )
    names = {path.name for path in run.iterdir()}
    assert {"config.json", "preprocessor_config.json", "settings.yaml", "curves.png", "best"} <= names
    assert "checkpoint.pt" not in names
    assert len(list((run / "predictions").glob("*.jpg"))) == metrics(run / "metrics.json")["images"] == 7
    assert [bool(row["held_out/AP"]) for row in history(run)] == [False, True, False, True]
    assert len(set(metrics(run / "metrics.json")["settings"]["gamma"].values())) > 2
    assert weights(run / "best").keys() == weights(run).keys()
    assert load_recipe(run / "settings.yaml").gamma_mode == "sensor"


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(scenes, tmp_path):
    main(arguments(scenes.data, tmp_path / "whole", *VARIED, steps=7))
    words = arguments(scenes.data, tmp_path / "killed", *VARIED, "--checkpoint-every", 2, steps=7)
    assert subprocess.run([sys.executable, training.__file__, "die-at-5", *words]).returncode == -signal.SIGKILL
    assert len(torch.load(tmp_path / "killed/checkpoint.pt")["history"]) == 4  # in the middle of the second epoch
    with pytest.raises(SystemExit, match="seed = 42, not 1"):
        main([*words, "--seed", "1"])
    main(words)
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "whole"), atol=0, rtol=0)
    assert history(tmp_path / "killed") == history(tmp_path / "whole")


def test_two_processes_end_equal_and_score_as_one(scenes, tmp_path):
    run = tmp_path / "run"
    more = ["--curve", "log-gamma", "--learning-rate", 0.01, "--config", "neck_channels=16", "score_threshold=0"]
    launch_two(training.__file__, "show", *arguments(scenes.data, run, *more, steps=40))
    first, second = (torch.load(tmp_path / f"rank-{rank}-of-2.pt") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, weights(run), atol=0, rtol=0)
    main(
        ["evaluate", str(run), "--data", str(scenes.data), "--precision", "fp32", "--json", str(tmp_path / "one.json")]
    )
    assert metrics(run / "metrics.json")["AP"] == pytest.approx(metrics(tmp_path / "one.json")["AP"], abs=1e-9)
    assert metrics(run / "metrics.json")["AP"] > 0


def test_a_loss_that_is_not_finite_names_its_step_and_frames(scenes, tmp_path):
    with pytest.raises(SystemExit, match=r"the loss is (nan|inf) at step \d+, on \S+\.\w+, "):
        main(arguments(scenes.data, tmp_path / "run", "--learning-rate", 1e30, "--clip-gradients", "none", steps=20))
    assert not (tmp_path / "run/model.safetensors").exists()
    main(arguments(scenes.data, tmp_path / "run", steps=1))  # nothing was worth keeping, so the folder is free


def test_other_files_and_finished_runs_are_never_overwritten(scenes, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SystemExit, match="not empty"):
        main(arguments(scenes.data, tmp_path))
    main(arguments(scenes.data, tmp_path / "run", steps=1))
    written = (tmp_path / "run/model.safetensors").stat().st_mtime_ns
    main(arguments(scenes.data, tmp_path / "run", steps=1))
    with pytest.raises(SystemExit, match="training_data"):
        main(arguments(scenes.data, tmp_path / "run", "--sensors", "zurich", steps=1))
    assert (tmp_path / "run/model.safetensors").stat().st_mtime_ns == written


def test_a_checkpoint_cannot_run_code(scenes, tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    main(arguments(scenes.data, tmp_path / "run", steps=1))
    (tmp_path / "run/checkpoint.pt").write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(SystemExit, match="damaged"):
        main(arguments(scenes.data, tmp_path / "run", steps=1))
    assert not (tmp_path / "ran").exists()


def test_a_frozen_run_moves_gamma_and_logs_to_a_tracker(scenes, stock_detr, tmp_path):
    options = {"data": scenes.data, "out": tmp_path, "model": stock_detr, "short_side": 64, "steps": 3}
    result = rawdet_hf.train("frozen", **options, gamma_mode="time", report_to=["tensorboard"])
    assert result["settings"]["gamma"].keys() == {"day", "night"}
    assert 1.0 not in result["settings"]["gamma"].values()
    assert any((tmp_path / "logs").rglob("events.*"))
    with pytest.raises(rawdet_hf.RawDetError, match="nothing here can be trained"):
        rawdet_hf.train("frozen", **{**options, "out": tmp_path / "log"}, curve="log")
    assert not (tmp_path / "log").exists()


def test_fine_tuning_on_other_classes_keeps_the_rest(scenes, tmp_path):
    from rawdet_hf.training.detection.build import new_model

    main(arguments(scenes.data, tmp_path, "--curve", "gamma", steps=2))
    recipe = load_recipe("demo", {"model": str(tmp_path), "curve": "gamma", "config": {"neck_channels": 16}})
    tuned, before = new_model(recipe, ["cat", "dog"], "calibrated", []), weights(tmp_path)
    changed = [name for name, value in tuned.state_dict().items() if not torch.equal(value, before[name])]
    assert len(changed) == 2  # the class layer's weight and bias
    assert tuned.config.id2label == {0: "cat", 1: "dog"}


def test_a_flip_moves_the_boxes_with_the_pixels(scenes, tmp_path):
    from accelerate import Accelerator

    dataset, processor, batches = open_dataset(scenes.data, "train"), rawdet_hf.RawDetImageProcessor(128), []
    for flip in (0, 1):
        options = load_recipe("demo", {"recipe": "demo", "data": "", "out": tmp_path, "flip": flip}, TrainOptions)
        batches.append(next(detection_batches.DetectionBatches(dataset, processor, options, Accelerator(cpu=True))(0)))
    plain, flipped = (batch.inputs for batch in batches)
    np.testing.assert_array_equal(plain["pixel_values"].numpy()[..., ::-1], flipped["pixel_values"])
    real = plain["labels"][..., 4] >= 0
    torch.testing.assert_close(192 - plain["labels"][real][:, [2, 0]], flipped["labels"][real][:, [0, 2]])


def test_held_out_frames_come_from_train_and_are_not_trained_on(scenes, tmp_path):
    options = load_recipe("demo", {"recipe": "demo", "data": "", "out": tmp_path, "holdout": 0.25}, TrainOptions)
    kept, held = detection._split(open_dataset(scenes.data, "train"), options)
    assert (len(kept), len(held)) == (9, 3)
    assert not {labels.file_name for labels in kept.labels} & {labels.file_name for labels in held.labels}


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--accumulation", 3], "multiple of 3"),
        (["--report-to", "tensorbord"], "did you mean 'tensorboard'"),
        (["--config", "neck_chanels=8"], "did you mean 'neck_channels'"),
        (["--config", "neck_channels=wide"], "neck_channels cannot be 'wide'"),
        (["--config", "anchor_ratios=[tall]"], "anchor_ratios cannot be"),
        (["--device", "cuda:99"], "no device"),
        (["--bits", 17], "--bits cannot be 17"),
        (["--lerning-rate", 1], "did you mean '--learning-rate'"),
    ],
)
def test_bad_options_are_named_and_leave_no_folder(scenes, tmp_path, more, cause):
    with pytest.raises(SystemExit, match=cause):
        main(arguments(scenes.data, tmp_path / "run", *more))
    assert not (tmp_path / "run").exists()


def test_other_labels_are_trained_on_and_the_test_split_keeps_its_own(scenes, tmp_path):
    frame = open_dataset(scenes.data, "train").labels[0]
    coco = {
        "images": [{"id": 1, "file_name": frame.file_name, "height": frame.size[0], "width": frame.size[1]}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 80, 80]}],
        "categories": [{"id": 1, "name": "Pedestrian"}],
    }
    (tmp_path / "old.json").write_text(json.dumps(coco))
    more = ["--labels", tmp_path / "old.json", "--class-map", "Pedestrian=person"]
    main(arguments(scenes.data, tmp_path / "run", *more, steps=1))
    assert "1 frames of rawdet7" in (tmp_path / "run/settings.yaml").read_text()
    assert metrics(tmp_path / "run/metrics.json")["images"] == 7
