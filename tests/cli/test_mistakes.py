"""Ordinary mistakes get one line, and cost the user no file."""

import json
import os
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image
from safetensors.torch import load_file, save_file
from support.training import arguments
from transformers import pipeline

from rawdet_hf import RawDetError
from rawdet_hf.cli.main import main
from rawdet_hf.data.options import DataOptions
from rawdet_hf.inference.options import DetectOptions
from rawdet_hf.sensor.reading import read_picture
from rawdet_hf.training.detection.build import new_model
from rawdet_hf.training.recipes import load_recipe


def refused(cause, *words):
    with pytest.raises(SystemExit, match=cause):
        main([*map(str, words)])


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.fixture
def frame(scenes, tmp_path):
    return shutil.copy(min(scenes.download.rglob("*.[Nn][Ee][Ff]")), tmp_path / "a.NEF")


@pytest.fixture
def model(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "model")


@pytest.mark.parametrize(("flag", "cause"), [("--json", "is no earlier result"), ("--draw", "is a file")])
def test_an_output_flag_taken_for_a_switch_keeps_the_first_frame(frame, stock_detr, flag, cause):
    before = frame.read_bytes()
    refused(cause, "detect", flag, frame, frame, "--model", stock_detr)
    assert frame.read_bytes() == before


def test_results_replace_earlier_results_but_not_a_pipe_or_the_labels(frame, tiny_run, scenes, tmp_path):
    found = tmp_path / "found.json"
    found.write_text("[]")
    main(["detect", str(frame), "--model", str(tiny_run), "--json", str(found)])
    assert len(json.loads(found.read_text())) == 1
    refused("is no earlier result", "evaluate", tiny_run, "--data", scenes.data, "--labels", found, "--json", found)
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        refused("a pipe", "detect", frame, "--json", tmp_path / "pipe")


def test_a_project_with_a_settings_file_of_its_own_is_no_run(scenes, tmp_path):
    files = {"settings.yaml": "theme: dark", "README.md": "Mine"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    refused("holds no run", *arguments(scenes.data, tmp_path))
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == files


@pytest.mark.parametrize("kind", ["tiny_run", "stock_detr"])
def test_weights_that_were_cut_short_are_named(request, kind, frame, scenes, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(kind), tmp_path / "copy")
    os.truncate(folder / "model.safetensors", 20_000)
    refused("copy .*; copy or download it again", "detect", frame, "--model", folder)
    refused("download it again", "train", "frozen", "--model", folder, "--data", scenes.data, "--out", tmp_path / "run")


def test_weights_that_do_not_fit_their_config_are_named(model, frame):
    edit_config(model, neck_channels=32)
    refused("lacks the weight head", "detect", frame, "--model", model)


def test_fine_tuning_never_swaps_trained_layers_for_random_ones(model):
    with pytest.raises(RawDetError, match='"neck_channels=16" in `config`'):
        new_model(load_recipe("demo", {"model": str(model)}), ["cat"], "calibrated", [])
    recipe = load_recipe("demo", {"model": str(model), "config": {"neck_channels": 16, "score_threshold": 0.2}})
    assert new_model(recipe, ["cat"], "calibrated", []).config.score_threshold == 0.2
    weights = load_file(model / "model.safetensors")
    del weights["head.boxes.weight"]
    save_file(weights, model / "model.safetensors")
    with pytest.raises(RawDetError, match=r"lacks the weight head\.boxes\.weight"):
        new_model(recipe, ["cat"], "calibrated", [])


def test_a_camera_files_thumbnail_is_not_its_picture(tmp_path):
    tifffile.imwrite(tmp_path / "a.NEF", np.zeros((120, 160, 3), np.uint8))
    with pytest.raises(RawDetError, match="RAW file"):
        read_picture(tmp_path / "a.NEF")


def test_a_folder_of_photos_is_told_its_curve(tiny_run, tmp_path):
    Image.new("RGB", (96, 64)).save(tmp_path / "a.JPEG")
    refused("need --curve srgb", "detect", tmp_path, "--model", tiny_run)
    main(["detect", str(tmp_path), "--model", str(tiny_run), "--curve", "srgb"])


def test_the_pipeline_does_not_ignore_classes(tiny_run):
    with pytest.raises(RawDetError, match="saved with its classes"):
        pipeline("raw-object-detection", str(tiny_run), classes=["cat"])


def test_mapped_class_names_stay_text():
    options = DataOptions.from_values({"data": "x", "class_map": ["sign=", "a=no", "b=7"]})
    assert options.class_map == {"sign": "", "a": "no", "b": "7"}


@pytest.mark.parametrize("flags", ["--momentum 1", "--momentum 0 --nesterov", f"--seed {2**32}", "--epochs inf"])
def test_numbers_that_training_cannot_take_are_named(flags, tmp_path):
    refused(f"{flags.split()[0]} cannot be", *arguments("data", tmp_path, *flags.split()))


def test_numbers_and_lists_as_people_type_them():
    options = DetectOptions.from_values({"inputs": ["a,b.NEF"], "threshold": ".3", "classes": ["car, traffic light"]})
    assert (options.threshold, options.classes, len(options.inputs)) == (0.3, ("car", "traffic light"), 1)
    assert load_recipe("demo", {"milestones": [".6", ".9"]}).milestones == (0.6, 0.9)


def test_a_run_is_not_written_over_a_file(scenes, frame):
    refused("is a file", *arguments(scenes.data, frame))


def test_only_results_tie_a_sweeps_folder_to_its_settings(scenes, stock_detr, tmp_path):
    sweep = ["sweep", stock_detr, "--data", scenes.data, "--out", tmp_path, "--curve", "gamma", "--bits", 4]
    sweep += ["--short-side", 64, "--limit", 2]
    refused("--steps cannot be", *sweep, "--steps", -1)
    main([*map(str, sweep), "--steps", "0"])
    refused("precision = auto", *sweep, "--steps", 0, "--precision", "fp32")


@pytest.mark.parametrize(
    "command", ["stats data", "annotate --compare old.json new.json", "describe --data data --model m --out out"]
)
def test_no_other_command_writes_its_json_over_a_frame(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "night.NEF").write_bytes(b"MM\x00*frame")
    with pytest.raises(SystemExit, match="is no earlier result"):
        main([*command.split(), "--json", "night.NEF"])
    assert (tmp_path / "night.NEF").read_bytes() == b"MM\x00*frame"
