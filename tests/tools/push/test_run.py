import json
import re
import shutil
import socket
import subprocess
import sys

import pytest
import torch
from datasets import load_dataset
from huggingface_hub import DatasetCard, ModelCard, constants
from safetensors.torch import load
from support.downloads import coco, prepared, write_camera_file, write_json, write_rawdet7
from support.loopback_hub import READ_TOKEN, TOKEN, Repo
from support.training import arguments, launch_two
from transformers import AutoImageProcessor, AutoModel, AutoModelForObjectDetection, pipeline

from rawdet_hf import FrozenDetector, QuantizerSettings, RawDetError, open_dataset, push
from rawdet_hf.cli.main import main
from rawdet_hf.data.storage.descriptions import Description, save_descriptions
from rawdet_hf.hub import repository as uploading
from rawdet_hf.models.backbones.model import RawBackboneConfig, RawBackboneModel

LOADABLE = {"config.json", "model.safetensors", "preprocessor_config.json", "README.md"}
LOADABLE |= {"modeling_rawdet.py", "image_processing_rawdet.py"}
RESULTS = {"metrics.json", "history.csv", "curves.png"}
STRANGER = """
import json, sys
from datasets import load_dataset
from transformers import AutoImageProcessor, AutoModel, AutoModelForObjectDetection, pipeline

row = next(iter(load_dataset("you/rawdet7", "log-4bit", split="test", streaming=True).with_format("torch")))
assert "rawdet_hf" not in sys.modules
detector = pipeline("raw-object-detection", "you/run", trust_remote_code=True, precision="fp32")
AutoModelForObjectDetection.from_pretrained("you/run", trust_remote_code=True).save_pretrained("again")
AutoImageProcessor.from_pretrained("you/run", trust_remote_code=True).save_pretrained("again")
detector.save_pretrained("piped")
backbone = AutoModel.from_pretrained("you/backbone", trust_remote_code=True)
print(json.dumps([int(row["image"].max()), type(backbone).__name__, detector(sys.argv[1], threshold=0)]))
"""


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


@pytest.fixture
def night(scenes):
    return str(min(scenes.download.glob("combined_raw/val/*/*.NEF")))


@pytest.fixture
def dataset(tmp_path):
    write_rawdet7(tmp_path / "download")
    return prepared("rawdet7", tmp_path / "download", configs=("raw", "log-4bit", "log-6bit", "srgb"))


def boxes(source, file):
    return pipeline("raw-object-detection", str(source), precision="fp32")(file, threshold=0)


def assert_holds_just(hub, *configs):
    """In its files, its card and its rawdet.json alike."""
    files = hub.repos["dataset", "you/rawdet7"].files
    card, info = DatasetCard(files["README.md"].decode()), json.loads(files["rawdet.json"])
    configs, pixels = set(configs), set(configs) - {"descriptions"}
    assert {name.split("/")[0] for name in files if "/" in name} - {"index"} == configs
    assert {entry["config_name"] for entry in card.data["configs"]} == configs
    assert set(re.findall(r"^\| `(.*?)` \|", card.text, re.MULTILINE)) == configs
    assert set(info["configs"]) == info["config_hashes"].keys() == pixels
    assert info["quantizers"].keys() == pixels - {"raw", "srgb"}
    indexes = {f"index/{config}-{split}.parquet" for config in pixels & {"raw", "srgb"} for split in ("train", "test")}
    assert {name for name in files if name.startswith("index/")} == indexes


def assert_nothing_private_was_sent(hub, tmp_path):
    stored = [content for repo in hub.repos.values() for files in repo.commits for content in files.values()]
    for secret in (str(tmp_path.parent), TOKEN):
        assert not any(secret.encode() in content for content in (*stored, *hub.received))


def test_a_process_that_never_imports_us_loads_and_saves_what_was_pushed(hub, run, dataset, night, tmp_path):
    main(["push", str(run), "you/run"])
    main(["push", str(dataset), "you/rawdet7"])
    RawBackboneModel(RawBackboneConfig(backbone="test_resnet")).push_to_hub("you/backbone")
    command = [sys.executable, "-c", STRANGER, night]
    done = subprocess.run(command, env=hub.environment(tmp_path / "other"), cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    brightest, backbone, found = json.loads(done.stdout.splitlines()[-1])
    assert 0 < brightest <= 15 and backbone == "RawBackboneModel"
    assert found and found == boxes(run, night) == boxes("you/run", night)
    for saved in (tmp_path / "again", tmp_path / "piped"):
        assert {file.name for file in saved.iterdir()} == LOADABLE
        assert [name for name in LOADABLE if (saved / name).read_bytes() != (run / name).read_bytes()] == []


def test_a_run_leaves_its_private_files_and_paths_behind(hub, run, scenes, tmp_path, capsys):
    (run / "checkpoint.pt").write_bytes(b"optimizer")
    (run / "token").write_text(TOKEN)
    (run / "metrics.json").unlink()
    main(["evaluate", str(run), "--data", str(scenes.data), "--json", str(run / "metrics.json")])
    main(["push", str(run), "you/run"])
    assert f"{hub.endpoint}/you/run (private)" in capsys.readouterr().out
    files = hub.repos["model", "you/run"].files
    assert files.keys() == LOADABLE | RESULTS
    assert b'source = "you/run"' in files["README.md"] and b"import os" not in files["README.md"]
    assert_nothing_private_was_sent(hub, tmp_path)


def test_every_way_to_push_makes_a_private_repository_unless_asked(hub, run, night, tmp_path):
    model, processor = AutoModel.from_pretrained(run), AutoImageProcessor.from_pretrained(run)
    model.push_to_hub("you/model", tags=["night"])
    processor.push_to_hub("processor")
    model.config.push_to_hub("you/config")
    pipeline("raw-object-detection", str(run)).push_to_hub("you/pipeline")
    model.save_pretrained(tmp_path / "saved", push_to_hub=True)
    processor.save_pretrained(tmp_path / "saved", push_to_hub=True, repo_id="you/model")
    assert [repo.private for repo in hub.repos.values()] == [True] * 5
    assert boxes("you/model", night) == boxes("you/pipeline", night) == boxes("you/saved", night) == boxes(run, night)
    assert "night" in ModelCard.load("you/model").data.tags
    assert_nothing_private_was_sent(hub, tmp_path)

    model.push_to_hub("you/open", private=False)
    main(["push", str(run), "you/open-too", "--no-private"])
    assert not hub.repos["model", "you/open"].private and not hub.repos["model", "you/open-too"].private
    with pytest.raises(RawDetError, match="exists and is public"):
        model.push_to_hub("you/open", private=True)


def test_new_weights_replace_the_old_and_their_scores_but_not_an_edited_card(hub, run):
    push(run, "you/run")
    model, repo = AutoModel.from_pretrained(run), hub.repos["model", "you/run"]
    model.push_to_hub("you/run")
    assert repo.files.keys() == LOADABLE | RESULTS and b"model-index" in repo.files["README.md"]

    model.quantizer.log_gamma.data += 1
    model.push_to_hub("you/run", max_shard_size="100KB")
    assert not repo.files.keys() & {"model.safetensors", *RESULTS} and b"model-index" not in repo.files["README.md"]
    assert torch.equal(AutoModel.from_pretrained("you/run").quantizer.log_gamma, model.quantizer.log_gamma)

    repo.commits.append(repo.files | {"README.md": repo.files["README.md"] + b"My notes."})
    push(run, "you/run")
    assert repo.files.keys() == LOADABLE | RESULTS and repo.files["README.md"].endswith(b"My notes.")


def test_a_frozen_model_names_its_base_and_copies_none_of_it(hub, stock_detr, run, night, tmp_path):
    hub.add("model", "someone/detr", stock_detr)
    revision, _ = hub.repos["model", "someone/detr"].at("main")
    local = FrozenDetector.wrap(stock_detr, ["car"], QuantizerSettings("gamma", 4, 0.5))
    local.save_pretrained(tmp_path / "frozen")
    AutoImageProcessor.from_pretrained(run).save_pretrained(tmp_path / "frozen")
    for attempt in (lambda: local.push_to_hub("you/frozen"), lambda: push(tmp_path / "frozen", "you/frozen")):
        with pytest.raises(RawDetError, match=r"local folder .* --base-model"):
            attempt()
    assert len(hub.repos) == 1

    main(["push", str(tmp_path / "frozen"), "you/frozen", "--base-model", "someone/detr"])
    FrozenDetector.wrap("someone/detr", ["car"], QuantizerSettings("gamma", 4, 0.5)).push_to_hub("you/named")
    for name in ("you/frozen", "you/named"):
        files = hub.repos["model", name].files
        assert list(load(files["model.safetensors"])) == ["quantizer.log_gamma"]
        assert json.loads(files["config.json"])["base_revision"] == revision
        assert ModelCard.load(name).data.base_model == "someone/detr"
    hub.repos["model", "someone/detr"].commits.append({})  # the revision still has the weights
    assert boxes("you/frozen", night) == boxes(tmp_path / "frozen", night)
    del hub.repos["model", "someone/detr"]
    assert_nothing_private_was_sent(hub, tmp_path)


def test_training_checks_the_push_first_and_makes_it_last(hub, run, scenes, stock_detr, tmp_path):
    words = arguments(scenes.data, tmp_path / "tuned", "--model", run, steps=1)
    with pytest.raises(SystemExit, match="no permission"):
        main([*words, "--push-to-hub", "someone/tuned"])
    frozen = [
        "train",
        "frozen",
        "--model",
        str(stock_detr),
        "--data",
        str(scenes.data),
        "--out",
        str(tmp_path / "tuned"),
    ]
    with pytest.raises(SystemExit, match="local folder"):
        main([*frozen, "--push-to-hub", "you/tuned"])
    assert not (tmp_path / "tuned").exists() and not hub.repos

    hub.uploads_left = 0
    with pytest.raises(SystemExit, match="The model is safe"):
        main([*words, "--push-to-hub", "you/tuned"])
    hub.uploads_left = None
    main([*words, "--push-to-hub", "you/tuned"])
    assert hub.repos["model", "you/tuned"].files.keys() == LOADABLE | RESULTS
    assert AutoModelForObjectDetection.from_pretrained("you/tuned").config.provenance["settings"]["model"] == "run"
    assert_nothing_private_was_sent(hub, tmp_path)


@pytest.mark.slow
def test_only_the_main_process_pushes(hub, scenes, tmp_path):
    launch_two("-m", "rawdet_hf", *arguments(scenes.data, tmp_path / "run", "--push-to-hub", "you/run"))
    assert len(hub.repos["model", "you/run"].commits) == 2
    assert sum(b'"organization"' in body for body in hub.received) == 2  # the check, and the push


def test_an_interrupted_dataset_resumes_and_is_never_half_readable(hub, dataset, monkeypatch):
    monkeypatch.setattr(uploading, "FILES_PER_COMMIT", 2)
    hub.uploads_left = 5
    with pytest.raises(RawDetError, match=r"Storage is full.* run the push again"):
        push(dataset, "you/rawdet7")
    repo = hub.repos["dataset", "you/rawdet7"]
    assert repo.private and hub.blobs and all(name.endswith(".parquet") for name in repo.files)

    contents = {path.read_bytes() for path in dataset.rglob("*.parquet")}
    hub.uploads_left = allowed = 100
    missing = len(contents - set(hub.blobs.values()))
    push(dataset, "you/rawdet7")
    assert missing <= allowed - hub.uploads_left <= missing + 2 < len(contents)  # equal indexes may go twice
    assert (open_dataset("you/rawdet7", "test")[2].frame.planes == open_dataset(dataset, "test")[2].frame.planes).all()

    commits = len(repo.commits)
    push(dataset, "you/rawdet7")
    assert len(repo.commits) == commits

    repo.commits.append(dict.fromkeys((*repo.files, "raw/train-00007.parquet", "notes.txt"), b"old"))
    push(dataset, "you/rawdet7")
    assert not any("rawdet.json" in files or "README.md" in files for files in repo.commits[commits + 1 : -1])
    assert "notes.txt" in repo.files and "raw/train-00007.parquet" not in repo.files
    assert len(load_dataset("you/rawdet7", "raw", split="train")) == 5


def test_configs_are_pushed_a_few_at_a_time(hub, dataset, tmp_path):
    save_descriptions(dataset, [Description("a.NEF", (0, 0, 1, 1), "A car.")])
    main(["push", str(dataset), "you/rawdet7", "--configs", "log-6bit"])
    assert_holds_just(hub, "log-6bit")
    assert len(load_dataset("you/rawdet7", split="test")) == 5
    with pytest.raises(RawDetError, match="rawdet push FOLDER you/rawdet7 --configs raw"):
        open_dataset("you/rawdet7", "test")

    push(dataset, "you/rawdet7", configs=["raw", "descriptions"])
    assert_holds_just(hub, "log-6bit", "raw", "descriptions")
    assert (open_dataset("you/rawdet7", "test")[2].frame.planes == open_dataset(dataset, "test")[2].frame.planes).all()

    # Another folder of the same frames, which lacks raw and the descriptions.
    other = prepared("rawdet7", tmp_path / "download", tmp_path / "other", configs=("log-6bit", "log-2bit"))
    push(other, "you/rawdet7", configs=["log-6bit", "log-2bit"])
    assert_holds_just(hub, "log-6bit", "raw", "descriptions", "log-2bit")
    assert load_dataset("you/rawdet7", "descriptions", split="test")["caption"] == ["A car."]


def test_configs_of_another_build_do_not_stay_beside_new_ones(hub, dataset, tmp_path, capsys):
    push(dataset, "you/rawdet7")
    write_rawdet7(tmp_path / "more", frames=2)
    other = prepared("rawdet7", tmp_path / "more", tmp_path / "other", configs=("log-4bit",))
    with pytest.raises(RawDetError, match="holds raw, log-6bit, srgb of another build"):
        push(other, "you/rawdet7", configs=["log-4bit"])
    assert len(open_dataset("you/rawdet7", "test")) == 5
    push(other, "you/rawdet7")
    assert_holds_just(hub, "log-4bit")
    assert "deletes raw, srgb, log-6bit" in capsys.readouterr().err
    assert len(load_dataset("you/rawdet7", split="test")) == 10


@pytest.mark.parametrize("configs", [("log-4bit", "srgb"), ()])
def test_an_interrupted_push_of_more_configs_leaves_the_others_readable(hub, dataset, monkeypatch, configs):
    push(dataset, "you/rawdet7", configs="raw")
    monkeypatch.setattr(uploading, "FILES_PER_COMMIT", 1)
    hub.uploads_left = 2
    with pytest.raises(RawDetError, match="Storage is full"):
        push(dataset, "you/rawdet7", configs=configs)
    frames = open_dataset("you/rawdet7", "test")
    assert frames.info.configs == ("raw",) and frames[0].labels.sensor == "PASCAL_RAW"
    hub.uploads_left = None
    push(dataset, "you/rawdet7", configs=["log-4bit", "srgb"])
    assert_holds_just(hub, "raw", "log-4bit", "srgb")


def test_a_config_that_lost_a_shard_on_the_hub_is_no_longer_offered(hub, dataset):
    push(dataset, "you/rawdet7", configs=["raw", "srgb"])
    del hub.repos["dataset", "you/rawdet7"].files["srgb/test-00000.parquet"]
    push(dataset, "you/rawdet7", configs=["log-4bit"])
    assert set(open_dataset("you/rawdet7", "test").info.configs) == {"raw", "log-4bit"}
    assert "srgb/train-00000.parquet" in hub.repos["dataset", "you/rawdet7"].files  # for a push that completes it
    push(dataset, "you/rawdet7", configs=["srgb"])
    assert_holds_just(hub, "raw", "log-4bit", "srgb")


def test_configs_that_are_not_there_are_refused(hub, dataset, tiny_run):
    for folder, cause in ((dataset, "no log-2bit config.*raw, log-4bit"), (tiny_run, "leave out `configs`")):
        with pytest.raises(RawDetError, match=cause):
            push(folder, "you/anything", configs=["log-2bit"])
    assert not hub.repos


def test_a_push_states_its_size_before_it_uploads(hub, dataset, tiny_run, capsys, monkeypatch):
    monkeypatch.setattr(uploading, "FREE_PRIVATE_BYTES", 1000, raising=False)
    for folder, kind in ((dataset, "dataset"), (tiny_run, "model")):
        hub.uploads_left = 0
        with pytest.raises(RawDetError, match="Storage is full"):
            push(folder, "you/sized")
        said = capsys.readouterr().err
        number, unit, count = re.search(r"Pushing ([\d.]+)([kM])B in (\d+) files", said).groups()
        hub.uploads_left = None
        push(folder, "you/sized")
        capsys.readouterr()
        sizes = list(map(len, hub.repos[kind, "you/sized"].files.values()))
        assert float(number) * {"k": 1e3, "M": 1e6}[unit] == pytest.approx(sum(sizes), rel=0.01)
        assert int(count) == len(sizes) and "100 GB" in said


def test_a_dataset_with_skipped_frames_names_no_local_path(hub, tmp_path):
    write_rawdet7(tmp_path / "download")
    next((tmp_path / "download").glob("combined_raw/val/*/*.NEF")).write_bytes(b"damaged")
    push(prepared("rawdet7", tmp_path / "download", skip_unreadable=True), "you/rawdet7")
    write_json(tmp_path / "own/train.json", coco({name: ((48, 64), []) for name in ("own.dng", "lost.dng")}))
    write_camera_file(tmp_path / "own/own.dng", (48, 64))
    push(prepared("coco", tmp_path / "own", tmp_path / "prepared", skip_unreadable=True), "you/own")
    for name, start in {"you/rawdet7": "combined_raw/val/", "you/own": "lost.dng: "}.items():
        assert [failure[: len(start)] for failure in open_dataset(name, "train").info.skipped] == [start]
    assert_nothing_private_was_sent(hub, tmp_path)


def test_what_is_not_whole_is_not_pushed(hub, dataset, run, stock_detr, tmp_path):
    (dataset / "log-4bit/test-00000.parquet").write_bytes(b"cut")
    (run / "model.safetensors").unlink()
    causes = {
        dataset: "missing or damaged",
        run: "holds no model",
        stock_detr: "hf upload",
        tmp_path / "x": "not a folder",
    }
    for folder, cause in causes.items():
        with pytest.raises(RawDetError, match=cause):
            push(folder, "you/anything")
    assert not hub.repos


@pytest.mark.parametrize(
    ("token", "repo_id", "cause"),
    [
        ("", "you/run", "there is no token; run `hf auth login`"),
        ("hf_expired", "you/run", "does not accept the token"),
        (READ_TOKEN, "you/run", "no permission"),
        (TOKEN, "someone/exists", "no permission"),
        (TOKEN, "you/my run", "not a repository's name"),
    ],
)
def test_a_refusal_says_why(hub, tiny_run, monkeypatch, token, repo_id, cause):
    hub.repos["model", "someone/exists"] = Repo()
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(SystemExit, match=cause) as stop:
        main(["push", str(tiny_run), repo_id])
    assert "\n" not in str(stop.value) and not hub.blobs and not (token and token in str(stop.value))


def test_no_network_says_so(hub, tiny_run, monkeypatch):
    with socket.socket() as silent:  # bound, but not listening
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(RawDetError, match=r"no answer from .* check the connection"):
            push(tiny_run, "you/run")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(RawDetError, match="HF_HUB_OFFLINE"):
        push(tiny_run, "you/run")
