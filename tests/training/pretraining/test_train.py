import csv
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import timm
import torch
from safetensors.torch import load_file
from support.pictures import COLOURS, save_parquet, save_teacher, write_classes
from support.training import launch_two
from timm.data import ImageNetInfo
from transformers import AutoImageProcessor, AutoModel, AutoModelForImageClassification, AutoModelForObjectDetection

import rawdet_hf
from rawdet_hf.cli.main import main
from rawdet_hf.hub.config import label_fields
from rawdet_hf.models.backbones.model import RawBackboneConfig
from rawdet_hf.training import loop
from rawdet_hf.training.pretraining import distillation
from rawdet_hf.training.pretraining.distillation import Distillation, new_student
from rawdet_hf.training.pretraining.exposing import picture_batch
from rawdet_hf.training.pretraining.options import PretrainRecipe
from rawdet_hf.training.pretraining.teachers import class_indices, default_class_names, load_teacher
from rawdet_hf.training.recipes import load_recipe, recipe_names
from rawdet_hf.utils.errors import RawDetError

SMALL = ["--short-side", "32", "--batch-size", "8", "--precision", "fp32"]
VARIED = ["--rand-augment", 9, "--erase", 0.5, "--mixup", 0.8, "--cutmix", 1, "--random-bits", 4, 8, "--curve", "log"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("pretraining")
    return SimpleNamespace(root=root, teacher=save_teacher(root / "teacher"), data=write_classes(root / "data", 10))


@pytest.fixture(scope="module")
def teacher(files):
    return load_teacher(str(files.teacher))


@pytest.fixture(scope="module")
def run(files):
    more = ["--curve", "log-gamma", "--gamma", 1.5, "--random-bits", 6, "--learning-rate", 1e-3, "--layer-decay", 1]
    main(arguments(files, files.root / "run", *more, "--eval-crops", 20, steps=16))
    return files.root / "run"


def arguments(files, out, *more, steps=4):
    words = ["pretrain", "r18", "--data", files.data, "--teacher", files.teacher, "--out", out, "--steps", steps]
    return list(map(str, [*words, *SMALL, "--eval-crops", 2, *more]))


def read(path):
    return json.loads(path.read_text())


def step(teacher, class_names=(), **options):
    torch.manual_seed(0)
    recipe = PretrainRecipe(backbone="r18", **options)
    model = Distillation(new_student(recipe, teacher, class_names), teacher, recipe).train()
    labels = torch.tensor([0, 1, 0, 1]) if class_names and recipe.label_weight else None
    return model, lambda: model(torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8), labels)


def test_a_run_learns_and_records_it(run):
    metrics = read(run / "metrics.json")
    assert metrics["top1"] > 0.8 > 0.6 > metrics["top1_before"] and metrics["crops"] == 20
    dark, _, normal, _ = metrics["robustness"]["brightness"]
    for name in ("agreement", "agreement_before"):
        assert metrics[name] == (dark[name] + normal[name]) / 2
    assert {"loss/labels", "loss/logits", "loss/features"} <= set(next(csv.reader([*(run / "history.csv").open()])))
    assert {"robustness.png", "curves.png", "README.md"} <= {path.name for path in run.iterdir()}


@torch.no_grad()
def test_the_auto_classes_open_it(run, scenes):
    inputs = AutoImageProcessor.from_pretrained(run)(images=[next(scenes.download.rglob("*.nef"))])
    classifier = AutoModelForImageClassification.from_pretrained(run)
    outputs, classified = AutoModel.from_pretrained(run)(**inputs), classifier(**inputs, labels=torch.tensor([1]))
    assert [level.shape[1] for level in outputs.feature_maps] == [64, 128, 256, 512]
    torch.testing.assert_close(outputs.pooler_output, classified.pooler_output)
    assert classified.logits.shape == (1, 3) and list(classifier.config.id2label.values()) == list(COLOURS)
    torch.testing.assert_close(classified.loss, -classified.logits.log_softmax(1)[0, 1])
    assert classifier.quantizer.settings.bits is None  # not the last depth that was drawn


def test_evaluate_repeats_the_runs_curves_and_scores_an_srgb_classifier(run, files, tmp_path):
    flags = ["--data", str(files.data), "--limit", "20", "--precision", "fp32", "--json", str(tmp_path / "a.json")]
    curves = read(run / "metrics.json")["robustness"]
    main(["evaluate", str(run), *flags])
    for old, new in zip(curves["noise"], read(tmp_path / "a.json")["robustness"]["noise"], strict=True):
        assert new.items() <= old.items() and "top1" in new
    main(["evaluate", str(files.teacher), *flags, "--short-side", "32", "--curve", "log-gamma", "--gamma", "1.5"])
    assert read(tmp_path / "a.json")["agreement"] == read(run / "metrics.json")["agreement_before"]
    assert (tmp_path / "a.robustness.png").exists()
    with pytest.raises(SystemExit, match="--split applies to detectors"):
        main(["evaluate", str(run), *flags, "--split", "train"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, ("log-gamma", None, 1.5)),
        ({"bits": 3}, ("log-gamma", 3, 1.5)),
        ({"curve": "log-gamma"}, ("log-gamma", None, 1.5)),
        ({"curve": "gamma"}, ("gamma", 4, None)),
    ],
)
def test_a_detection_recipe_takes_its_input_unless_told_otherwise(run, flags, expected):
    recipe = load_recipe("rawdet7/faster-rcnn-r50", {"backbone_weights": str(run), **flags})
    assert (recipe.backbone, recipe.curve, recipe.bits, recipe.gamma) == ("r18", *expected)


def test_a_recipe_keeps_a_depth_that_the_backbone_knows(run, tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: rawdet7/faster-rcnn-r50\nbits: 6")
    recipe = load_recipe(tmp_path / "mine.yaml", {"backbone_weights": str(run)})
    assert (recipe.curve, recipe.bits) == ("log-gamma", 6)


def test_a_detector_starts_from_it(run, scenes, tmp_path):
    flags = ["--backbone-weights", run, "--steps", 1, "--limit", 2, "--learning-rate", 1e-9, *SMALL]
    main(list(map(str, ["train", "demo", "--data", scenes.data, "--out", tmp_path, *flags])))
    detector = AutoModelForObjectDetection.from_pretrained(tmp_path)
    torch.testing.assert_close(detector.backbone.state_dict(), AutoModel.from_pretrained(run).backbone.state_dict())
    assert detector.quantizer.settings.curve == "log-gamma" and detector.quantizer.gammas()["all"] == pytest.approx(1.5)


def test_a_stopped_run_resumes_exactly(files, tmp_path, monkeypatch):
    main(arguments(files, tmp_path / "whole", *VARIED))
    rate_share = loop.rate_share
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "rate_share", lambda step, *others: rate_share(step, *others) + 0 / (2 - step))
        main(arguments(files, tmp_path / "stopped", *VARIED, "--checkpoint-every", 2))
    assert not any("teacher." in name for name in torch.load(tmp_path / "stopped/checkpoint.pt")["model"])
    main(arguments(files, tmp_path / "stopped", *VARIED, "--workers", 3))
    whole, resumed = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "stopped"))
    torch.testing.assert_close(whole, resumed, atol=0, rtol=0)


def test_a_stream_with_a_damaged_picture(files, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    (write_classes(tmp_path / "files", 3) / "red/0.png").write_bytes(b"\x89PNG cut short")
    data = save_parquet(tmp_path / "set", tmp_path / "files")
    main(arguments(files, tmp_path / "run", "--data", data, "--streaming", steps=2))
    assert capsys.readouterr().err.count("skipped red-0.png") == 1 and "top1" in read(tmp_path / "run/metrics.json")


@pytest.mark.parametrize("off", ["label", "logit", "feature"])
def test_each_term_switches_off_and_leaves_no_weight_without_a_gradient(teacher, off):
    model, forward = step(teacher, ("cat", "dog"), **{f"{off}_weight": 0})
    outputs = forward()
    outputs.loss.backward()
    assert set(outputs.loss_dict) == {"labels", "logits", "features"} - {f"{off}s"}
    assert all(weight.grad is not None for weight in model.parameters() if weight.requires_grad)


def test_the_terms_are_the_papers_on_one_mixed_crop_and_the_teacher_keeps_no_activations(teacher, monkeypatch):
    model, forward = step(teacher, mixup=1.0, logit_weight=2, feature_weight=3)
    seen, exposed, student = {}, distillation.exposed, model.models[0]
    monkeypatch.setattr(distillation, "exposed", lambda crops, *more: exposed(seen.setdefault("crops", crops), *more))
    hooks = [
        part.classifier.register_forward_hook(
            lambda _, inputs, logits, name=name: seen.update({name: (*inputs, logits)})
        )
        for name, part in (("student", student), ("teacher", teacher))
    ]
    losses = forward().loss_dict
    for hook in hooks:
        hook.remove()
    (features, logits), (targets, teacher_logits) = seen["student"], seen["teacher"]
    assert targets.grad_fn is None and not teacher.training
    assert not (seen["crops"] * 255).allclose((seen["crops"] * 255).round())
    torch.testing.assert_close(targets, teacher.features(picture_batch(seen["crops"])))
    wanted, given = teacher_logits.softmax(1), logits.softmax(1)
    torch.testing.assert_close(losses["logits"], 2 * (wanted * (wanted / given).log()).sum(1).mean())
    torch.testing.assert_close(losses["features"], 3 * (features - targets).abs().mean())


@torch.no_grad()
def test_each_pass_draws_a_depth(teacher):
    model, forward = step(teacher, curve="log", random_bits=(2, 4))
    levels = set()
    model.quantizer.register_forward_hook(lambda _, __, pictures: levels.add(len(pictures.unique())))
    for _ in range(20):
        forward()
    assert min(levels) <= 4 and any(4 < count <= 16 for count in levels) and max(levels) > 100


@torch.no_grad()
def test_the_teacher_is_timms_and_a_student_starts_as_it_or_afresh(files, teacher):
    original, pictures = timm.create_model("resnet18", num_classes=10).eval(), torch.rand(2, 3, 32, 32)
    original.load_state_dict(load_file(files.teacher / "model.safetensors"))
    mean, std = (torch.tensor(original.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
    logits = teacher.classifier(teacher.features(picture_batch(pictures)))
    torch.testing.assert_close(logits, original((pictures - mean) / std), atol=1e-4, rtol=1e-4)
    for start in ("teacher", "random"):
        student = step(teacher, start=start)[0]
        assert student.backbone.body.conv1.weight.equal(original.conv1.weight) == (start == "teacher")


def test_imagenets_classes_are_found_under_their_usual_names():
    descriptions = default_class_names(1000)
    config, everything = RawBackboneConfig(**label_fields(descriptions)), list(range(1000))
    assert class_indices(ImageNetInfo().label_names(), config) == everything
    assert class_indices([*descriptions[:517], "crane2", *descriptions[518:]], config) == everything
    assert class_indices(["n01440764", "n02102040"], config) == [0, 217]
    assert class_indices(sorted(map(str, everything)), config)[:3] == [0, 1, 10]
    assert class_indices(["0", "1"], config) is class_indices([], config) is None


def test_every_recipe_loads_and_only_the_papers_start_from_scratch():
    for name in recipe_names(PretrainRecipe):
        recipe = load_recipe(name, options=PretrainRecipe)
        assert name.endswith(recipe.backbone) and (recipe.start == "random") == name.startswith("paper/")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--short-side", 33], "even crop"),
        (["--logit-weight", -1], "0 or more"),
        (["--label-weight", 0, "--logit-weight", 0, "--feature-weight", 0], "nothing to learn"),
        (["--random-bits", 40], "--random-bits cannot be 40"),
        (["--mixup", 1, "--batch-size", 3], "in pairs"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(files, tmp_path, flags, message):
    with pytest.raises(SystemExit, match=message):
        main(arguments(files, tmp_path / "run", *flags))
    assert not (tmp_path / "run").exists()


def test_a_raw_backbone_is_no_teacher(run):
    with pytest.raises(RawDetError, match="no sRGB classifier"):
        load_teacher(str(run))


@pytest.mark.slow
def test_the_example_runs_in_two_processes_and_scores_as_one(files, tmp_path):
    script = Path(__file__).parents[3] / "examples/pretrain_backbone.py"
    launch_two(script, *arguments(files, tmp_path / "run", *VARIED, "--eval-crops", 50)[1:])
    flags = ["--data", str(files.data), "--limit", "50", "--precision", "fp32", "--json", str(tmp_path / "one.json")]
    main(["evaluate", str(tmp_path / "run"), *flags])
    for name in ("agreement", "top1", "crops"):
        assert read(tmp_path / "one.json")[name] == read(tmp_path / "run/metrics.json")[name]


@pytest.mark.slow
def test_250_steps_on_real_photos_raise_agreement(outside_data, tmp_path):
    metrics = rawdet_hf.pretrain(
        "convnext-t", data=str(outside_data / "photos"), out=tmp_path, steps=250, batch_size=16, short_side=160
    )
    dark = metrics["robustness"]["brightness"][0]
    assert round(300 * (dark["agreement"] - dark["agreement_before"])) >= 30  # crops: ten points
    assert metrics["agreement"] - metrics["agreement_before"] >= 0.08
