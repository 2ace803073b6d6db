"""A command destroys nothing that it did not make, shares no folder, and leaves no litter."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time

import pytest
import torch
from support.downloads import CAR, coco, write_json
from support.training import arguments

from rawdet_hf.cli.main import main

KILLED_WHILE_WRITING = """
import os, pathlib, sys
from rawdet_hf.cli.main import main
replace = pathlib.Path.replace
pathlib.Path.replace = lambda self, target: os._exit(9) if target.name == sys.argv[1] else replace(self, target)
main(sys.argv[2:])
"""


def run(*words):
    main([*map(str, words)])


@pytest.fixture
def commands(tiny_run, scenes, tmp_path):
    labels = write_json(tmp_path / "labels.json", coco({"a.dng": CAR}))
    return {
        "detect": ["detect", min(scenes.download.rglob("*.NEF")), "--model", tiny_run],
        "evaluate": ["evaluate", tiny_run, "--data", scenes.data, "--limit", 2],
        "sweep": [
            "sweep",
            tiny_run,
            "--data",
            scenes.data,
            "--curve=log",
            "--bits=4",
            "--limit=2",
            "--out",
            tmp_path / "s",
        ],
        "stats": ["stats", labels],
        "annotate": ["annotate", "--compare", labels, labels],
    }


def test_json_replaces_only_an_earlier_result_of_the_same_command(commands, tiny_run, tmp_path):
    for name, words in commands.items():
        for _ in range(2):
            run(*words, "--json", tmp_path / f"{name}.json")
    precious = [shutil.copy(tiny_run / name, tmp_path / name) for name in ("config.json", "metrics.json")]
    precious += [write_json(tmp_path / "train.json", coco({"a.dng": CAR})), write_json(tmp_path / "list.json", [1, 2])]
    for name, words in commands.items():
        for file in precious + [tmp_path / f"{other}.json" for other in commands if other != name]:
            before = file.read_bytes()
            with pytest.raises(SystemExit, match=f"is no earlier result of `rawdet {name}`"):
                run(*words, "--json", file)
            assert file.read_bytes() == before


def test_nor_is_any_other_file_of_the_users_replaced(commands, tiny_run, tmp_path):
    table, levels = ["export", tiny_run, "--out", tmp_path / "t.csv"], ["--black-level=0", "--white-level=63"]
    for words, name in [
        (["compare", tiny_run, "--csv", tmp_path / "c.csv"], "c.csv"),
        (["compare", tiny_run, "--out", tmp_path / "index.html"], "index.html"),
        (table + levels, "t.csv"),
        ([*commands["stats"], "--out", tmp_path / "stats"], "stats/statistics.png"),
        ([*commands["detect"], "--draw", tmp_path / "drawn"], f"drawn/{commands['detect'][1].name}.jpg"),
    ]:
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        file.write_text("mine")
        with pytest.raises(SystemExit, match="is no earlier result"):
            run(*words)
        assert file.read_text() == "mine"
        file.unlink()
        run(*words)
        run(*words)


def test_two_commands_never_share_a_folder(commands, scenes, tmp_path):
    out = tmp_path / "s"
    words = arguments(scenes.data, out, "--checkpoint-every", 10**6, steps=10**5)
    with subprocess.Popen([sys.executable, "-m", "rawdet_hf", *words], stderr=subprocess.DEVNULL) as first:
        try:
            while first.poll() is None and not (out / "settings.yaml").exists():
                time.sleep(0.1)
            for second in (arguments(scenes.data, out), commands["sweep"], [*commands["detect"], "--draw", out]):
                with pytest.raises(SystemExit, match="another command is writing there"):
                    run(*second)
        finally:
            first.kill()
    run(*arguments(scenes.data, out))
    assert not list(out.glob(".*"))


@pytest.mark.parametrize("command", ["stats", "prepare"])
def test_the_next_run_removes_what_a_killed_one_left(commands, scenes, tmp_path, command):
    name, words = {
        "stats": ("a.json", [*commands["stats"], "--json", tmp_path / "out/a.json"]),
        "prepare": ("README.md", ["prepare", "rawdet7", scenes.download, "--configs=raw", "--out", tmp_path / "out"]),
    }[command]
    assert subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, name, *map(str, words)]).returncode == 9
    assert list(tmp_path.rglob(".partial*"))
    run(*words)
    assert not list(tmp_path.rglob(".*"))


def test_a_full_disk_at_a_checkpoint_is_one_line_and_the_run_goes_on(scenes, tmp_path, monkeypatch):
    class Full:
        def write(self, _):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        def flush(self): ...

    save, words = torch.save, arguments(scenes.data, tmp_path, "--checkpoint-every", 1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=r"checkpoint\.pt: the disk is full"):
        patch.setattr(torch, "save", lambda state, file: save(state, Full() if len(state["history"]) == 3 else file))
        main(words)
    assert len(torch.load(tmp_path / "checkpoint.pt")["history"]) == 2
    main(words)
    assert "AP" in json.loads((tmp_path / "metrics.json").read_bytes())


def test_the_weights_have_their_neighbours_permissions(tiny_run):
    assert (tiny_run / "model.safetensors").stat().st_mode == (tiny_run / "config.json").stat().st_mode


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config.json", {"score_threshold": "high"}),
        ("config.json", {"quantizer": {"curve": "gamma", "bits": "four"}}),
        ("config.json", {"quantizer": {"curve": "gamma", "learn_gamma": "no"}}),
        ("config.json", {"quantizer": [4]}),
        ("config.json", {"id2label": ["car"]}),
        ("config.json", {"provenance": {"datasets": 3}}),
        ("config.json", {"max_detections": None}),
        ("config.json", "utf-16"),
        ("preprocessor_config.json", {"max_long_side": "1333"}),
        ("preprocessor_config.json", {"demosaic": "false"}),
        ("preprocessor_config.json", "utf-16"),
    ],
)
def test_a_faulty_config_is_one_line(commands, tiny_run, scenes, tmp_path, name, change):
    model = shutil.copytree(tiny_run, tmp_path / "model")
    values = json.loads((model / name).read_bytes())
    (model / name).write_bytes(
        json.dumps(values).encode(change) if change == "utf-16" else json.dumps(values | change).encode()
    )
    for words in ([*commands["detect"][:-1], model], arguments(scenes.data, tmp_path / "run", "--model", model)):
        with pytest.raises(SystemExit, match=rf"^rawdet: .*{name}.*$"):
            run(*words)
