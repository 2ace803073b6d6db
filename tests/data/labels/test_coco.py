import json

import numpy as np
import pytest
from hypothesis import given, strategies as st
from support.downloads import SIZE, coco, write_json

from rawdet_hf import RawDetError
from rawdet_hf.data.labels.coco import read_coco, score_of
from rawdet_hf.data.labels.voc import read_voc

ONE_CAR = coco({"a.NEF": (SIZE, [("car", [1, 2, 3, 4])])})


def test_unusable_boxes_are_dropped_and_counted(tmp_path):
    boxes = [("car", box) for box in ([1, 2, 3, 4], [5, 5, 0, 9], [5, 5, -2, -2], [float("nan"), 1, 2, 3], [])]
    document = coco({"a.NEF": (SIZE, boxes)})
    document["annotations"] += [{"image_id": 7, "category_id": 0}, {"image_id": "0", "category_id": 9}]
    content = read_coco(write_json(tmp_path / "a.json", document))
    assert content.labels[0].boxes.tolist() == [[1, 2, 4, 6]]
    assert content.notes == {
        "boxes dropped: no width or height": 3,
        "annotations dropped: no box": 1,
        "boxes dropped: their image is not listed": 1,
        "boxes dropped: their category is not listed": 1,
    }


def test_ignore_regions_are_crowds_of_every_class(tmp_path):
    boxes = [("ignore", [0, 0, 9, 9]), ("car", [0, 0, 9, 9], {"ignore": 1}), ("car", [0, 0, 9, 9], {"area": 50})]
    content = read_coco(write_json(tmp_path / "a.json", coco({"a": (SIZE, boxes)}, ("ignore", "car"))))
    labels = content.labels[0]
    assert content.class_names == ("car",)
    assert (labels.classes.tolist(), labels.is_crowd.tolist()) == ([-1, 0, 0], [True, True, False])
    assert labels.areas.tolist() == [81, 81, 50]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_quoted_numbers(tmp_path, encoding):
    document = coco({"é.NEF": (("48", "64"), [("car", ["1", "2", "3.5", "4"], {"iscrowd": "0"})])})
    (tmp_path / "a.json").write_text(json.dumps(document, ensure_ascii=False), encoding=encoding)
    labels = read_coco(tmp_path / "a.json").labels[0]
    assert (labels.file_name, labels.size, labels.boxes.tolist()) == ("é.NEF", SIZE, [[1, 2, 4.5, 6]])


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([1], "expected form"),
        (ONE_CAR | {"images": ONE_CAR["images"] * 2}, "two images have the id 0"),
        (ONE_CAR | {"annotations": [{"image_id": 0, "category_id": 0, "bbox": [1, 2]}]}, "x, y, width and height"),
        (ONE_CAR | {"images": [{"id": 0}]}, "file_name"),
    ],
)
def test_bad_files_are_named(tmp_path, document, cause):
    with pytest.raises(RawDetError, match=f"a.json.*{cause}"):
        read_coco(write_json(tmp_path / "a.json", document))


@given(st.sampled_from(["bbox", "area", "image_id", "category_id", "iscrowd", "score"]), st.data())
def test_any_value_is_read_or_refused(tmp_path_factory, key, data):
    leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
    value = data.draw(leaves | st.lists(leaves, max_size=5) | st.lists(st.floats(), min_size=4, max_size=4))
    document = ONE_CAR | {"annotations": [ONE_CAR["annotations"][0] | {key: value}]}
    try:
        labels = read_coco(write_json(tmp_path_factory.getbasetemp() / "any.json", document), min_score=0.5).labels[0]
    except RawDetError:
        return
    assert np.isfinite(labels.boxes).all() and (labels.areas > 0).all()


@pytest.mark.parametrize(
    ("score", "value"), [(0.4, 0.4), ([0.4, 0.9], 0.4), (0, 0), ([], 1), (None, 1), ("low", 1), ("0.4", 0.4)]
)
def test_scores(score, value):
    assert score_of(score) == value


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<annotation>", "not valid XML"),
        ("<annotation><object><name>car</name></object></annotation>", "no <bndbox/xmin>"),
        ("<annotation><size><height>4,5</height></size></annotation>", "'4,5'"),
    ],
)
def test_bad_voc_files_are_named(tmp_path, text, cause):
    (tmp_path / "a.xml").write_text(text)
    with pytest.raises(RawDetError, match=f"a.xml.*{cause}"):
        read_voc([tmp_path / "a.xml"])


@pytest.mark.parametrize(
    ("name", "images", "boxes"), [("nod/raw_new_Nikon750_val.json", 400, 2720), ("lod/all_dark-val.json", 446, 2047)]
)
def test_every_box_of_a_real_file_is_kept_or_counted(outside_data, name, images, boxes):
    content = read_coco(outside_data / "labels" / name)
    assert len({labels.image_id for labels in content.labels}) == images
    assert sum(len(labels.boxes) for labels in content.labels) + content.notes.total() == boxes
