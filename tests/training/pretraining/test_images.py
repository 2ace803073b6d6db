import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, strategies as st
from support.downloads import new_file
from support.pictures import COLOURS, save_parquet, write_classes, write_picture

from rawdet_hf.training.pretraining.crops import plan_fixed_crops, rand_augment, random_crop, read_planes
from rawdet_hf.training.pretraining.images import NO_CLASS, Picture, open_pictures
from rawdet_hf.utils.errors import RawDetError


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr("datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN", 0, raising=False)  # 5 s after each round


def names(pictures):
    return {picture.name for picture in pictures}


def test_a_plain_folder_holds_out_a_fifth_whatever_the_limit(tmp_path):
    for index in range(20):
        write_picture(tmp_path / f"images/{index}.JPG")
    (tmp_path / "images/._0.JPG").write_text("macOS")
    pictures = open_pictures(str(tmp_path))
    assert (pictures.class_names, len(pictures.train), len(pictures.held_out)) == ((), 16, 4)
    assert not names(pictures.train) & names(pictures.held_out)
    assert names(open_pictures(str(tmp_path / "images"), limit=3).held_out) == names(pictures.held_out)


def test_folders_are_splits_and_classes(tmp_path):
    write_classes(tmp_path / "Train", each=2)
    write_classes(tmp_path / "val", each=1, names=["red"])
    write_picture(tmp_path / "test/unlabelled.png")
    pictures = open_pictures(str(tmp_path))
    assert pictures.class_names == tuple(COLOURS) and [picture.label for picture in pictures.held_out] == [2]
    assert Counter(picture.label for picture in pictures.train) == {0: 2, 1: 2, 2: 2}


def test_a_class_may_be_called_train(tmp_path):
    assert open_pictures(str(write_classes(tmp_path, names=["bus", "train"]))).class_names == ("bus", "train")


@pytest.mark.parametrize("streaming", [False, True])
def test_a_dataset_gives_undecoded_pictures_with_their_classes(tmp_path, streaming):
    pictures = open_pictures(str(save_parquet(tmp_path / "set", write_classes(tmp_path / "files"))), streaming)
    assert pictures.class_names == tuple(COLOURS) and len(list(pictures.held_out)) == 18
    for picture in pictures.train:
        assert picture.name.startswith(pictures.class_names[picture.label])
        assert read_planes(picture).shape == (4, 48, 64)
    if streaming:
        first, second = (list(islice(pictures.train.shuffled(0, rank, 2), 18)) for rank in range(2))
        assert len(names(first[:9]) | names(second[:9])) == 18 and first[:9] != first[9:]


def push_numbered(hub, folder, shards, rows, group_rows):
    """A set whose pictures are named by their shard and row, and are never decoded."""
    for split, count in (("train", shards), ("validation", 1)):
        for shard in range(count):
            cells = [{"bytes": bytes(500), "path": f"{shard}-{row}"} for row in range(rows)]
            table = datasets.Dataset.from_dict({"image": cells}, datasets.Features(image=datasets.Image()))
            file = new_file(folder / f"{split}-{shard:05d}-of-{count:05d}.parquet")
            pq.write_table(table.data.table, file, row_group_size=group_rows)
    hub.add("dataset", "you/pictures", folder)


def one_round(pictures):
    seen = set()
    while (name := next(pictures).name) not in seen:
        seen.add(name)
    return seen


@pytest.mark.parametrize(("shards", "limit"), [(7, None), (7, 10), (2, None)])
def test_each_process_streams_only_its_own_shards(hub, tmp_path, shards, limit):
    push_numbered(hub, tmp_path / "set", shards, rows=4, group_rows=2)
    stream, shares, files = open_pictures("you/pictures", streaming=True, limit=limit).train, [], Counter()
    for rank in range(4):
        hub.sent.clear()
        shares.append(one_round(stream.shuffled(0, rank, 4)))
        assert len({name.partition("-")[0] for name in shares[-1]}) <= -(-shards // 4)
        files.update({name for name, _ in hub.sent})
    assert sum(map(len, shares)) == len(set().union(*shares)) == (limit or 4 * shards)
    assert set(files.values()) == {1} or shards < 4  # then each reads the footers of all


def test_processes_that_must_share_a_row_group_get_different_pictures(hub, tmp_path):
    push_numbered(hub, tmp_path / "set", shards=2, rows=6, group_rows=6)
    stream = open_pictures("you/pictures", streaming=True).train
    shares = [names(islice(stream.shuffled(0, rank, 3), count)) for rank, count in enumerate((3, 6, 3))]
    assert [len({name[0] for name in share}) for share in shares] == [1, 1, 1] and len(set().union(*shares)) == 12


@pytest.mark.parametrize(("trouble", "cause"), [("cut", "connection to .* is lost"), (503, "keeps answering 503")])
def test_a_stream_that_breaks_off_says_why(hub, tmp_path, monkeypatch, trouble, cause):
    push_numbered(hub, tmp_path / "set", shards=1, rows=2, group_rows=2)
    pictures = open_pictures("you/pictures", streaming=True)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    monkeypatch.setattr(datasets.config, "STREAMING_READ_MAX_RETRIES", 1)
    hub.trouble = lambda _, path: trouble if path.endswith(".parquet") else None
    for stream in (pictures.train.shuffled(0, 0, 1), iter(pictures.held_out)):
        with pytest.raises(RawDetError, match=cause):
            next(stream)


def test_a_dataset_with_one_split_holds_out_a_part(tmp_path):
    pictures = open_pictures(str(save_parquet(tmp_path / "set", write_classes(tmp_path / "files"), ["train"])))
    assert pictures.size == 14 and len(names(pictures.train) | names(pictures.held_out)) == 18


def test_what_holds_no_pictures_is_refused(tmp_path, scenes):
    for source, message in ((tmp_path, "no pictures"), (tmp_path / "x", "no such folder"), (scenes.data, "plain")):
        with pytest.raises(RawDetError, match=message):
            open_pictures(str(source))


@pytest.mark.parametrize(("count", "crops", "centres"), [(0, 0, 0), (7, 300, 7), (400, 400, 400), (6000, 5000, 5000)])
def test_there_are_at_least_300_different_fixed_crops(count, crops, centres):
    plan = list(plan_fixed_crops([Picture(b"", NO_CLASS, str(index)) for index in range(count)]))
    assert len(set(plan)) == len(plan) == crops and sum(number == 0 for _, number in plan) == centres


@given(st.integers(1, 40), st.integers(1, 400), st.integers(0, 99))
def test_any_picture_gives_a_square_of_its_own_colour(height, width, seed):
    planes = np.broadcast_to(np.uint8([10, 20, 20, 30])[:, None, None], (4, height, width))
    crop = np.asarray(random_crop(planes, 32, 0.08, np.random.default_rng(seed)))
    assert crop.shape == (32, 32, 3) and (crop == [10, 20, 30]).all()


def test_rand_augment_repeats_in_threads():
    rng = np.random.default_rng(0)
    crop = random_crop(rng.integers(256, size=(4, 32, 32), dtype=np.uint8), 32, 1, rng)

    def augmented(seed):
        return rand_augment(crop, 9, np.random.default_rng(seed)).tobytes()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(augmented, range(200)))
    assert results == list(map(augmented, range(200))) and len(set(results)) > 80
