import json

import numpy as np
import pytest
from support.downloads import (
    CAR,
    SIZE,
    coco,
    new_file,
    prepared,
    random_counts,
    split_quads,
    voc,
    write_camera_file,
    write_json,
    write_picture,
)

from rawdet_hf import RawDetError, open_dataset, read_raw


@pytest.fixture
def source(tmp_path):
    return tmp_path / "in"


@pytest.mark.parametrize("name", ["a.1.NEF", "A.1.nef", "a.1.jpg", "a.1", "/home/x/a.1.png", r"C:\shots\a.1.NEF"])
def test_a_frame_is_found_however_it_is_named(source, name):
    mosaic = write_camera_file(source / "frames/a.1.NEF")
    write_picture(source / "frames/a.1.png")
    write_json(source / "labels.json", coco({name: CAR}))
    folder = prepared("coco", source, configs=("raw", "srgb"))
    np.testing.assert_array_equal(open_dataset(folder, "train")[0].frame.planes, split_quads(mosaic))
    assert open_dataset(folder, "train", config="srgb")[0].frame.planes[:, 0, 0].tolist() == [200, 120, 120, 40]


@pytest.mark.parametrize("relative", [True, False])
def test_no_path_leads_outside_the_source(source, tmp_path, relative):
    write_camera_file(tmp_path / "secret.NEF")
    write_json(source / "train.json", coco({"../secret.NEF" if relative else str(tmp_path / "secret.NEF"): CAR}))
    with pytest.raises(RawDetError, match=r"secret\.NEF.*no RAW file of that name"):
        prepared("coco", source)
    assert not (tmp_path / "out").exists()


def test_categories_map_by_name_and_namesakes_stay_in_their_splits(source):
    mosaics = [write_camera_file(source / split / "1.dng", seed=seed) for seed, split in enumerate(("train", "valid"))]
    write_json(source / "annotations/instances_train2017.json", coco({"1.dng": CAR}, ("dog", "car")))
    boxes = [("Car", [1, 1, 5, 5]), ("cat", [1, 1, 5, 5])]
    write_json(source / "valid/_annotations.coco.json", coco({"1.dng": (SIZE, boxes)}, ("Car", "cat")))
    train, test = (open_dataset(prepared("coco", source), split) for split in ("train", "test"))
    assert test.info.class_names == ("dog", "car", "cat")
    assert (train.labels[0].classes.tolist(), test.labels[0].classes.tolist()) == ([1], [1, 2])
    for frames, mosaic in zip((train, test), mosaics, strict=True):
        np.testing.assert_array_equal(frames[0].frame.planes, split_quads(mosaic))

    (source / "train/1.dng").unlink()
    with pytest.raises(RawDetError, match=r"1\.dng.*no RAW file"):
        prepared("coco", source, source.with_name("another"))


def test_a_model_labelled_file_is_recorded(source):
    write_camera_file(source / "1.NEF")
    write_json(source / "train.json", coco({"1.NEF": CAR}) | {"info": {"labelling": "model-labelled", "model": "a/b"}})
    assert open_dataset(prepared("coco", source), "train").info.labelling_models == ("a/b",)


def test_an_ambiguous_name_is_refused(source):
    for folder in ("monday", "tuesday"):
        write_camera_file(source / folder / "1.NEF")
    write_json(source / "train.json", coco({"1.NEF": CAR}))
    with pytest.raises(RawDetError, match=r"could be .*monday.* or .*tuesday"):
        prepared("coco", source)
    write_json(source / "train.json", coco({"/old/monday/1.NEF": CAR, "tuesday/1.jpg": CAR}))
    assert len(open_dataset(prepared("coco", source), "train")) == 2


def test_sequences_that_repeat_their_frames_names(source):
    mosaics = [write_camera_file(source / f"drive{seed}/raw/1.dng", seed=seed) for seed in (0, 1)]
    write_picture(source / "drive1/rgb/1.png")
    write_json(source / "train.json", coco({"drive0/rgb/1.png": CAR, "drive1/rgb/1.png": CAR}))
    folder = prepared("coco", source, configs=("raw", "srgb"))
    frames = open_dataset(folder, "train")
    assert [labels.file_name for labels in frames.labels] == ["drive0/raw/1.dng", "drive1/raw/1.dng"]
    np.testing.assert_array_equal([frames[0].frame.planes, frames[1].frame.planes], [*map(split_quads, mosaics)])
    rendered, original = open_dataset(folder, "train", config="srgb").labels
    assert (rendered.size, original.size) == ((24, 32), SIZE)


def test_boxes_are_scaled_cut_and_counted(source, capsys):
    write_camera_file(source / "1.NEF")
    boxes = [
        ("car", [5, 4, 10, 6], {"area": 999}),
        ("car", [30, 20, 9, 9]),
        ("car", [40, 0, 5, 5]),
        ("car", [1, 1, 0, 0]),
    ]
    write_json(source / "val.json", coco({"1.NEF": ((24, 32), boxes)}))
    labels = open_dataset(prepared("coco", source), "test").labels[0]
    assert (labels.boxes.tolist(), labels.areas.tolist()) == ([[10, 8, 30, 20], [60, 40, 64, 48]], [240, 32])
    report = capsys.readouterr().err
    assert "1  boxes dropped: outside the frame" in report and "1  boxes dropped: no width or height" in report


def test_labels_of_another_shape_are_refused_with_both_sizes(source):
    write_camera_file(source / "1.NEF", orientation=6)
    write_json(source / "train.json", coco({"1.NEF": CAR}))
    with pytest.raises(RawDetError, match=r"1\.NEF.*64×48.*48×64"):
        prepared("coco", source)


def test_headerless_files_beside_camera_files(source):
    mosaic = random_counts(SIZE, 10)
    mosaic.astype("<u2").tofile(new_file(source / "1.raw"))
    write_camera_file(source / "2.NEF")
    write_json(source / "train.json", coco({"1.raw": CAR, "2.NEF": CAR}))
    with pytest.raises(RawDetError, match=r"1\.raw.*`shape`"):
        prepared("coco", source)
    frames = open_dataset(prepared("coco", source, shape=SIZE, cfa="BGGR", black_level=64, white_level=1023), "train")
    np.testing.assert_array_equal(frames[0].frame.planes[0], mosaic[1::2, 1::2])
    assert [(frames[i].frame.cfa, frames[i].frame.white_level) for i in (0, 1)] == [("BGGR", 1023), ("RGGB", 16383)]


def test_voc(source):
    for stem, written in (("a", "a.png"), ("b", "a.png"), ("c", "c.png"), ("d", "d.png")):
        write_camera_file(source / f"raw/{stem}.nef")
        objects = [("person", (1, 2, 3, 4), 0), ("Bicycle", (2, 2, 8, 8), 1)]
        new_file(source / f"Annotations/{stem}.xml").write_text(voc(written, (24, 32), objects))
    for name, text in (("trainval", "a\nb\n"), ("val", "\ufeffb\r\n\r\n"), ("test", "c"), ("person_test", "a 1")):
        new_file(source / f"ImageSets/Main/{name}.txt").write_text(text)
    frames = open_dataset(prepared("voc", source), "validation")
    assert frames.info.splits == {"train": 1, "validation": 1, "test": 1}
    assert frames.info.notes["frames left out: in no list of a split"] == 1
    labels = frames.labels[0]
    assert (frames.info.class_names, labels.file_name) == (("Bicycle", "person"), "b.nef")
    assert (labels.boxes[0].tolist(), labels.is_crowd.tolist()) == ([2, 4, 6, 8], [False, True])


def test_pascalraws_labels_scale_to_a_real_frame(source, outside_data):
    camera_file = outside_data / "raw/canon_30d_8mp.CR2"
    new_file(source / "2014_000007.CR2").symlink_to(camera_file)
    (source / "2014_000007.xml").symlink_to(outside_data / "labels/pascalraw-voc/2014_000007.xml")
    sample = open_dataset(prepared("voc", source), "train")[0]
    height, width = read_raw(camera_file).size
    assert sample.frame.planes.shape == (4, 800, 1200)
    assert sample.labels.boxes[0] / ([width / 600, height / 400] * 2) == pytest.approx([396, 164, 492, 309])


def test_nods_splits_with_their_differing_categories(source, outside_data):
    for split in ("val", "test"):
        document = json.loads((outside_data / f"labels/nod/raw_new_Nikon750_{split}.json").read_text())
        write_json(source / f"{split}.json", document)
        write_camera_file(source / document["images"][0]["file_name"], (82, 124))
    frames = open_dataset(prepared("coco", source, limit=1), "test")
    names = {category["id"]: category["name"] for category in document["categories"]}
    expected = [names[box["category_id"]] for box in document["annotations"] if box["image_id"] == "DSC_4705"]
    assert [frames.info.class_names[number] for number in frames.labels[0].classes] == expected != []
