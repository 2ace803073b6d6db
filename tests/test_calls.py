"""Each command as a Python call: its results, loaded models, and what editors see."""

import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from support import downloads, pictures
from support.chat import save_chat_model
from support.stock import save_grounding_dino
from transformers import (
    AutoModel,
    AutoModelForImageClassification,
    AutoModelForImageTextToText,
    AutoModelForObjectDetection,
)

import rawdet_hf
from rawdet_hf import IncompleteError, RawDetError
from rawdet_hf.cli.main import COMMANDS, main
from rawdet_hf.hub.config import DETECTOR_TITLES
from rawdet_hf.models.detectors.catalog import DETECTORS

QUICK = {"precision": "fp32", "short_side": 64}
BRIEFLY = {"steps": 2, "batch_size": 2, "limit": 4, "score": False, **QUICK}
LEVELS = {"black_level": 64, "white_level": 1023}
ROOT = Path(__file__).parents[1]


@pytest.fixture
def frame(scenes):
    return min(scenes.download.rglob("*.NEF"))


def written(tmp_path, *words):
    main([*map(str, words), "--json", str(file := tmp_path / f"{words[0]}.json")])
    return json.loads(file.read_bytes())


def saved_weights(folder):
    return AutoModel.from_pretrained(folder).state_dict()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_call_has_its_commands_flags_and_documents_them(name, capsys):
    name_in_python = {"import": "import_checkpoint"}.get(name, name)
    call = getattr(rawdet_hf, name_in_python)
    with pytest.raises(SystemExit):
        main([name, "--help"])
    usage = capsys.readouterr().out
    assert name_in_python in dir(rawdet_hf) and f">>> rawdet_hf.{name_in_python}(" in call.__doc__
    for keyword, parameter in inspect.signature(call).parameters.items():
        assert f"\n    {keyword}: " in call.__doc__ and "Takes" not in str(parameter.annotation)
        assert parameter.kind != parameter.KEYWORD_ONLY or f"--{keyword.replace('_', '-')}" in usage
    assert " --" not in call.__doc__.replace("evaluate --json", "")


def test_every_public_name_loads_and_every_detector_has_a_title():
    assert all(getattr(rawdet_hf, name).__name__ == name for name in rawdet_hf.__all__)
    assert DETECTOR_TITLES.keys() == DETECTORS.keys()


def test_calls_return_what_json_holds_and_print_nothing(tiny_run, scenes, frame, tmp_path, capsys):
    sweep = {"curve": "log", "bits": 4, "limit": 2, "out": tmp_path / "sweep"}
    results = [
        rawdet_hf.detect(frame, model=tiny_run, bits=np.int64(6), threshold=0, device=torch.device("cpu")),
        rawdet_hf.evaluate(tiny_run, data=scenes.data, short_side=96, sensors="nikon"),
        rawdet_hf.stats(scenes.data, samples=1),
        rawdet_hf.sweep(tiny_run, data=scenes.data, **sweep),
    ]
    assert capsys.readouterr().out == "" and results[0][0]["detections"]
    assert results == [
        written(tmp_path, "detect", frame, "--model", tiny_run, "--bits", 6, "--threshold", 0, "--device", "cpu"),
        written(tmp_path, "evaluate", tiny_run, "--data", scenes.data, "--short-side", 96, "--sensors", "nikon"),
        written(tmp_path, "stats", scenes.data, "--samples", 1),
        written(tmp_path, "sweep", tiny_run, "--data", scenes.data, *(f"--{k}={v}" for k, v in sweep.items())),
    ]


def test_calls_that_write_folders_and_files_return_them(tiny_run, scenes, tmp_path):
    folder = rawdet_hf.prepare("rawdet7", str(scenes.download), out=tmp_path / "data", configs=["raw"], limit=2)
    assert len(rawdet_hf.open_dataset(folder, "test")) == 2
    assert rawdet_hf.prepare(rawdet_hf.PrepareOptions("rawdet7", scenes.download, folder, limit=2)) == folder
    downloads.write_picture(tmp_path / "photos/a.png")
    downloads.write_json(tmp_path / "photos/train.json", downloads.coco({"a.png": (downloads.SIZE, [])}))
    simulated = rawdet_hf.simulate(tmp_path / "photos", out=tmp_path / "night", sensors="nikon", brightness=80)
    assert rawdet_hf.open_dataset(simulated, "train").info.sensors == ("RAW_NOD_NIKON",)
    imported = rawdet_hf.import_checkpoint(ROOT / "tests/tools/mmdet/saved_by_mmengine.pth", out=tmp_path / "model")
    assert rawdet_hf.export(imported, out=tmp_path / "curve.csv", **LEVELS) == {"table": tmp_path / "curve.csv"}
    assert rawdet_hf.compare(tiny_run)[0]["AP"] == json.loads((tiny_run / "metrics.json").read_bytes())["AP"]
    assert "demo" in rawdet_hf.recipes() and rawdet_hf.recipes("demo")["bits"] == 4


def test_an_unreadable_file_is_an_error_that_holds_the_other_results(tiny_run, frame, tmp_path):
    (tmp_path / "cut.NEF").write_bytes(b"MM")
    with pytest.raises(IncompleteError, match="1 of 2") as raised:
        rawdet_hf.detect((file for file in (tmp_path / "cut.NEF", frame)), model=tiny_run)
    assert raised.value.results == rawdet_hf.detect([frame], model=tiny_run)


@pytest.mark.parametrize("kind", ["tiny_run", "stock_detr"])
def test_a_loaded_model_gives_what_its_name_gives(request, kind, scenes, frame, tmp_path):
    folder = request.getfixturevalue(kind)

    def results(model, out):
        cells = rawdet_hf.sweep(
            model, data=scenes.data, curve="gamma", bits=4, steps=1, limit=2, out=out / "s", **QUICK
        )
        rawdet_hf.export(model, out=out / "curve.csv", bits=3, **LEVELS)
        rawdet_hf.train("frozen", model=model, data=scenes.data, out=out / "run", **BRIEFLY)
        return (
            rawdet_hf.detect(frame, model=model, bits=2, threshold=0, **QUICK),
            rawdet_hf.evaluate(model, data=scenes.data, **QUICK)["precision_recall"],
            cells,
            (out / "curve.csv").read_bytes(),
            {name: weight.tolist() for name, weight in saved_weights(out / "run").items()},
        )

    loaded = AutoModelForObjectDetection.from_pretrained(folder)
    assert results(loaded, tmp_path / "loaded") == results(folder, tmp_path / "named")


def test_a_loaded_model_is_used_as_it_is_in_memory(tiny_run, scenes, frame, tmp_path):
    model = AutoModel.from_pretrained(tiny_run)
    options = {"data": scenes.data, "out": tmp_path / "run", "config": {"neck_channels": 16}, **BRIEFLY}
    before = rawdet_hf.detect(frame, model=model, threshold=0)
    rawdet_hf.train("demo", model=model, **options)
    assert str(tiny_run.parent) not in (tmp_path / "run/config.json").read_text()
    model.head.classes.bias.data += 1
    assert rawdet_hf.detect(frame, model=model, threshold=0) != before
    with pytest.raises(RawDetError, match="holds a run with model = run"):
        rawdet_hf.train("demo", model=model, **options)


def test_a_run_keeps_what_was_changed_in_its_frozen_detector(stock_detr, scenes, tmp_path):
    model = AutoModelForObjectDetection.from_pretrained(stock_detr)
    model.class_labels_classifier.bias.data += 1
    rawdet_hf.train("frozen", model=model, data=scenes.data, out=tmp_path / "run", **BRIEFLY)
    saved = AutoModel.from_pretrained(tmp_path / "run").stock.detector
    assert torch.equal(saved.class_labels_classifier.bias, model.class_labels_classifier.bias)


def test_a_loaded_frozen_model_looks_for_other_classes_only_in_the_call(frame, tmp_path):
    model = rawdet_hf.FrozenDetector.wrap(save_grounding_dino(tmp_path / "dino"), ["car"])
    options = {"threshold": 0, "precision": "fp32", "short_side": 128}
    cars = rawdet_hf.detect(frame, model=model, **options)
    buses = rawdet_hf.detect(frame, model=model, classes="bus", **options)
    assert buses == rawdet_hf.detect(frame, model=tmp_path / "dino", classes="bus", **options)
    assert rawdet_hf.detect(frame, model=model, **options) == cars != buses


def test_annotate_describe_and_prepare_take_loaded_models(stock_detr, tiny_run, scenes, frame, tmp_path):
    stock, out = AutoModelForObjectDetection.from_pretrained(stock_detr), tmp_path / "labels.json"
    labels = rawdet_hf.annotate(frame, model=stock, threshold=0, out=out, **QUICK)
    assert labels == json.loads(out.read_bytes()) and labels["annotations"]
    assert rawdet_hf.annotate(compare=[out, out])["recall"] == 1

    data, chat = shutil.copytree(scenes.data, tmp_path / "data"), save_chat_model(tmp_path / "chat")
    options = {"data": data, "limit": 1, "variants": "srgb-half", "ask": "single", "max_tokens": 4, "judge": None}
    scores = rawdet_hf.describe(model=AutoModelForImageTextToText.from_pretrained(chat), out=tmp_path / "a", **options)
    assert scores == json.loads((tmp_path / "a/scores.json").read_bytes()) and scores["srgb-half"]["objects"]

    model = AutoModel.from_pretrained(tiny_run)
    rawdet_hf.prepare("rawdet7", scenes.download, out=data, configs="gamma-4bit", gamma=model)
    stored = rawdet_hf.open_dataset(data, "test").info.quantizers["gamma-4bit"]
    assert stored["log_gamma"] == model.quantizer.log_gamma.tolist()


def test_backbones_and_teachers_may_be_loaded(scenes, tmp_path):
    photos, teacher = pictures.write_classes(tmp_path / "photos"), timm.create_model("resnet18", num_classes=10)
    small = {"steps": 1, "batch_size": 2, "short_side": 64, "precision": "fp32"}
    rawdet_hf.pretrain("r18", data=photos, teacher=teacher, out=tmp_path / "backbone", eval_crops=2, **small)
    assert rawdet_hf.evaluate(teacher, data=photos, limit=2, json=tmp_path / "a.json", **QUICK)["crops"] == 2
    scoring = {"data": photos, "limit": 2, "json": tmp_path / "a.json", **QUICK}
    with pytest.raises(RawDetError, match="give that as `teacher`"):
        rawdet_hf.evaluate(tmp_path / "backbone", **scoring)
    assert rawdet_hf.evaluate(tmp_path / "backbone", teacher=teacher, **scoring)["crops"] == 2
    backbone = AutoModelForImageClassification.from_pretrained(tmp_path / "backbone")
    for name, weights in (("named", tmp_path / "backbone"), ("loaded", backbone)):
        rawdet_hf.train("demo", backbone_weights=weights, data=scenes.data, out=tmp_path / name, score=False, **small)
    torch.testing.assert_close(saved_weights(tmp_path / "loaded"), saved_weights(tmp_path / "named"), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("keywords", "in_python", "in_the_shell"),
    [
        ({"short_side": 0}, "`short_side` cannot be 0", "--short-side cannot be 0"),
        ({"curve": "log", "gamma": 2}, "leave out `gamma`, or use `curve='gamma'`", "--gamma, or use --curve gamma"),
        ({"shape": "2x3"}, "check `shape` and", "check --shape and"),
    ],
)
def test_an_error_names_a_keyword_in_python_and_a_flag_in_the_shell(
    tiny_run, tmp_path, keywords, in_python, in_the_shell
):
    (file := tmp_path / "my --dump.raw").write_bytes(bytes(7))
    with pytest.raises(RawDetError, match=in_python):
        rawdet_hf.detect(file, model=tiny_run, **keywords)
    with pytest.raises(SystemExit, match=in_the_shell):
        main(
            ["detect", str(file), f"--model={tiny_run}", *(f"--{k.replace('_', '-')}={v}" for k, v in keywords.items())]
        )


def test_a_missing_or_misspelt_keyword_is_named(tiny_run):
    with pytest.raises(RawDetError, match="`data` is required"):
        rawdet_hf.evaluate(tiny_run)
    with pytest.raises(RawDetError, match="did you mean 'bits'"):
        rawdet_hf.detect("a.NEF", bit=4)


@pytest.mark.slow
def test_a_type_checker_accepts_the_examples_and_finds_mistakes(tmp_path):
    calls = [
        getattr(rawdet_hf, name) for name in rawdet_hf.__all__ if hasattr(getattr(rawdet_hf, name), "__signature__")
    ]
    lines = ["import rawdet_hf", *(call.__doc__.partition(">>> ")[2].strip() for call in calls)]
    lines += ["rawdet_hf.prepare(rawdet_hf.PrepareOptions('coco', 'frames'))"]
    mistakes = ["rawdet_hf.detect('a', bit=4)", "rawdet_hf.detect('a', curve='lg')", "rawdet_hf.stats('a').append(1)"]
    (tmp_path / "use.py").write_text("\n".join([*lines, *mistakes]))
    report = subprocess.run(
        [sys.executable, "-m", "mypy", tmp_path / "use.py"], cwd=ROOT, capture_output=True, text=True
    )
    faulty = [int(line.split(":")[1]) for line in report.stdout.splitlines() if ": error:" in line]
    assert faulty == [len(lines) + 1, len(lines) + 2, len(lines) + 3], report.stdout
