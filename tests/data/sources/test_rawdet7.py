import shutil

import numpy as np
import pytest
from PIL import Image
from support.downloads import (
    SENSORS,
    SIZE,
    coco,
    prepared,
    split_quads,
    write_camera_file,
    write_frame_labels,
    write_json,
    write_rawdet7,
)
from support.formulas import codes_of

from rawdet_hf import RawDetError, open_dataset
from rawdet_hf.data.sources.rawdet7 import CLASS_NAMES

CONFIGS = ("linear-8bit", "log-4bit", "gamma-6bit", "log-gamma-4bit")


@pytest.mark.parametrize("protocol", ["calibrated", "published"])
def test_codes_equal_the_formulas_on_all_five_sensors(tmp_path, load, protocol):
    mosaics = write_rawdet7(tmp_path / "in", border=4)
    folder = prepared("rawdet7", tmp_path / "in", configs=CONFIGS, gamma=0.5, protocol=protocol)
    for config in CONFIGS:
        curve, bits = config[:-5], int(config[-4])
        rows = list(load(folder, config, split="test", streaming=True))
        assert [row["sensor"] for row in rows] == list(SENSORS)
        for row in rows:
            *_, depth, black, white = SENSORS[row["sensor"]]
            mosaic = mosaics[row["file_name"]]
            if protocol == "published":
                expected = codes_of(mosaic, curve, bits, 0, 2**depth - 1, 0.5, row["sensor"] == "ZURICH")
            else:
                expected = codes_of(
                    mosaic if mosaic.shape == SIZE else mosaic[4:-4, 4:-4], curve, bits, black, white, 0.5
                )
            np.testing.assert_array_equal(row["image"], expected)
            assert expected.max() == 2**bits - 1 and row["objects"]["bbox"][0] == [5, 4, 10, 6]


def test_labels_sensors_and_times(download):
    frames = open_dataset(prepared("rawdet7", download), "test")
    assert frames.info.class_names == ("car", "truck", "tram", "person", "bicycle", "motorcycle", "bus")
    assert [frames[i].frame.time_of_day for i in range(5)] == ["day", "night", "night", "day", "night"]
    assert all(labels.boxes.tolist() == [[10, 8, 30, 20], [40, 10, 50, 40]] for labels in frames.labels)
    assert frames.info.notes == {"boxes dropped: score under the threshold": 10}


@pytest.mark.parametrize(
    ("options", "boxes"),
    [
        ({}, [0, 2, 2, 2, 2]),
        ({"threshold": 0.4}, [0, 3, 3, 3, 3]),
        ({"protocol": "published"}, [1, 1, 1, 1]),
        ({"protocol": "published", "subsets": ("praw",)}, [0]),
        ({"protocol": "published", "subsets": ("RAW_NOD_SONY",)}, [2]),
    ],
)
def test_the_threshold_and_empty_frames(download, options, boxes):
    write_frame_labels(download, "val", "PASCAL_RAW", "2014_000001.jpg", [])
    frames = open_dataset(prepared("rawdet7", download, **options), "test")
    assert [len(labels.boxes) for labels in frames.labels] == boxes


@pytest.mark.parametrize("name", ["annotations_coco/{}_{}.json", "coco/{}_combined.json", "coco/combined_{}.json"])
def test_the_coco_forms_give_the_same_rows(download, tmp_path, name):
    expected = open_dataset(prepared("rawdet7", download, tmp_path / "expected"), "test").info
    shutil.rmtree(download / "annotations_normal_json")
    boxes = [
        ("car", [10, 8, 20, 12], {"score": 0.93}),
        ("person", [40, 10, 10, 30]),
        ("bus", [1, 1, 8, 8], {"score": 0.41}),
    ]
    for number, split in enumerate(("train", "val")):
        images = {
            short: {stem.format(number) + suffix: (SIZE, boxes, {"data": short if number else folder})}
            for folder, (short, stem, _, suffix, *_) in SENSORS.items()
        }
        groups = {"": {k: v for group in images.values() for k, v in group.items()}} if "combined" in name else images
        for short, group in groups.items():
            write_json(download / name.format(split, short), coco(group, CLASS_NAMES[::-1]))
    info = open_dataset(prepared("rawdet7", download), "test").info
    assert (info.build_hash, info.notes) == (expected.build_hash, expected.notes)


def test_a_partial_download_is_reported(download):
    shutil.rmtree(download / "combined_raw/train")
    shutil.rmtree(download / "combined_raw/val/ZURICH")
    shutil.rmtree(download / "combined_sRGB")
    info = open_dataset(prepared("rawdet7", download), "test").info
    assert info.splits == {"test": 4} and "subset not downloaded: ZURICH" in info.notes
    with pytest.raises(RawDetError, match="no frames of zurich"):
        prepared("rawdet7", download, subsets=("zurich",))
    with pytest.raises(RawDetError, match="did you mean 'nikon'"):
        prepared("rawdet7", download, subsets=("nikkon",))


def test_a_dark_zurich_frame_is_not_rescaled(download):
    mosaic = np.random.default_rng(0).integers(256, size=SIZE, dtype=np.uint8)
    Image.fromarray(mosaic).save(download / "combined_raw/val/ZURICH/1.png")
    frame = open_dataset(prepared("rawdet7", download), "test", sensors=["zurich"])[0].frame
    np.testing.assert_array_equal(frame.planes, split_quads(mosaic))
    assert frame.white_level == 1023


def test_a_frame_labelled_on_its_side_stays_so(download):
    mosaic = write_camera_file(download / "combined_raw/val/RAW_NOD_SONY/DSC00001.ARW", orientation=6)
    frame = open_dataset(prepared("rawdet7", download), "test", sensors=["sony"])[0].frame
    np.testing.assert_array_equal(frame.planes, split_quads(mosaic))


def test_srgb_is_the_original_file_and_only_raods_is_rendered(download, load):
    shutil.rmtree(download / "combined_sRGB/val/RAOD")
    folder = prepared("rawdet7", download, configs=("srgb",))
    rows = load(folder, split="test").with_format("arrow")[:].to_pylist()
    original = (download / "combined_sRGB/val/PASCAL_RAW/2014_000001.jpg").read_bytes()
    assert rows[0]["image"]["bytes"].endswith(original[original.index(b"\xff\xdb") :])  # all from its first table on
    rendered = open_dataset(folder, "test", config="srgb")[4]
    assert rendered.frame.is_srgb and rendered.frame.planes.shape[1:] == rendered.labels.size == (24, 32)
    assert rendered.labels.boxes[0].tolist() == [5, 4, 15, 10]

    shutil.rmtree(download / "combined_sRGB/val/ZURICH")
    with pytest.raises(RawDetError, match=r"1\.png: its sRGB picture is missing"):
        prepared("rawdet7", download, download.with_name("another"), configs=("srgb",))
