"""Preparing a folder again adds to it, and loses nothing unless it is told to."""

import gc
import json
import pickle
import shutil
from pathlib import Path

import pytest
from support.downloads import (
    CAR,
    SIZE,
    coco,
    contents,
    frames_in,
    prepared,
    read_info,
    write_camera_file,
    write_frame_labels,
    write_json,
    write_own,
    write_picture,
    write_rawdet7,
)

from rawdet_hf import RawDetError, open_dataset
from rawdet_hf.cli.main import main

FORMAT_1 = Path(__file__).parents[1] / "format_1"


def refused(folder, *words, match):
    before = contents(folder)
    with pytest.raises(SystemExit, match=match):
        main(["prepare", *map(str, words), "--out", str(folder)])
    assert contents(folder) == before


@pytest.mark.parametrize(
    "gone", ["combined_raw/train", "combined_raw/*/RAOD", "*/train", "*_raw", "*", "*/val/*SONY/*"]
)
def test_a_config_is_added_after_the_download_was_deleted(download, tmp_path, load, gone):
    whole = prepared("rawdet7", download, tmp_path / "whole", configs=("raw", "linear-6bit"))
    folder = prepared("rawdet7", download)
    for path in list(download.glob(gone)):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    before = (folder / "raw/train-00000.parquet").stat().st_mtime_ns
    prepared("rawdet7", download, configs=("linear-6bit",))
    assert frames_in(folder) == frames_in(whole) and len(load(folder, "linear-6bit", split="train")) == 5
    assert read_info(folder)["config_hashes"] == read_info(whole)["config_hashes"]
    assert (folder / "raw/train-00000.parquet").stat().st_mtime_ns == before


def test_pictures_and_counts_outlast_each_others_files(download, tmp_path):
    whole = prepared("rawdet7", download, tmp_path / "whole", configs=("raw", "srgb"))
    folder = prepared("rawdet7", download)
    shutil.move(download / "combined_raw", tmp_path / "away")
    prepared("rawdet7", download, configs=("srgb",))
    shutil.rmtree(download / "combined_sRGB")
    shutil.move(tmp_path / "away", download / "combined_raw")
    for file in download.rglob("*.NEF"):
        file.touch()
    prepared("rawdet7", download)
    assert frames_in(folder, "srgb") == frames_in(whole, "srgb") and frames_in(folder) == frames_in(whole)


@pytest.mark.parametrize("deletes", [False, True])
def test_subsets_add_up(download, tmp_path, deletes):
    both = frames_in(prepared("rawdet7", download, tmp_path / "both", subsets=("nikon", "sony")))
    folder = prepared("rawdet7", download, subsets=("sony",))
    ids = [labels.image_id for labels in open_dataset(folder, "test").labels]
    for path in list(download.glob("*/*/RAW_NOD_SONY")) * deletes:
        shutil.rmtree(path)
    prepared("rawdet7", download, subsets=("nikon",))
    now = [labels.image_id for labels in open_dataset(folder, "test").labels]
    assert frames_in(folder) == both and now[:1] == ids and len(set(now)) == 2
    assert frames_in(prepared("rawdet7", download)) == both
    assert len(frames_in(prepared("rawdet7", download, subsets=("all",)))) == 10


@pytest.mark.parametrize("names", [["a.dng", "b.dng"], ["c.dng", "d.dng"]])
def test_another_source_is_refused(tmp_path, names):
    folder = prepared("coco", write_own(tmp_path / "A", train=["a.dng", "b.dng"]))
    other = write_own(tmp_path / "B", seed=9, train=names)
    refused(folder, "coco", other, match=r"another source.*2 frames.*a\.dng, b\.dng.*--overwrite")
    assert frames_in(prepared("coco", other, overwrite=True)) == frames_in(prepared("coco", other, tmp_path / "fresh"))


def test_a_limit_never_cuts_and_lasts_until_it_is_lifted(download, tmp_path, capsys):
    refused(prepared("rawdet7", download), "rawdet7", download, "--limit", 1, match="would drop 8 frames.*--overwrite")
    trial = frames_in(prepared("rawdet7", download, tmp_path / "trial", limit=2))
    assert frames_in(prepared("rawdet7", download, tmp_path / "trial")) == trial
    assert "`limit='all'` adds the other frames" in capsys.readouterr().err
    more = frames_in(prepared("rawdet7", download, tmp_path / "trial", limit=3))
    assert len(more) == 6 and more.items() >= trial.items()
    assert frames_in(prepared("rawdet7", download, tmp_path / "trial", limit="all")) == frames_in(tmp_path / "out")


def test_a_repeat_keeps_the_folders_options(download):
    options = {"protocol": "published", "short_side": 12, "threshold": 0.3, "log_range": "frame"}
    before = contents(folder := prepared("rawdet7", download, configs=("raw", "log-4bit"), **options))
    main(["prepare", "rawdet7", str(download), "--out", str(folder)])
    assert contents(folder) == before
    refused(folder, "rawdet7", download, "--short-side", 16, match="made with --short-side 12.*10 frames.*--overwrite")
    info = read_info(prepared("rawdet7", download, short_side=16, overwrite=True))
    assert (info["protocol"], info["options"]["short_side"], info["configs"]) == ("published", 16, ["raw", "log-4bit"])


def test_batches_of_frames_and_classes_add_up_although_their_names_repeat(tmp_path):
    source = write_own(tmp_path / "in", train=["day1/DSC_1.dng", "day1/DSC_2.dng"])
    first = frames_in(prepared("coco", source))
    shutil.rmtree(source)
    write_camera_file(source / "day2/DSC_1.dng", seed=5)
    write_json(source / "train.json", coco({"day2/DSC_1.dng": (SIZE, [("dog", [1, 1, 9, 9])])}, ("dog", "car")))
    frames = open_dataset(prepared("coco", source), "train")
    assert frames_in(tmp_path / "out").items() > first.items() and frames.labels[2].file_name == "day2/DSC_1.dng"
    assert [frames.info.class_names[labels.classes[0]] for labels in frames.labels] == ["car", "car", "dog"]


def test_a_source_that_was_copied_and_rearranged_is_the_same(tmp_path):
    first = frames_in(prepared("coco", write_own(tmp_path / "in", train=["a.dng", "b.dng"])))
    copy = write_own(tmp_path / "copy", train=["a.dng", "b.dng", "c.dng"])
    (copy / "frames").mkdir()
    for file in list(copy.glob("*.dng")):
        file.rename(copy / "frames" / file.name)
    now = frames_in(prepared("coco", copy))
    assert len(now) == 3 and now.items() > first.items()


def test_corrected_labels_are_taken_but_no_frame_is_dropped_moved_or_replaced(tmp_path):
    names = [f"{number}.dng" for number in range(12)]
    source = write_own(tmp_path / "in", train=names)
    folder = prepared("coco", source)
    write_json(source / "train.json", coco(dict.fromkeys(names, CAR) | {"1.dng": (SIZE, [("car", [1, 1, 4, 4])])}))
    assert frames_in(prepared("coco", source))["train", "1.dng"][1] == [[1, 1, 5, 5]]

    write_own(source, train=names[1:], test=names[:1])
    refused(folder, "coco", source, match=r"drop 1 frame of .*\(0\.dng\).*same split")
    (source / "test.json").unlink()
    write_own(source, train=names)
    write_camera_file(source / "2.dng", seed=99)  # among so many new times, no sample finds it
    refused(folder, "coco", source, match=r"replace.* 1 frame of .*\(2\.dng\)")
    (source / "1.dng").unlink()
    write_own(source, train=["2.dng"])
    write_json(source / "train.json", coco(dict.fromkeys(names, CAR)))
    refused(folder, "coco", source, match=r"labels of 1\.dng have changed, and its RAW file is gone")


def test_a_picture_does_not_pass_for_the_raw_file_that_was_deleted(tmp_path):
    source = write_own(tmp_path / "in", train=["a.dng", "b.dng"])
    write_picture(source / "a.png")
    before = frames_in(prepared("coco", source))
    (source / "a.dng").unlink()
    assert frames_in(prepared("coco", source, configs=("srgb",))) == before
    assert open_dataset(tmp_path / "out", "train", config="srgb")[0].frame.planes[:, 0, 0].tolist() == [
        200,
        120,
        120,
        40,
    ]


def test_a_mistyped_source_is_not_taken_for_a_deleted_one(download, tmp_path):
    refused(prepared("rawdet7", download), "rawdet7", tmp_path / "typo", match="no such folder")


def test_a_reader_keeps_what_it_opened(download):
    folder = prepared("rawdet7", download, short_side=12)
    frames, before = open_dataset(folder, "test"), frames_in(folder)
    for seed, flags in ((0, ["--short-side=12"]), (0, ["--short-side=16", "--overwrite"]), (50, ["--overwrite"])):
        write_rawdet7(download, seed=seed)
        write_frame_labels(download, "val", "PASCAL_RAW", "2014_000001.jpg", [])
        main(["prepare", "rawdet7", str(download), "--out", str(folder), *flags])
        for copy in (frames, pickle.loads(pickle.dumps(frames))):
            assert all(
                before["test", s.labels.file_name][0] == s.frame.planes.tobytes()
                for s in map(copy.__getitem__, range(5))
            )
    assert frames_in(folder) != before
    del frames, copy
    gc.collect()
    assert sorted(path.name for path in prepared("rawdet7", download).iterdir()) == [
        "README.md",
        "index",
        "raw",
        "rawdet.json",
    ]


def test_format_1_gains_a_config_and_checksums_without_its_source(tmp_path, load):
    folder = shutil.copytree(FORMAT_1, tmp_path / "old")
    before = json.loads((folder / "rawdet.json").read_bytes())
    prepared(before["name"], tmp_path / "deleted", folder, configs=("linear-8bit",))
    info = read_info(folder)
    assert info["format_version"] == 2 and info.keys() > before.keys() and info["build_hash"] == before["build_hash"]
    assert all(frames_in(folder, config) == frames_in(FORMAT_1, config) for config in ("raw", "srgb"))
    assert (folder / "raw/test-00000.parquet").read_bytes() == (FORMAT_1 / "raw/test-00000.parquet").read_bytes()
    assert len(load(folder, "linear-8bit", split="test")) == 1
    assert open_dataset(folder, "test").checksum(by_config=True) == open_dataset(FORMAT_1, "test").checksum()


def test_a_dataset_without_counts_keeps_its_frames_and_names_what_it_lacks(tmp_path, load):
    source = write_own(tmp_path / "in", train=["a.dng"])
    folder = prepared("coco", source, configs=("log-4bit",))
    first = load(folder, split="train")[0]["image"].tobytes()
    (source / "a.dng").unlink()
    rows = load(prepared("coco", write_own(source, train=["b.dng"]), configs=("log-4bit",)), split="train")
    assert len(rows) == 2 and rows[0]["image"].tobytes() == first
    with pytest.raises(RawDetError, match=r"a\.dng: its file is gone"):
        prepared("coco", source, configs=("linear-4bit",))


@pytest.mark.parametrize(("split", "name"), [("val", "val/b.dng"), ("train", "train/renamed.dng")])
def test_a_frame_that_was_moved_or_renamed_is_not_there_twice(tmp_path, split, name):
    names = {"train": ["train/a.dng"], "val": ["val/c.dng"]}
    folder = prepared(
        "coco", source := write_own(tmp_path / "in", train=["train/a.dng", "train/b.dng"], val=names["val"])
    )
    (source / "train/b.dng").rename(source / name)
    for own, listed in (names | {split: [*names[split], name]}).items():
        write_json(source / f"{own}.json", coco(dict.fromkeys(listed, CAR)))
    refused(folder, "coco", source, match=r"drop 1 frame .*b\.dng.*another name or in another split")


def test_a_deleted_split_takes_no_frame_of_the_other(tmp_path):
    source = write_own(tmp_path / "in", train=["images/train/0.dng"], val=["images/val/0.dng"])
    for split in ("train", "val"):
        write_json(source / f"{split}.json", coco({"0.dng": CAR}))
    before = frames_in(prepared("coco", source))
    shutil.rmtree(source / "images/train")
    assert frames_in(prepared("coco", source, configs=("log-4bit",))) == before


def test_a_config_keeps_its_log_range_and_a_further_subset_gets_its_share_of_a_limit(download):
    prepared(
        "rawdet7", download, configs=("raw", "log-gamma-4bit"), gamma=0.5, log_range="frame", subsets="nikon", limit=1
    )
    info = read_info(prepared("rawdet7", download, configs=("log-gamma-4bit", "log-6bit"), gamma=0.6, subsets="sony"))
    assert [stored["settings"]["log_range"] for stored in info["quantizers"].values()] == ["frame", "frame"]
    assert info["splits"] == {"train": 2, "test": 2}


def test_a_simulation_keeps_its_sensors_and_seed(tmp_path):
    for name in "abc":
        write_picture(tmp_path / f"in/{name}.jpg")
    write_json(tmp_path / "in/train.json", coco({f"{name}.jpg": CAR for name in "abc"}))
    words = ["simulate", str(tmp_path / "in"), "--out", str(tmp_path / "out")]
    main([*words, "--sensors", "nikon", "sony", "zurich", "--seed=3", "--limit=1"])
    first = frames_in(tmp_path / "out")
    main([*words, "--limit=all"])
    info = read_info(tmp_path / "out")
    assert frames_in(tmp_path / "out").items() > first.items() and (
        len(info["sensors"]),
        info["simulation"]["seed"],
    ) == (3, 3)
    refused(tmp_path / "out", "coco", tmp_path / "in", match="holds a simulated dataset")
