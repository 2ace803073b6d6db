import errno
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.downloads import contents, prepared, write_rawdet7

from rawdet_hf import RawDetError, open_dataset
from rawdet_hf.cli.main import main
from rawdet_hf.data.build import writer as writing
from rawdet_hf.data.build.folder import OutputFolder
from rawdet_hf.data.sources.rawdet7 import RawDet7Source
from rawdet_hf.data.storage.shards import ShardWriter

REPOSITORY = Path(__file__).parents[3]


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(writing, "FRAMES_PER_SHARD", 2)


@pytest.fixture
def decoded(monkeypatch):
    """The name of each RAW file as it is decoded."""
    names, read = [], RawDet7Source.read

    def counting(self, entry, notes):
        names.append(entry.labels.file_name)
        return read(self, entry, notes)

    monkeypatch.setattr(RawDet7Source, "read", counting)
    return names


def test_the_defaults_load_by_name_without_our_package(download, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["prepare", "rawdet7", str(download)])
    script = """
import os, sys, datasets
rows = datasets.load_dataset("rawdet7", split="test", cache_dir="cache")
assert len(rows) == 5 and rows[0]["image"].getextrema()[0] == (0, 15)
assert rows.features["objects"]["category"].feature.names[2] == "tram"
assert list(datasets.load_dataset("rawdet7", "raw", split="train", streaming=True))[0]["white_level"] == 3880
assert next(iter(datasets.load_dataset("rawdet7", split="train", streaming=True)))["sensor"] == "PASCAL_RAW"
assert "rawdet_hf" not in sys.modules
os._exit(0)  # test_store.py tests the exit
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["rawdet7", "aodraw"])
def test_the_dataset_scripts_run_prepare(name):
    done = subprocess.run([sys.executable, REPOSITORY / f"dataset_scripts/{name}.py"], capture_output=True, text=True)
    assert done.returncode == 1 and "required: SOURCE" in done.stderr


def test_a_rebuilt_folder_serves_no_stale_rows(download, load):
    before = load(prepared("rawdet7", download), split="test")["planes"][:]
    write_rawdet7(download, seed=100)
    assert not set(before) & set(load(prepared("rawdet7", download, overwrite=True), split="test")["planes"][:])
    assert len(load(prepared("rawdet7", download, limit=1, overwrite=True), split="test")) == 1


def test_each_file_is_decoded_once_and_an_added_config_decodes_none(download, tmp_path, decoded):
    configs = ("raw", "log-4bit", "linear-6bit", "srgb")
    whole = prepared("rawdet7", download, tmp_path / "whole", configs=configs, protocol="published", short_side=12)
    assert len(decoded) == len(set(decoded)) == 10
    folder = prepared("rawdet7", download, protocol="published", short_side=12)
    build_hash = open_dataset(folder, "test").info.build_hash
    decoded.clear()
    prepared("rawdet7", download, configs=("log-4bit,Linear_6bit", "srgb"))
    assert not decoded and open_dataset(folder, "test").info.build_hash == build_hash
    assert open_dataset(folder, "test").info.config_hashes == open_dataset(whole, "test").info.config_hashes


@pytest.mark.parametrize(
    ("short_side", "shape"), [(None, (24, 32)), (15, (15, 20)), (100, (24, 32)), ("full", (24, 32))]
)
def test_planes_are_never_enlarged_and_keep_their_size(download, short_side, shape):
    sample = open_dataset(prepared("rawdet7", download, short_side=short_side), "test")[0]
    assert sample.frame.planes.shape[1:] == shape and sample.frame.size == sample.labels.size == (48, 64)


def test_unreadable_files_are_all_listed_and_nothing_is_published(download, tmp_path, decoded, capsys, load):
    broken = [
        download / "combined_raw/val" / name for name in ("PASCAL_RAW/2014_000001.nef", "RAW_NOD_NIKON/DSC_0001.NEF")
    ]
    saved = [path.read_bytes() for path in broken]
    broken[0].write_bytes(saved[0][:100])
    broken[1].rename(broken[1].with_stem("other"))
    with pytest.raises(RawDetError, match="2 frames"):
        prepared("rawdet7", download)
    report = capsys.readouterr().err
    assert "2014_000001.nef" in report and "DSC_0001" in report
    with pytest.raises(RawDetError, match="did not finish"):
        open_dataset(tmp_path / "out", "test")

    decoded.clear()
    frames = open_dataset(prepared("rawdet7", download, skip_unreadable=True), "test")
    assert not decoded and (len(frames), len(frames.info.skipped), frames[0].frame.sensor) == (3, 2, "RAW_NOD_SONY")
    prepared("rawdet7", download, configs=("log-4bit",))
    assert (
        len(load(tmp_path / "out", split="test"))
        == len(list(load(tmp_path / "out", split="test", streaming=True)))
        == 3
    )

    decoded.clear()
    for path, content in zip(broken, saved, strict=True):
        path.write_bytes(content)
    assert len(open_dataset(prepared("rawdet7", download), "test")) == 5 and len(decoded) == 2


def test_a_failed_rebuild_leaves_the_dataset_as_it_was(download):
    folder = prepared("rawdet7", download)
    (download / "combined_raw/val/RAOD/night-00001.raw").write_bytes(b"short")
    with pytest.raises(RawDetError, match=r"night-00001\.raw.*64×48"):
        prepared("rawdet7", download, short_side=12, overwrite=True)
    assert open_dataset(folder, "test")[4].frame.planes.shape == (4, 24, 32)


def test_a_full_disk_is_named_and_resumed(download, tmp_path, monkeypatch, decoded):
    add, calls = ShardWriter.add, iter(range(100))

    def add_until_full(self, outcome):
        if next(calls) == 6:
            raise OSError(errno.ENOSPC, "No space left on device")
        add(self, outcome)

    monkeypatch.setattr(ShardWriter, "add", add_until_full)
    with pytest.raises(RawDetError, match="disk is full"):
        prepared("rawdet7", download)
    decoded.clear()
    resumed = prepared("rawdet7", download)
    assert len(decoded) == 5
    assert contents(resumed) == contents(prepared("rawdet7", download, tmp_path / "unbroken"))


def test_a_dataset_that_cannot_fit_is_refused_first(download, monkeypatch, decoded):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(RawDetError, match="does not fit"):
        prepared("rawdet7", download)
    assert not decoded


@pytest.mark.parametrize("step", range(0, 18, 2))
def test_an_interrupted_rebuild_resumes_from_any_rename(download, tmp_path, monkeypatch, step):
    prepared("rawdet7", download, short_side=12)
    rename, calls, larger = Path.replace, iter(range(100)), {"short_side": 16, "overwrite": True}

    def rename_until_stopped(self, target):
        if next(calls) == step:
            raise KeyboardInterrupt
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", rename_until_stopped)
    with pytest.raises(KeyboardInterrupt):
        prepared("rawdet7", download, **larger)
    monkeypatch.setattr(Path, "replace", rename)
    resumed = prepared("rawdet7", download, **larger)
    assert contents(resumed) == contents(prepared("rawdet7", download, tmp_path / "unbroken", **larger))


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_files(tmp_path):
    write_rawdet7(tmp_path / "in", frames=60)
    command = [sys.executable, "-m", "rawdet_hf", "prepare", "rawdet7", tmp_path / "in", "--configs", "raw", "srgb"]
    subprocess.run([*command, "--out", tmp_path / "unbroken"], check=True)
    moments, killed = random.Random(0), 0
    for attempt in range(5):
        out = tmp_path / f"out-{attempt}"
        with subprocess.Popen([*command, "--out", out], stderr=subprocess.PIPE) as process:
            process.stderr.readline()  # the estimate comes just before the first frame
            time.sleep(moments.uniform(0, 1.5))
            process.kill()
        killed += process.returncode == -signal.SIGKILL
        subprocess.run([*command, "--out", out], check=True)
        assert contents(out) == contents(tmp_path / "unbroken")
    assert killed


def test_a_folder_that_is_not_ours_is_left_alone(download, tmp_path):
    before = contents(download)
    with pytest.raises(RawDetError, match="choose another `out`"):
        prepared("rawdet7", download, download)
    assert contents(download) == before
    with pytest.raises(RawDetError, match="holds a rawdet7 dataset"):
        prepared("coco", download, prepared("rawdet7", download))


def test_two_runs_cannot_share_a_folder(download, tmp_path):
    with OutputFolder(tmp_path / "out").claimed(), pytest.raises(RawDetError, match="another command is writing"):
        prepared("rawdet7", download)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("rawdet7 missing", "no such folder"),
        ("aodraw {}", "no train_annotations.json"),
        ("voc {}", "no VOC label files"),
        ("coco {}", "no COCO label file"),
        ("rawdet7 {} --configs log-12bit", "8 bits at most"),
        ("rawdet7 {} --configs lgo-4bit", "did you mean 'log-4bit'"),
        ("rawdet7 {} --configs gamma-4bit", "needs a γ"),
        ("rawdet7 {} --configs gamma-4bit --gamma -1", "positive"),
        ("rawdet7 {} --gamma 0.5", "--configs gamma-4bit"),
        ("rawdet7 {} --short-side 0", "1 or more"),
        ("rawdet7 {} --form sliced", "aodraw only"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(download, tmp_path, capsys, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        main(["prepare", *arguments.format(download).split(), "--out", str(tmp_path / "out")])
    assert not capsys.readouterr().err and not (tmp_path / "out").exists()
