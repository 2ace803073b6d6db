import json

import pytest
from PIL import Image

from rawdet_hf.cli.main import main
from rawdet_hf.data.sources.demo import write_scenes


def stats(source, tmp_path, *options):
    main(["stats", str(source), "--json", str(tmp_path / "result.out"), *map(str, options)])
    return json.loads((tmp_path / "result.out").read_text(encoding="utf-8"))


def write_coco(path, names, boxes, **image):
    document = {
        "images": [{"id": "a", "file_name": "a.jpg", **image}],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "annotations": [{"image_id": "a", "category_id": number, "bbox": box} for number, box in boxes],
    }
    path.write_text(json.dumps(document))
    return path


def test_a_prepared_dataset_gives_tables_plots_and_a_sheet(tmp_path, capsys):
    write_scenes(tmp_path / "scenes", train=6, test=2)
    main(["prepare", "rawdet7", str(tmp_path / "scenes"), "--out", str(tmp_path / "data"), "--configs", "raw", "srgb"])
    result = stats(tmp_path / "data", tmp_path, "--out", tmp_path / "report")

    written = [json.loads(path.read_text())["annotations"] for path in (tmp_path / "scenes").rglob("*.json")]
    assert (result["images"], result["boxes"]) == (8, sum(map(len, written)))
    assert len(result["per_sensor"]) == 5
    day, night = (result["per_tag"][tag]["brightness"] for tag in ("day", "night"))
    assert max(night["srgb"]) < min(day["srgb"])
    assert len(day["raw"]) + len(night["raw"]) == 8
    assert (tmp_path / "report/statistics.txt").read_text(encoding="utf-8") in capsys.readouterr().out
    for name in ("statistics.png", "frames.jpg"):
        with Image.open(tmp_path / "report" / name) as picture:
            assert picture.width > 1000


def test_a_folder_of_coco_files_merges_classes_by_name(tmp_path):
    write_coco(tmp_path / "train.json", ["car", "bus"], [(1, [0, 0, 5, 5]), (0, [0, 0, 0, 5])])
    write_coco(tmp_path / "val.JSON", ["Bus"], [(0, [0, 0, 5, 5])])
    result = stats(tmp_path, tmp_path)
    assert (result["per_class"], list(result["per_split"])) == ({"car": 0, "bus": 2}, ["train", "val"])
    assert result["notes"] == {"boxes dropped: no width or height": 1}


@pytest.mark.parametrize("names", [[], [r"$\nope{$" + "\x1b[2J"]])
def test_no_boxes_no_sizes_and_odd_names_still_plot(tmp_path, capsys, names):
    labels = write_coco(tmp_path / "a.json", names, [(0, [0, 0, 5, 5])], tag=names)
    assert stats(labels, tmp_path, "--out", tmp_path / "report")["boxes"] == len(names)
    assert (tmp_path / "report/statistics.png").is_file()
    assert "\x1b" not in capsys.readouterr().out


def test_the_label_file_is_never_overwritten(tmp_path):
    labels = write_coco(tmp_path / "a.json", ["car"], [])
    before = labels.read_bytes()
    with pytest.raises(SystemExit, match="is no earlier result"):
        main(["stats", str(labels), "--json", str(labels)])
    assert labels.read_bytes() == before


@pytest.mark.parametrize(("name", "message"), [("", "not a prepared dataset"), ("gone.json", "no such file")])
def test_other_sources_are_refused(tmp_path, name, message):
    with pytest.raises(SystemExit, match=message):
        main(["stats", str(tmp_path / name)])


@pytest.mark.parametrize(
    ("name", "images", "boxes"),
    [("nod/raw_new_Nikon750_val.json", 400, 2720), ("lod/all_dark-val.json", 446, 2047), ("pascalraw-voc", 10, 14)],
)
def test_real_label_files(outside_data, tmp_path, name, images, boxes):
    result = stats(outside_data / "labels" / name, tmp_path)
    assert (result["images"], result["boxes"], sum(result["per_class"].values())) == (images, boxes, boxes)
