import random
import shutil

import pytest
from support.downloads import contents, frames_in, prepared, write_own, zero

from rawdet_hf import RawDetError, decode_row

NAMES = ["a.dng", "b.dng", "c.dng"]


@pytest.mark.parametrize("name", ["raw/train-00000", "srgb/train-00000", "log-4bit/train-00000", "index/raw-train"])
def test_damage_never_gives_other_pixels_and_prepare_repairs_it(tmp_path, name):
    source = write_own(tmp_path / "in", train=NAMES)
    folder, config = prepared("coco", source, configs=("raw", "srgb", "log-4bit")), "srgb" if "srgb" in name else "raw"
    file = folder / f"{name}.parquet"
    whole = contents(folder)
    frames = frames_in(folder, config)
    places = random.Random(0)
    for _ in range(15):
        zero(file, places.randrange(file.stat().st_size))
        try:
            assert frames_in(folder, config) == frames
        except RawDetError as error:
            assert "damaged" in str(error) and "rawdet prepare" in str(error)
        assert contents(prepared("coco", source)) == whole


def test_a_damaged_row_of_load_dataset_is_refused(tmp_path, load):
    row = load(prepared("coco", write_own(tmp_path / "in", train=NAMES)), "raw", split="train")[0]
    with pytest.raises(RawDetError, match=r"a\.dng is damaged"):
        decode_row(row | {"planes": row["planes"][:500] + bytes(512) + row["planes"][1012:]})


def test_the_intact_frames_of_a_shard_outlive_a_damaged_one_and_their_source(tmp_path):
    source = write_own(tmp_path / "in", train=NAMES)
    before = frames_in(folder := prepared("coco", source))
    shutil.rmtree(source)
    zero(folder / "raw/train-00000.parquet", 1000)
    with pytest.raises(RawDetError, match=r"a\.dng: its file is gone, and its counts are damaged"):
        prepared("coco", source)
    del before["train", "a.dng"]
    assert frames_in(prepared("coco", source, skip_unreadable=True)) == before
