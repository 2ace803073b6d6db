"""Settings never change behind the user's back."""

import csv
import json
import math
import shutil

import pytest
import torch
from support.downloads import prepared, write_own
from support.training import ON_A_CPU, arguments
from transformers import AutoImageProcessor, AutoModel, pipeline

from rawdet_hf import read_raw
from rawdet_hf.cli.main import main
from rawdet_hf.training.recipes import load_recipe


def run(*words):
    main([*map(str, words)])


def input_of(folder):
    return AutoModel.from_pretrained(folder).quantizer.settings, AutoImageProcessor.from_pretrained(folder)


@pytest.fixture(scope="module")
def auto_model(scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("auto")
    main(arguments(scenes.data, folder, "--curve=auto", "--bits=4", "--max-aspect=1.5", "--no-score", steps=1))
    AutoImageProcessor.from_pretrained(folder).changed(resample_gamma=0.5).save_pretrained(folder)
    return folder


@pytest.fixture
def fine_tune(scenes, tmp_path):
    def fine_tune(recipe, model, *flags):
        out = tmp_path / str(len(list(tmp_path.iterdir())))
        run(
            "train",
            recipe,
            "--model",
            model,
            "--data",
            scenes.data,
            "--out",
            out,
            "--steps=1",
            "--batch-size=2",
            "--no-score",
            *ON_A_CPU,
            *flags,
        )
        return input_of(out)

    return fine_tune


def test_a_model_keeps_its_quantizer_and_processor_and_the_run_says_so(auto_model, fine_tune, capsys):
    settings, processor = fine_tune("aodraw/retinanet-r50", auto_model, "--sensors", "nikon", "sony")
    before = input_of(auto_model)
    assert settings == before[0] and processor.to_dict() == before[1].to_dict()
    lines = dict(line.partition(":")[::2] for line in capsys.readouterr().err.splitlines())
    assert "RetinaNet" in lines["Model"] and str(auto_model) in lines["Starting weights"]
    assert "curve auto, 4 bits, γ 0.4" in lines["Input"] and "short side 64" in lines["Input"]
    assert "4 frames" in lines["Frames"] and "8 left out by --sensors" in lines["Frames"]


def test_flags_and_the_users_own_recipe_outrank_the_model(auto_model, fine_tune, tmp_path):
    (recipe := tmp_path / "mine.yaml").write_text("extends: aodraw/retinanet-r50\nbits: 6")
    settings, processor = fine_tune(recipe, auto_model, "--short-side", 96)
    assert (settings.curve, settings.bits, processor.short_side, processor.max_long_side) == ("auto", 6, 96, 144)
    settings, processor = fine_tune("aodraw/retinanet-r50", auto_model, "--curve", "gamma")
    assert (settings.bits, settings.gamma, settings.learn_gamma, processor.resample_gamma) == (4, None, True, 1)


def test_an_srgb_model_takes_a_raw_recipes_input(scenes, fine_tune, tmp_path):
    main(arguments(scenes.data, tmp_path / "srgb", "--curve=srgb", "--no-score", steps=1))
    settings, processor = fine_tune("demo", tmp_path / "srgb", "--config", "neck_channels=16")
    assert (settings.curve, settings.bits, processor.srgb, processor.short_side) == ("log", 4, False, 128)


def test_a_new_curve_starts_from_its_own_defaults():
    changed, same = (load_recipe("aodraw/gfl-r50", {"curve": curve}) for curve in ("log-gamma", "gamma"))
    assert (changed.gamma, changed.learn_gamma, same.gamma, same.learn_gamma) == (None, True, 1 / 2.2, False)
    assert load_recipe("aodraw/gfl-r50", {"curve": "log-gamma", "gamma": 2}).gamma == 2


def with_gammas(scenes, folder, mode):
    main(
        arguments(
            scenes.data,
            folder,
            "--curve=gamma",
            f"--gamma-mode={mode}",
            "--no-score",
            "--config",
            "score_threshold=0",
            steps=1,
        )
    )
    model = AutoModel.from_pretrained(folder)
    model.quantizer.log_gamma.data = torch.arange(len(model.quantizer.log_gamma)) ** 2 * -math.log(2)
    model.save_pretrained(folder)
    return model.quantizer.gammas()


def test_detect_takes_a_sensors_gamma_from_the_flag_or_the_camera_and_says_which(scenes, tmp_path, capsys):
    gammas, frame = with_gammas(scenes, tmp_path / "m", "sensor"), min(scenes.download.rglob("*.NEF"))
    (known := tmp_path / "known.NEF").write_bytes(frame.read_bytes().replace(b"Simulated\0", b"NIKON D750", 1))

    def detect(file, *flags):
        run("detect", file, "--model", tmp_path / "m", "--threshold=0", "--json", tmp_path / "a.json", *flags)
        return json.loads((tmp_path / "a.json").read_bytes())[0] | {"file": ""}, capsys.readouterr().err

    (by_flag, said), (by_camera, _), (unknown, warned) = detect(frame, "--sensor=Nikon"), detect(known), detect(frame)
    assert by_flag == by_camera and by_flag["detections"] != unknown["detections"]
    assert (by_flag["gamma_of"], by_flag["gamma"]) == ("RAW_NOD_NIKON", pytest.approx(gammas["RAW_NOD_NIKON"]))
    assert "Using the γ of RAW_NOD_NIKON" in said and "mean γ, 0.0156" in warned and "--sensor chooses" in warned
    find = pipeline("raw-object-detection", str(tmp_path / "m"), threshold=0)
    assert find(str(frame), sensor="nikon") == find(str(known)) != find(str(frame))
    for flag, cause in (("--sensor=nikkon", "did you mean|choose from"), ("--time=day", "no γ for each time")):
        with pytest.raises(SystemExit, match=cause):
            detect(frame, flag)


def test_detect_takes_the_time_of_day(scenes, tmp_path):
    with_gammas(scenes, tmp_path / "m", "time")
    run(
        "detect",
        min(scenes.download.rglob("*.NEF")),
        "--model",
        tmp_path / "m",
        "--time=night",
        "--json",
        tmp_path / "a.json",
    )
    assert json.loads((tmp_path / "a.json").read_bytes())[0]["gamma"] == 0.5


def test_a_model_knows_the_cameras_and_levels_of_your_own_sensors(tmp_path):
    source = write_own(tmp_path / "in", train=["a.dng", "b.dng"])
    document = json.loads((source / "train.json").read_bytes())
    document["images"] = [image | {"sensor": "front"} for image in document["images"]]
    (source / "train.json").write_text(json.dumps(document))
    main(arguments(prepared("coco", source), tmp_path / "m", steps=1))
    sensors = AutoModel.from_pretrained(tmp_path / "m").config.sensors
    assert sensors == {"front": {"black_level": 512, "white_level": 16383, "cameras": ["Simulated"]}}


def test_a_table_is_for_the_sensor_that_the_model_was_trained_on(scenes, tiny_run, tmp_path, capsys):
    def table(model, *flags):
        run("export", model, "--out", tmp_path / "t.csv", *flags)
        return list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))

    main(arguments(scenes.data, tmp_path / "m", "--sensors=nikon", "--no-score", steps=1))
    frame = read_raw(min(scenes.download.rglob("*.NEF")))
    levels = f"--black-level={frame.black_level[0]:.0f}", f"--white-level={frame.white_level:.0f}"
    assert table(tmp_path / "m") == table(tmp_path / "m", *levels) and table(tiny_run, "--sensor=nikon") == table(
        tiny_run, *levels
    )
    unknown = shutil.copytree(tmp_path / "m", tmp_path / "unknown")
    (unknown / "config.json").write_text(
        json.dumps(json.loads((unknown / "config.json").read_bytes()) | {"sensors": None})
    )
    for model, cause in (
        (tiny_run, "several levels.*--sensor, one of"),
        (unknown, "does not record.*--black-level and --white-level"),
    ):
        with pytest.raises(SystemExit, match=cause):
            table(model)
    run("export", unknown, "--out", tmp_path / "g.onnx", "--size", 64, 64)
    assert [file.name for file in tmp_path.glob("g.*")] == ["g.onnx"] and "table is left out" in capsys.readouterr().err


def test_a_model_that_was_saved_without_a_processor_takes_the_recipes(auto_model, fine_tune, tmp_path):
    AutoModel.from_pretrained(auto_model).save_pretrained(tmp_path / "bare")
    settings, processor = fine_tune("demo", tmp_path / "bare", "--config", "neck_channels=16")
    assert (settings.curve, processor.short_side) == ("auto", 128)
