import json

import pytest

from rawdet_hf.tools.annotate.label_changes import compare_files
from rawdet_hf.utils.errors import RawDetError


def write(path, frames, side=100):
    """`frames` maps a file's name to its boxes as (class, xywh) or (class, xywh, iscrowd)."""
    names = sorted({box[0] for boxes in frames.values() for box in boxes})
    document = {
        "images": [{"id": name, "file_name": name, "width": side, "height": side} for name in frames],
        "categories": [{"id": name, "name": name} for name in names],
        "annotations": [
            {"image_id": name, "category_id": box[0], "bbox": box[1], "iscrowd": len(box) > 2}
            for name, boxes in frames.items()
            for box in boxes
        ],
    }
    path.write_text(json.dumps(document))
    return path


def test_added_missing_and_relabelled_at_another_size(tmp_path):
    old = [
        ("car", [0, 0, 20, 20]),
        ("person", [30, 0, 20, 20]),
        ("car", [60, 0, 20, 20]),
        ("person", [0, 50, 99, 50], 1),
    ]
    new = [
        ("Car", [0, 0, 200, 190]),
        ("Car", [0, 0, 190, 190]),
        ("bus", [300, 0, 200, 200]),
        ("person", [0, 600, 90, 90]),
    ]
    result = compare_files(
        write(tmp_path / "old.json", {"dir\\A.jpg": old, "b.jpg": old}),
        write(tmp_path / "new.json", {"a.NEF": new}, 1000),
    )
    counts = [result[name] for name in ("frames", "frames_only_in_old", "agreed", "added", "missing", "relabelled")]
    assert counts == [1, 1, 1, 1, 1, 1]
    assert (result["precision"], result["recall"]) == (1 / 3, 1 / 3)
    assert (result["per_class"]["car"]["precision"], result["per_class"]["bus"]["recall"]) == (0.5, None)
    change = {"file_name": "a.NEF", "change": "relabelled", "box": [30, 0, 50, 20], "old": "person", "new": "bus"}
    assert change in result["changes"] and len(result["changes"]) == 3


def test_a_rider_and_a_bicycle_in_one_place_are_not_relabelled(tmp_path):
    old = write(
        tmp_path / "old.json", {"a.jpg": [("person", [0, 0, 20, 20]), ("bicycle", [0, 2, 20, 20])], "b.jpg": []}
    )
    new = write(
        tmp_path / "new.json", {"a.jpg": [("bicycle", [0, 0, 20, 20]), ("person", [0, 2, 20, 20])], "b.jpg": []}
    )
    assert compare_files(old, new)["changes"] == []


def test_files_of_other_frames_are_refused(tmp_path):
    with pytest.raises(RawDetError, match="no frame in common"):
        compare_files(write(tmp_path / "old.json", {"a.jpg": []}), write(tmp_path / "new.json", {"b.jpg": []}))
