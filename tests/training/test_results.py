"""A result belongs to exactly the data, weights and settings that made it."""

import json
import shutil
from functools import partial

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from support.downloads import prepared, write_own, zero
from support.pictures import write_classes
from support.training import ON_A_CPU, arguments, weights
from transformers import AutoModel, AutoModelForObjectDetection

from rawdet_hf import FrozenDetector, RawDetError, pretrain
from rawdet_hf.cli.main import main
from rawdet_hf.training import loop

SEES_ALL = ["--config", "neck_channels=16", "score_threshold=0"]


def run(*words):
    main([*map(str, words)])


def read(file):
    return json.loads(file.read_bytes())


def scores_of(metrics):
    return {name: value for name, value in metrics.items() if name != "settings"}


def fresh_scores(model, data, tmp_path):
    run("evaluate", model, "--data", data, "--json", tmp_path / "fresh.json", *ON_A_CPU)
    return scores_of(read(tmp_path / "fresh.json"))


def prepare_anew(scenes, data, **options):
    shutil.rmtree(data, ignore_errors=True)
    return prepared("rawdet7", scenes.download, data, **options)


@pytest.fixture
def no_training(monkeypatch):
    return lambda: monkeypatch.setattr(loop, "rate_share", lambda *_: pytest.fail("it trains again"))


def test_a_run_is_refused_on_other_pixels_with_the_same_labels(scenes, tmp_path):
    words = arguments(prepare_anew(scenes, tmp_path / "data"), tmp_path / "run")
    main(words)
    prepare_anew(scenes, tmp_path / "data", short_side=32)
    with pytest.raises(SystemExit, match="holds a run on other pixels"):
        main(words)


def test_a_finished_run_is_scored_on_the_test_split_that_there_is_now(tmp_path, no_training):
    source = write_own(tmp_path / "in", train=["a.dng", "b.dng"], test=["c.dng"])
    main(words := arguments(data := prepared("coco", source), tmp_path / "run", *SEES_ALL))
    no_training()
    prepared("coco", write_own(source, test=["c.dng", "d.dng"]))
    main(words)
    metrics = read(tmp_path / "run/metrics.json")
    assert metrics["images"] == 2 and scores_of(metrics) == fresh_scores(tmp_path / "run", data, tmp_path)
    assert "2 frames" in (tmp_path / "run/README.md").read_text(encoding="utf-8")


def test_a_run_without_scores_gets_them_and_is_not_trained_again(scenes, tmp_path, no_training):
    words, file = arguments(scenes.data, tmp_path / "run", *SEES_ALL), tmp_path / "run/metrics.json"
    main([*words, "--no-score"])
    no_training()
    main(words)
    metrics, written = read(file), file.stat().st_mtime_ns
    assert scores_of(metrics) == fresh_scores(tmp_path / "run", scenes.data, tmp_path)
    main(words)
    assert file.stat().st_mtime_ns == written
    file.unlink()
    main(words)
    assert read(file) == metrics
    for lost in ("metrics.json", "history.csv"):
        (tmp_path / "run" / lost).unlink()
    main(words)
    assert scores_of(read(file)) == scores_of(metrics)


def test_a_run_is_refused_once_its_starting_folder_holds_other_weights(scenes, tiny_run, tmp_path):
    start = shutil.copytree(tiny_run, tmp_path / "start")
    main(words := arguments(scenes.data, tmp_path / "run", "--model", start, "--no-score"))
    shutil.copy(tmp_path / "run/model.safetensors", start)
    with pytest.raises(SystemExit, match="began from other weights"):
        main(words)


def test_a_damaged_checkpoint_is_refused(scenes, tmp_path, monkeypatch):
    words, rate_share = arguments(scenes.data, tmp_path, "--checkpoint-every", 1), loop.rate_share
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "rate_share", lambda step, *others: rate_share(step, *others) / (step != 2))
        main(words)
    file = tmp_path / "checkpoint.pt"
    largest = max(torch.load(file)["model"].values(), key=torch.numel)
    zero(file, file.read_bytes().index(bytes(largest.untyped_storage().tolist()[:64])))
    with pytest.raises(SystemExit, match=r"checkpoint\.pt is damaged"):
        main(words)


def test_a_sweep_mixes_no_builds_and_makes_a_cut_file_again(scenes, tiny_run, tmp_path):
    words = "sweep", tiny_run, "--data", prepare_anew(scenes, tmp_path / "data"), "--curve=log", "--out", tmp_path / "s"
    run(*words, "--bits", 4)
    scores, file = read(tmp_path / "s/scores.json"), next((tmp_path / "s").rglob("*.npz"))
    file.write_bytes(file.read_bytes()[:200])
    run(*words, "--bits", 4)
    assert read(tmp_path / "s/scores.json") == scores
    prepare_anew(scenes, tmp_path / "data", short_side=32)
    with pytest.raises(SystemExit, match="holds a sweep of other pixels"):
        run(*words, "--bits", 4, 6)


def test_compare_tells_two_datasets_of_your_own_apart(tiny_run, tmp_path, capsys):
    for name, seed in (("a", 0), ("b", 1), ("copy", 0)):
        data = prepared("coco", write_own(tmp_path / name, seed, test=["1.dng"]), tmp_path / f"{name}-data")
        run("evaluate", tiny_run, "--data", data, "--json", tmp_path / f"{name}.json")
    for other, differs in (("b", True), ("copy", False)):
        run("compare", tmp_path / "a.json", tmp_path / f"{other}.json")
        assert ("differ in dataset" in capsys.readouterr().out) == differs


@pytest.mark.parametrize("change", [{"score_threshold": 0.9}, {"nms_iou": 0.1}, {"max_detections": 3}])
def test_a_card_loses_its_scores_with_a_setting_that_decides_the_boxes(tiny_run, tmp_path, change, hub):
    AutoModel.from_pretrained(tiny_run).save_pretrained(tmp_path / "same")
    AutoModel.from_pretrained(tiny_run, **change).save_pretrained(tmp_path / "changed")
    cards = [(tmp_path / name / "README.md").read_bytes() for name in ("same", "changed")]
    assert [b"model-index" in card for card in cards] == [True, False]

    edited = shutil.copytree(tiny_run, tmp_path / "edited")
    (edited / "config.json").write_text(json.dumps(read(edited / "config.json") | change))
    run("push", edited, "you/edited")
    files = hub.repos["model", "you/edited"].files
    assert (
        b"model-index" not in files["README.md"] and "metrics.json" not in files and b'"AP"' not in files["config.json"]
    )


def test_a_frozen_model_refuses_other_weights_in_its_base_folder(stock_detr, tmp_path):
    base = shutil.copytree(stock_detr, tmp_path / "base")
    FrozenDetector.wrap(base).save_pretrained(tmp_path / "model")
    stored = load_file(base / "model.safetensors")
    save_file(stored, base / "model.safetensors", {"format": "pt", "saved": "again"})
    AutoModel.from_pretrained(tmp_path / "model")
    save_file(
        stored | {"class_labels_classifier.bias": stored["class_labels_classifier.bias"] + 1},
        base / "model.safetensors",
    )
    with pytest.raises(RawDetError, match="holds other weights"):
        AutoModel.from_pretrained(tmp_path / "model")


@pytest.mark.parametrize("way", ["trained", "trained and frozen again", "cast too", "before it was wrapped"])
def test_a_frozen_model_saves_what_changed_in_its_detector(stock_detr, tmp_path, way):
    def train(detector):
        for weight in detector.class_labels_classifier.requires_grad_().parameters():
            weight.data += 0.5

    stock = AutoModelForObjectDetection.from_pretrained(stock_detr)
    if way == "before it was wrapped":
        train(stock)
    model = FrozenDetector.wrap(stock)
    if way != "before it was wrapped":
        train(model.stock.detector)
    model.stock.requires_grad_(way == "trained")
    model.to(torch.bfloat16 if way == "cast too" else torch.float32).save_pretrained(tmp_path / "first")
    AutoModel.from_pretrained(tmp_path / "first").save_pretrained(tmp_path / "second")
    loaded = AutoModel.from_pretrained(tmp_path / "second").stock.state_dict()
    torch.testing.assert_close(loaded, model.stock.state_dict(), rtol=0, atol=0)
    assert way == "trained" or sum(name.startswith("stock.") for name in weights(tmp_path / "second")) == 2


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config.json", {"score_threshold": 0.9}),
        ("preprocessor_config.json", {"short_side": 96}),
        ("model.safetensors", {}),
    ],
)
def test_an_edited_run_is_neither_compared_nor_pushed_with_its_old_scores(tiny_run, tmp_path, hub, name, change):
    edited = shutil.copytree(tiny_run, tmp_path / "edited")
    run("compare", tiny_run, edited)
    if change:
        (edited / name).write_text(json.dumps(read(edited / name) | change))
    else:
        save_file({key: value * 2 for key, value in weights(edited).items()}, edited / name)
    with pytest.raises(SystemExit, match="edited has changed since it was scored"):
        run("compare", tiny_run, edited)
    run("push", edited, "you/edited")
    assert b"model-index" not in hub.repos["model", "you/edited"].files["README.md"]


def test_a_threshold_that_was_edited_in_format_1_drops_the_scores_too(tiny_run, tmp_path):
    config = read(tiny_run / "config.json")
    del config["provenance"]["fields"]
    for threshold in (0, 0.9):
        folder = shutil.copytree(tiny_run, tmp_path / str(threshold))
        (folder / "config.json").write_text(json.dumps(config | {"score_threshold": threshold}))
        AutoModel.from_pretrained(folder).save_pretrained(folder)
        assert (b"model-index" in (folder / "README.md").read_bytes()) == (threshold == 0)


def test_pre_training_is_scored_again_but_not_repeated_and_knows_its_pixels(tmp_path, no_training):
    photos, teacher = write_classes(tmp_path / "photos"), timm.create_model("resnet18", num_classes=10)
    options = {
        "data": photos,
        "teacher": teacher,
        "out": tmp_path / "run",
        "steps": 1,
        "batch_size": 2,
        "eval_crops": 2,
    }
    again = partial(pretrain, "r18", short_side=64, precision="fp32", **options)
    metrics = again()
    no_training()
    (tmp_path / "run/metrics.json").unlink()
    assert again() == metrics == again()
    for file in photos.rglob("*.*"):
        zero(file, file.stat().st_size // 2, 8)
    with pytest.raises(RawDetError, match="other pixels"):
        again()
