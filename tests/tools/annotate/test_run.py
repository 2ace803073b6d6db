import json

import numpy as np
import pytest
from PIL import Image
from support.stock import save_grounding_dino

from rawdet_hf.cli.main import main
from rawdet_hf.data.dataset import open_dataset
from rawdet_hf.sensor.dng import write_dng


@pytest.fixture
def files(tmp_path):
    """A frame with a half-size JPEG, a portrait of the same name without one, and a stray picture."""
    random = np.random.default_rng(0)
    mosaic = random.integers(0, 1024, (128, 192), dtype=np.uint16)
    (tmp_path / "in/turned").mkdir(parents=True)
    write_dng(tmp_path / "in/a.DNG", mosaic, white_level=1023, black_level=0)
    write_dng(tmp_path / "in/turned/a.DNG", mosaic, white_level=1023, black_level=0, orientation=6)
    for name in ("A.JPG", "stray.jpg"):
        Image.fromarray(random.integers(0, 256, (64, 96, 3), np.uint8)).save(tmp_path / "in" / name)
    return tmp_path / "in"


def annotate(files, model, *more):
    main(["annotate", *map(str, [files, "--model", model, "--short-side", 64, "--threshold", 0, *more])])


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def test_the_labels_go_into_prepare_coco(files, stock_detr, tmp_path):
    annotate(files, stock_detr)
    labels = read(files / "train.json")
    images = [(image["file_name"], image["width"], image["height"]) for image in labels["images"]]
    assert images == [("a.DNG", 96, 64), ("turned/a.DNG", 128, 192)]
    assert [path.name for path in (files / "train-sheets").iterdir()] == ["sheet-0001.jpg"]

    main(["prepare", "coco", str(files), "--out", str(tmp_path / "data"), "--configs", "raw"])
    dataset = open_dataset(tmp_path / "data", "train")
    assert dataset.info.labelling_models == (stock_detr.name,)
    assert sum(len(frame.boxes) for frame in dataset.labels) == len(labels["annotations"]) > 0
    assert np.allclose(dataset.labels[0].boxes[0, :2], np.multiply(labels["annotations"][0]["bbox"][:2], 2))


def test_labels_are_not_overwritten_and_can_be_compared(files, stock_detr, tmp_path, capsys):
    annotate(files, stock_detr, "--max-overlap", 1)
    before = read(files / "train.json")
    with pytest.raises(SystemExit, match="--overwrite"):
        annotate(files, stock_detr)
    with pytest.raises(SystemExit, match="cannot hold both"):
        annotate(files, stock_detr, "--overwrite", "--compare", files / "train.json")
    assert read(files / "train.json") == before

    scores = sorted(entry["score"] for entry in before["annotations"])
    outputs = ["--out", tmp_path / "new.json", "--compare", files / "train.json", "--json", tmp_path / "changes.json"]
    annotate(files, stock_detr, "--max-overlap", 1, "--threshold", scores[-1] - 0.0001, *outputs)
    changes = read(tmp_path / "changes.json")
    assert changes["precision"] == 1 and 0 < changes["missing"] == len(scores) - changes["agreed"] < len(scores)
    capsys.readouterr()
    main(["annotate", "--compare", str(tmp_path / "new.json"), str(files / "train.json")])
    assert capsys.readouterr().out.splitlines()[2].split()[4] == str(changes["missing"])  # now they are added


def test_an_open_vocabulary_detector_takes_any_class_and_a_bad_file_costs_only_itself(files, tmp_path, capsys):
    (files / "broken.NEF").write_bytes(b"not a camera file")
    with pytest.raises(SystemExit, match="1 of the files"):
        annotate(files, save_grounding_dino(tmp_path / "dino"), "--classes", "forklift", "pallet", "--short-side", 128)
    labels = read(files / "train.json")
    assert [category["name"] for category in labels["categories"]] == ["forklift", "pallet"]
    assert len(labels["images"]) == 2 and labels["annotations"] and "broken.NEF" in capsys.readouterr().err
