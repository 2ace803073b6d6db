"""Labels land on their own frame and in their own split, or `prepare` refuses."""

import sys

import pytest
from support.downloads import (
    CAR,
    SIZE,
    coco,
    frames_in,
    new_file,
    prepared,
    read_info,
    voc,
    write_camera_file,
    write_json,
    write_own,
)

from rawdet_hf import PrepareOptions, RawDatasetBuilder, RawDetError, open_dataset


def write_voc(root, *stems, box=(1, 2, 9, 9)):
    for seed, stem in enumerate(stems):
        write_camera_file(root / f"{stem}.dng", seed=seed)
        new_file(root / f"{stem}.xml").write_text(voc(f"{stem.rpartition('/')[2]}.dng", SIZE, [("car", box, 0)]))
    return root


def write_lists(root, encoding="utf-8", **lists):
    for split, text in lists.items():
        new_file(root / f"ImageSets/Main/{split}.txt").write_bytes(text.encode(encoding))
    return root


def test_lists_tell_namesakes_apart_by_their_folders(tmp_path):
    source = write_lists(write_voc(tmp_path / "in", "seq1/0000", "seq2/0000"), train="seq1/0000", val=r"seq2\0000.jpg")
    assert frames_in(prepared("voc", source)).keys() == {("train", "seq1/0000.dng"), ("test", "seq2/0000.dng")}
    with pytest.raises(RawDetError, match=r"0000 could be .*seq1.* or .*seq2"):
        prepared("voc", write_lists(source, train="0000", val="0000"), tmp_path / "another")


@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("{}  1", "utf-8"),
        ('"{}"', "utf-8"),
        ("'{}.jpg' -1", "utf-8"),
        ("{}", "utf-16"),
        ("{}\t1\r\n", "utf-16-le"),
        ("{},car", "utf-8-sig"),
        ("JPEGImages/{0}.jpg Annotations/{0}.xml", "utf-8"),
    ],
)
def test_lists_as_tools_write_them(tmp_path, line, encoding):
    source = write_lists(
        write_voc(tmp_path / "in", "f0", "f 1"), encoding, train=line.format("f0"), test=line.format("f 1")
    )
    assert frames_in(prepared("voc", source)).keys() == {("train", "f0.dng"), ("test", "f 1.dng")}


def test_a_list_that_names_no_frame_is_refused(tmp_path):
    with pytest.raises(RawDetError, match=r"test\.txt: no line names a label file"):
        prepared("voc", write_lists(write_voc(tmp_path / "in", "f0", "f1"), test="frame-1"))


@pytest.mark.parametrize(
    ("missing", "other", "labelled"),
    [
        ("day1", "day2", []),
        ("monday", "tuesday", ["monday/DSC_1.dng"]),
        ("monday", "tuesday", ["tuesday/DSC_3.dng"]),
        ("a/raw", "b/raw", ["a/raw/1.dng"]),
    ],
)
def test_a_missing_frames_boxes_go_to_no_namesake(tmp_path, missing, other, labelled):
    source = write_own(tmp_path / "in", train=[*labelled, f"{missing}/DSC_2.dng"])
    write_camera_file(source / other / "DSC_2.dng")
    (source / missing / "DSC_2.dng").unlink()
    with pytest.raises(RawDetError, match=r"DSC_2\.dng: it is labelled, but .* no RAW file"):
        prepared("coco", source)


def test_nor_do_they_where_only_the_label_files_place_tells(tmp_path):
    source = write_voc(tmp_path / "voc", "monday/1", "monday/2")
    (source / "monday/2.dng").rename(new_file(source / "tuesday/2.dng"))
    with pytest.raises(RawDetError, match="no RAW file"):
        prepared("voc", source)
    source = write_own(tmp_path / "coco", test=["val/1.dng"])
    for name in ("val/0.dng", "train/2.dng"):
        write_camera_file(source / name)
    write_json(source / "train.json", coco({"0.dng": CAR, "2.dng": CAR}))
    with pytest.raises(RawDetError, match="no RAW file"):
        prepared("coco", source)


@pytest.mark.parametrize(
    ("name", "stored"), [("train/0.dng", ["train/0.dng"]), ("0.dng", ["train/0.dng"]), ("train/0.dng", [])]
)
def test_other_labels_stay_in_their_split(tmp_path, name, stored):
    folder = prepared("coco", write_own(tmp_path / "in", train=[*stored, "train/1.dng"], val=["val/0.dng"]))
    labels = write_json(tmp_path / "train.json", coco({name: (SIZE, [("car", [1, 1, 4, 4])])}))
    with pytest.raises(RawDetError, match="names none of this split's frames"):
        open_dataset(folder, "test", labels=labels)
    assert not stored or open_dataset(folder, "train", labels=labels).labels[0].boxes.tolist() == [[1, 1, 5, 5]]


def test_boxes_in_shares_of_the_frame_are_refused(tmp_path):
    source = write_own(tmp_path / "coco", train=["a.dng"])
    write_json(source / "train.json", coco({"a.dng": (SIZE, [("car", [0.6, 0.5, 0.7, 0.25])])}))
    for kind, folder in (("coco", source), ("voc", write_voc(tmp_path / "voc", "a", box=(0.1, 0.2, 0.5, 1)))):
        with pytest.raises(RawDetError, match=r"within 0–1.*in pixels"):
            prepared(kind, folder)


def test_a_label_file_without_categories_is_not_passed_over(tmp_path):
    source = write_own(tmp_path / "in", train=["a.dng"], val=["b.dng"])
    write_json(source / "val.json", {key: value for key, value in coco({"b.dng": CAR}).items() if key != "categories"})
    with pytest.raises(RawDetError, match=r"val\.json: it has no `categories`"):
        prepared("coco", source)
    (source / "val.json").write_text("")
    with pytest.raises(RawDetError, match=r"val\.json: not valid JSON"):
        prepared("coco", source)


def test_sidecars_are_passed_over_and_frames_without_labels_are_counted(tmp_path):
    source = write_own(tmp_path / "in", train=["a.dng", "test_1.dng"])
    write_camera_file(source / "unlabelled.dng")
    for name, text in (
        ("a.json", ""),
        ("test_1.json", "{"),
        ("a.dng.json", "[]"),
        ("notes.json", ""),
        ("eval.json", '{"images": 2}'),
    ):
        (source / name).write_text(text)
    info = read_info(prepared("coco", source))
    assert (info["splits"], info["notes"]["frames left out: not in the labels"]) == ({"train": 2}, 1)


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["test_drive_1", "city_2"], {"train": 2}),
        (["train/test_drive_1", "val2017/train_station"], {"train": 1, "test": 1}),
        (["night_train", "night_test"], {"train": 1, "test": 1}),
        (["nikon_train", "sony_test"], {"train": 1, "test": 1}),
        (["train_night", "test_night"], {"train": 1, "test": 1}),
        (["train_images", "test_set"], {"train": 1, "test": 1}),
    ],
)
def test_only_a_folder_that_is_named_as_a_split_is_one(tmp_path, folders, splits):
    source = write_voc(tmp_path / "in", *(f"{folder}/{number}" for number, folder in enumerate(folders)))
    assert read_info(prepared("voc", source))["splits"] == splits


@pytest.mark.parametrize(
    "stems", [("train/0", "test_night/1"), ("train_day/0", "test_night/1"), ("city/0", "road_test/1")]
)
def test_a_folder_that_may_be_a_split_is_refused(tmp_path, stems):
    with pytest.raises(RawDetError, match=f"{stems[1][:-2]}: its name may or may not mean a split"):
        prepared("voc", write_voc(tmp_path / "in", *stems))


def test_other_labels_find_their_split_by_their_files_name_or_folder(tmp_path):
    folder = prepared("coco", write_own(tmp_path / "in", train=["train/0.dng"], val=["val/0.dng"], test=["test/0.dng"]))
    for name, split in (("train/_annotations.coco.json", "train"), ("val.json", "validation")):
        labels = write_json(tmp_path / name, coco({"0.jpg": CAR}))
        assert len(open_dataset(folder, split, labels=labels)) == 1
        with pytest.raises(RawDetError, match="names none"):
            open_dataset(folder, "test", labels=labels)
    folder = prepared(
        "coco", write_own(tmp_path / "carved", train=["train/0.dng"], val=["train/1.dng"]), tmp_path / "o"
    )
    assert len(open_dataset(folder, "test", labels=tmp_path / "carved/val.json")) == 1


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("labels.json", {"/data/upload/3/a.jpg": "20240501/a.dng"}),
        ("trainval.json", {"a.jpg": "train/a.dng", "b.jpg": "val/b.dng"}),
        ("sub/labels.json", {"a.jpg": "a.dng", "b.jpg": "sub/b.dng"}),
        ("test_drive_1.json", {"a.jpg": "a.dng"}),
    ],
)
def test_folders_that_speak_against_nothing(tmp_path, file, images):
    for name in images.values():
        write_camera_file(tmp_path / "in" / name)
    write_json(tmp_path / "in" / file, coco(dict.fromkeys(images, CAR)))
    assert read_info(prepared("coco", tmp_path / "in"))["splits"] == {"train": len(images)}


def test_matching_sequences_takes_steps_in_proportion(tmp_path):
    def steps(count):
        source, calls = tmp_path / str(count), []
        for number in range(count):
            for name in ("images/0001.dng", "rgb/0001.jpg")[: 1 + number % 2]:
                new_file(source / f"seq{number}" / name).touch()
        write_json(source / "train.json", coco({f"seq{number}/images/0001.dng": CAR for number in range(count)}))
        sys.setprofile(lambda *_: calls.append(None))
        try:
            builder = RawDatasetBuilder(PrepareOptions("coco", source, configs=("srgb",)), cache_dir=str(tmp_path))
        finally:
            sys.setprofile(None)
        for number, entry in enumerate(builder.source.splits["train"]):
            assert entry.raw.parts[-3] == f"seq{number}"
            assert entry.picture == (source / f"seq{number}/rgb/0001.jpg" if number % 2 else None)
        return len(calls)

    assert steps(160) < 5 * steps(40)
