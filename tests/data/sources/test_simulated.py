import json

import numpy as np
import pytest
from datasets import load_dataset
from support.pictures import write_picture

from rawdet_hf.cli.main import main
from rawdet_hf.data.dataset import open_dataset
from rawdet_hf.sensor.dng import write_dng


@pytest.fixture
def photos(tmp_path):
    for split, numbers in {"train": range(4), "val": range(4, 6)}.items():
        for number in numbers:
            write_picture(tmp_path / f"photos/images/{number}.jpg", seed=number, size=(49, 64))
        labels = {
            "images": [{"id": n, "file_name": f"{n}.jpg", "height": 49, "width": 64} for n in numbers],
            "annotations": [{"id": n, "image_id": n, "category_id": 3, "bbox": [n, 2, 10, 20]} for n in numbers],
            "categories": [{"id": 3, "name": "cat"}],
        }
        (tmp_path / f"photos/{split}.json").write_text(json.dumps(labels))
    return tmp_path / "photos"


def simulate(photos, out, *flags, split="train"):
    main(["simulate", str(photos), "--out", str(photos.parent / out), *map(str, flags)])
    dataset = open_dataset(str(photos.parent / out), split)
    return dataset.info, [dataset[index] for index in range(len(dataset))]


def test_frames_have_the_sensors_levels_the_brightness_and_the_pictures_boxes(photos):
    info, samples = simulate(photos, "out", "--sensors", "Nikon", "raod", "--brightness", 800, "--noise", 1)
    assert (info.name, info.class_names, info.splits) == ("simulated", ("cat",), {"train": 4, "test": 2})
    levels = [(s.frame.sensor, s.frame.black_level[0], s.frame.white_level) for s in samples]
    assert levels == 2 * [("RAW_NOD_NIKON", 600, 15520), ("RAOD", 0, 2**24 - 1)]
    for number, (sample, (_, black, white)) in enumerate(zip(samples, levels, strict=True)):
        assert sample.frame.planes.shape == (4, 24, 32) and sample.frame.size == (49, 64)
        assert (sample.frame.planes.mean() - black) / (white - black) * 65535 == pytest.approx(800, rel=0.01)
        assert sample.labels.boxes.tolist() == [[number, 2, number + 10, 22]]
    rows = load_dataset(str(photos.parent / "out"), split="test", streaming=True)
    assert np.asarray(next(iter(rows))["image"]).max() <= 15


def test_a_frame_follows_from_its_name_and_the_seed(photos):
    first, again, other = (
        simulate(photos, name, "--configs", "raw", *flags)[1][0].frame.planes
        for name, flags in {"a": [], "b": ["--limit", 1, "--workers", 1], "c": ["--seed", 1]}.items()
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_camera_file_gives_its_levels_and_filter(photos, tmp_path):
    write_dng(tmp_path / "mine.dng", np.full((64, 64), 300, np.uint16), white_level=4000, black_level=256, cfa="GBRG")
    frame = simulate(photos, "out", "--sensors", tmp_path / "mine.dng")[1][0].frame
    assert (frame.cfa, frame.black_level[0], frame.white_level) == ("GBRG", 256, 4000)


def test_voc_labels(tmp_path):
    write_picture(tmp_path / "voc/JPEGImages/a.jpg")
    box = "<bndbox><xmin>5</xmin><ymin>5</ymin><xmax>20</xmax><ymax>20</ymax></bndbox>"
    text = f"<annotation><filename>a.jpg</filename><object><name>dog</name>{box}</object></annotation>"
    (tmp_path / "voc/a.xml").write_text(text)
    info, samples = simulate(tmp_path / "voc", "out", "--sensors", "12bit")
    assert info.class_names == ("dog",) and samples[0].frame.white_level == 4095 and len(samples[0].labels.boxes) == 1


def test_pictures_can_be_added_but_other_exposures_never_replace_a_dataset(photos):
    simulate(photos, "out", "--brightness", 80)
    with pytest.raises(SystemExit, match=r"made with --brightness \[80"):
        simulate(photos, "out", "--brightness", 800, "--configs", "srgb")
    assert "srgb" in simulate(photos, "out", "--configs", "srgb")[0].configs


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--sensors", "nikkon"], "did you mean 'nikon'"),
        (["--sensors", "32bit"], "white level"),
        (["--black-level", 70000], "black level"),
        (["--cfa", "RGBX"], "filter order"),
        ([], r"0\.jpg.*no picture of that name"),
    ],
)
def test_bad_input_is_named(photos, flags, message):
    (photos / "images/0.jpg").unlink()
    with pytest.raises(SystemExit, match=message):
        simulate(photos, "out", *flags)
