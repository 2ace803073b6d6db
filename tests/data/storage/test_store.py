"""Reading a prepared dataset from the Hub."""

import os
import pickle
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from itertools import chain, repeat
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir
from support.downloads import prepared, write_rawdet7
from support.training import arguments, launch_two

from rawdet_hf import RawDetError, open_dataset
from rawdet_hf.cli.main import main
from rawdet_hf.data.build import writer as writing
from rawdet_hf.data.storage import hub_store
from rawdet_hf.data.storage.descriptions import read_descriptions
from rawdet_hf.utils.threads import prefetched

NAME, FIRST = "you/rawdet7", "raw/train-00000.parquet"
FORKED_READERS = """
import multiprocessing
from rawdet_hf import open_dataset

frames = open_dataset("you/rawdet7", "train")
def total(position):
    return int(frames[position].frame.planes.sum())
with multiprocessing.get_context("fork").Pool(3) as pool:
    print(pool.map(total, [0, 1, 0], chunksize=1))
"""
SMALL_DISK = """
import resource
from rawdet_hf import open_dataset

frames = open_dataset("you/rawdet7", "train")
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
frames[0]
"""


@pytest.fixture(scope="module")
def folder(scenes, tmp_path_factory):
    """Six training shards and four test shards."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "FRAMES_PER_SHARD", 2)
        return prepared("rawdet7", scenes.download, tmp_path_factory.mktemp("sharded") / "data")


@pytest.fixture(autouse=True)
def pushed(hub, folder):
    hub.add("dataset", NAME, folder, private=True)


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(hub_store, "RETRY_WAITS", (0, 0))


def shard_requests(hub):
    """Of every method."""
    return Counter(name for _, name in hub.asked if name.startswith("raw/"))


def each_shard_once(folder):
    return {f"raw/{path.name}": 1 for path in folder.glob("raw/*")}


def on_shards(answer):
    return lambda _, path: answer() if "/raw/" in path else None


def same(ours, theirs, position=0):
    return (ours[position].frame.planes == theirs[position].frame.planes).all()


def run_python(script, hub, home):
    return subprocess.run([sys.executable, "-c", script], env=hub.environment(home), capture_output=True, text=True)


def test_two_epochs_ask_for_each_shard_once_and_later_runs_for_none(hub, folder, tmp_path, monkeypatch):
    def weights(data, out):
        main(arguments(data, tmp_path / out, "--workers", 4, steps=6))  # 12 frames, in batches of 4
        return (tmp_path / out / "model.safetensors").read_bytes()

    online = weights(NAME, "online")
    assert shard_requests(hub) == each_shard_once(folder)
    main(["evaluate", str(tmp_path / "online"), "--data", NAME])
    main(["stats", NAME])
    assert shard_requests(hub) == each_shard_once(folder)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert weights(NAME, "offline") == online == weights(folder, "local")


@pytest.mark.slow
def test_two_ranks_ask_for_each_shard_once(hub, folder, tmp_path):
    launch_two("-m", "rawdet_hf", *arguments(NAME, tmp_path / "run", "--workers", 2, steps=6))
    assert shard_requests(hub) == each_shard_once(folder)


@pytest.mark.skipif(sys.platform == "win32", reason="forks")
def test_processes_that_want_one_shard_share_its_download(hub, folder, tmp_path):
    hub.trouble = on_shards(lambda: time.sleep(0.3))
    done, local = run_python(FORKED_READERS, hub, tmp_path / "home"), open_dataset(folder, "train")
    assert done.stdout.strip() == str([int(local[position].frame.planes.sum()) for position in (0, 1, 0)]), done.stderr
    assert shard_requests(hub) == {FIRST: 1}


def test_the_first_batch_waits_for_its_own_shards_and_the_next_come_meanwhile(hub):
    frames, first_batch_came = open_dataset(NAME, "train"), threading.Event()
    asked_by_then = {}

    def load(positions):
        samples = [frames[position] for position in positions]
        if 0 in positions:
            asked_by_then.update(shard_requests(hub))
        return samples

    def hold_later_shards(_, path):
        if path.endswith(("00002.parquet", "00004.parquet")):
            first_batch_came.wait(5)
            both_under_way.wait()

    hub.trouble, both_under_way = hold_later_shards, threading.Barrier(3, timeout=5)
    with closing(prefetched(load, [(0, 2), (4, 6), (8, 10)], workers=3)) as batches:
        next(batches)
        first_batch_came.set()
        both_under_way.wait()
        assert asked_by_then.keys() == {FIRST, "raw/train-00001.parquet"}


def test_a_run_that_stops_begins_no_more_downloads(hub):
    frames, under_way = open_dataset(NAME, "train"), threading.Event()
    hub.trouble = lambda _, path: (under_way.set(), time.sleep(0.3)) if path.endswith("00001.parquet") else None
    with closing(prefetched(lambda job: [frames[position] for position in job], [(0,), (2, 4, 6, 8)], 1)) as batches:
        next(batches)
        assert under_way.wait(5)
    assert len(shard_requests(hub)) == 2


@pytest.mark.parametrize("options", [{"limit": 2}, {"sensors": ["raod"]}])
def test_a_selection_fetches_only_its_shards(hub, folder, options):
    frames = pickle.loads(pickle.dumps(open_dataset(NAME, "train", **options)))
    assert not shard_requests(hub)
    local = open_dataset(folder, "train", **options)
    assert all(same(frames, local, position) for position in range(len(local)))
    names = [labels.file_name for labels in open_dataset(folder, "train").labels]
    needed = {f"raw/train-{names.index(labels.file_name) // 2:05d}.parquet" for labels in local.labels}
    assert len(needed) <= 2 and shard_requests(hub) == dict.fromkeys(needed, 1)


def test_the_cache_is_huggingface_hubs_own_and_outlasts_a_commit(hub, folder):
    second, repo = "raw/train-00001.parquet", hub.repos["dataset", NAME]
    hf_hub_download(NAME, second, repo_type="dataset")
    hub.asked.clear()
    frames = open_dataset(NAME, "train")
    assert frames[0] and frames[2]
    repo.commits.append(repo.files | {"README.md": b"New words."})
    assert same(open_dataset(NAME, "train"), frames) and shard_requests(hub) == {FIRST: 1}
    assert hf_hub_download(NAME, FIRST, repo_type="dataset", local_files_only=True)
    cache = scan_cache_dir(constants.HF_HUB_CACHE)
    kept = (FIRST, second, "rawdet.json", "index/raw-train.parquet")
    assert not cache.warnings and cache.size_on_disk == sum(len(repo.files[name]) for name in kept)

    repo.commits.append({})
    assert same(frames, open_dataset(folder, "train"), 11)  # at the commit that it was opened at


def test_without_a_connection_the_cache_serves_what_it_has(hub, folder, no_waiting, monkeypatch):
    assert open_dataset(NAME, "train")[0]
    hub.trouble = lambda *_: "drop"
    frames = open_dataset(NAME, "train")
    assert same(frames, open_dataset(folder, "train"))
    for attempt in (lambda: frames[2], lambda: open_dataset("you/other", "test"), lambda: read_descriptions("m", NAME)):
        with pytest.raises(RawDetError, match=r"connection to .* is lost"):
            attempt()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    for attempt in (lambda: frames[2], lambda: open_dataset("you/other", "test")):
        with pytest.raises(RawDetError, match="not in the cache, and HF_HUB_OFFLINE is set"):
            attempt()


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [("drop", "connection to .* is lost"), ("cut", "is lost"), (429, "answering 429"), (503, "answering 503")],
)
def test_a_failing_download_is_retried_and_then_named(hub, folder, no_waiting, trouble, cause):
    frames, answers = open_dataset(NAME, "train"), chain(repeat(trouble, 2 if trouble == 503 else 7), repeat(None))
    hub.trouble = on_shards(lambda: next(answers))
    assert same(frames, open_dataset(folder, "train"))
    hub.trouble = on_shards(lambda: trouble)
    with pytest.raises(RawDetError, match=f"cannot fetch raw/train-00001.parquet: .*{cause}") as error:
        frames[2]
    assert "\n" not in str(error.value)
    hub.trouble = on_shards(lambda: None)
    assert same(frames, open_dataset(folder, "train"), 2)


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_a_full_disk_is_named_and_keeps_no_part_of_a_shard(hub, tmp_path):
    done = run_python(SMALL_DISK, hub, tmp_path / "home")
    assert "cache is full; make room, or set HF_HOME" in done.stderr.splitlines()[-1]
    assert shard_requests(hub) == {FIRST: 1} and not list((tmp_path / "home").rglob("*.incomplete"))


def test_what_the_hub_lacks_or_refuses_is_named(hub, folder, tmp_path, monkeypatch):
    broken = shutil.copytree(folder, tmp_path / "broken")
    (broken / FIRST).unlink()
    hub.add("dataset", "you/broken", broken)
    hub.add("dataset", "you/plain", broken / "raw")
    causes = {"you/broken": "is missing; .* push", "you/plain": "no rawdet.json", "you/other": "gave no such dataset"}
    for name, cause in causes.items():
        with pytest.raises(RawDetError, match=cause):
            open_dataset(name, "train")[0]

    open_dataset(NAME, "train")
    with monkeypatch.context() as patch:
        patch.setenv("HF_TOKEN", "hf_expired")
        with pytest.raises(RawDetError, match="hf auth login"):
            open_dataset(NAME, "train")[0]
    assert open_dataset(NAME, "train")[0]


def test_the_manuals_script_ends_in_the_middle_of_a_stream(tmp_path):
    write_rawdet7(tmp_path / "in", frames=12)
    folder = prepared("rawdet7", tmp_path / "in", tmp_path / "rawdet7", configs=("raw", "log-4bit"))
    script = (
        (Path(__file__).parents[3] / "docs/datasets.md").read_text("utf-8").split("```python")[1].partition("```")[0]
    )
    environment = os.environ | {"HF_HOME": str(tmp_path / "home")}
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path, env=environment)
    # With more groups, PyArrow reads on in a thread, and whether the exit aborts is a matter of chance.
    assert pq.read_metadata(folder / "raw/train-00000.parquet").num_row_groups == 1
