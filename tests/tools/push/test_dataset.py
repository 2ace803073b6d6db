"""Nothing leaks, and nothing damaged goes up."""

import shutil
from pathlib import Path

import pytest
from support.downloads import contents, frames_in, prepared, write_own, zero

from rawdet_hf import open_dataset
from rawdet_hf.cli.main import main

TAGGED = Path(__file__).with_name("format_1_tagged")  # as 0.1.0 wrote it, with a position and an artist in its picture


def test_a_folder_of_format_1_is_pushed_without_its_pictures_metadata(hub, tmp_path):
    before = contents(folder := shutil.copytree(TAGGED, tmp_path / "data"))
    assert b"Photographer" in before[Path("srgb/train-00000.parquet")]
    main(["push", str(folder), "you/data"])
    assert not any(b"Photographer" in content for content in hub.repos["dataset", "you/data"].files.values())
    pushed = open_dataset("you/data", "train", config="srgb")[0]
    assert frames_in(folder, "srgb") == {
        ("train", "a.dng"): (pushed.frame.planes.tobytes(), pushed.labels.boxes.tolist())
    }
    assert contents(folder) == before


def test_a_push_removes_the_configs_that_the_dataset_no_longer_has(hub, tmp_path):
    source = write_own(tmp_path / "in", train=["a.dng"])
    for name, configs in (("before", ("raw", "srgb")), ("after", ("raw",))):
        main(["push", str(prepared("coco", source, tmp_path / name, configs=configs)), "you/data"])
    files = hub.repos["dataset", "you/data"].files
    assert not [name for name in files if "srgb" in name] and b"srgb/" not in files["README.md"]


def test_a_damaged_shard_is_not_pushed(hub, tmp_path):
    folder = prepared("coco", write_own(tmp_path / "in", train=["a.dng"]))
    zero(folder / "raw/train-00000.parquet", 1000)
    with pytest.raises(SystemExit, match=r"raw/train-00000\.parquet is missing or damaged"):
        main(["push", str(folder), "you/data"])
