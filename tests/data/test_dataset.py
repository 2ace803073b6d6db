import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support.downloads import SIZE, coco, prepared, split_quads, write_json, write_rawdet7
from torch.utils.data import DataLoader

from rawdet_hf import RawDetError, decode_row, open_dataset


@pytest.fixture
def folder(download):
    return prepared("rawdet7", download)


def test_counts_are_the_files_own_in_workers_too(tmp_path):
    mosaics = write_rawdet7(tmp_path / "in", frames=2)
    frames = pickle.loads(pickle.dumps(open_dataset(prepared("rawdet7", tmp_path / "in"), "train")))
    samples = list(DataLoader(frames.subset([9, 0, 6]), batch_size=None, num_workers=1, collate_fn=vars))
    assert [sample["frame"].sensor for sample in samples] == ["RAOD", "PASCAL_RAW", "ZURICH"]
    for sample in samples:
        np.testing.assert_array_equal(sample["frame"].planes, split_quads(mosaics[sample["labels"].file_name]))


def test_sensors_and_limit(folder):
    def sensors(**options):
        frames = open_dataset(folder, "test", **options)
        return [frames[position].frame.sensor for position in range(len(frames))]

    assert sensors(sensors=["raod", "Raw_Nod_Nikon"]) == ["RAW_NOD_NIKON", "RAOD"]
    assert sensors(limit=2) == ["PASCAL_RAW", "RAW_NOD_SONY"]
    assert len(sensors(limit=99)) == 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"config": "srgb"}, "rawdet prepare rawdet7 SOURCE --out .*out --configs srgb"),
        ({"split": "val"}, "only train, test"),
        ({"sensors": ["soni"]}, "did you mean 'sony'"),
        ({"class_map": {"a": "b"}}, "`labels`"),
        ({"source": "/no/such/folder"}, "no such folder"),
        ({"source": Path(__file__).parent}, "not a prepared dataset"),
    ],
)
def test_bad_requests(folder, options, cause):
    with pytest.raises(RawDetError, match=cause):
        open_dataset(**{"source": folder, "split": "test"} | options)


def test_damage_is_named(folder):
    frames, shard = open_dataset(folder, "test"), folder / "raw/test-00000.parquet"
    shard.write_bytes(bytes(shard.stat().st_size // 2))
    for position, cause in ((0, "damaged"), (4, "cut short")):
        with pytest.raises(RawDetError, match=f"test-00000.parquet is {cause}"):
            frames[position]
    shard.unlink()
    with pytest.raises(RawDetError, match=r"test-00000\.parquet is missing"):
        frames[0]


def test_a_later_format_is_refused(folder):
    write_json(folder / "rawdet.json", json.loads((folder / "rawdet.json").read_text()) | {"format_version": 99})
    with pytest.raises(RawDetError, match="upgrade"):
        open_dataset(folder, "test")


def test_format_1_still_opens(load):
    """The folder is never written again: it stands for the datasets that users hold."""
    folder = Path(__file__).with_name("format_1")
    sample = open_dataset(folder, "test")[0]
    mosaic = np.arange(24 * 520).reshape(24, 520) // 8
    for frame in (sample.frame, decode_row(load(folder, "raw", split="test")[0])):
        np.testing.assert_array_equal(frame.planes, split_quads(mosaic))
        assert (frame.black_level.tolist(), frame.white_level, frame.size) == ([64] * 4, 4095, (24, 520))
    assert (sample.labels.boxes.tolist(), sample.labels.tags) == ([[10, 8, 30, 20]], ("night",))
    assert open_dataset(folder, "test", config="srgb")[0].frame.planes.shape == (4, 24, 520)
    assert load(folder, split="test")[0]["image"].size == (260, 12)


def test_other_labels_replace_the_datasets(folder, tmp_path):
    boxes = [("Pedestrian", [1, 2, 3, 4]), ("rider", [0, 0, 5, 5]), ("dog", [0, 0, 5, 5]), ("CAR", [0, 0, 5, 5])]
    images = {"x/night-00001.png": ((24, 32), boxes), "dsc_0001.JPG": (SIZE, []), "other.jpg": (SIZE, [])}
    path = write_json(tmp_path / "old.json", coco(images, ("CAR", "Pedestrian", "rider", "dog", "unused")))
    frames = open_dataset(folder, "test", labels=path, class_map={"pedestrian": "person", "rider": ""})
    own = open_dataset(folder, "test")
    assert frames.info.class_names == (*own.info.class_names, "dog") and frames.info.build_hash != own.info.build_hash
    assert [labels.sensor for labels in frames.labels] == ["RAW_NOD_NIKON", "RAOD"]
    assert (frames[1].labels.classes.tolist(), frames[1].labels.boxes[0].tolist()) == ([3, 7, 0], [2, 4, 8, 12])
    np.testing.assert_array_equal(frames[1].frame.planes, own[4].frame.planes)

    with pytest.raises(RawDetError, match="did you mean 'rider'"):
        open_dataset(folder, "test", labels=path, class_map={"ryder": "person"})
    with pytest.raises(RawDetError, match="names none of this split's frames"):
        open_dataset(folder, "train", labels=path)
