import numpy as np
from hypothesis import given, strategies as st
from PIL import Image

from rawdet_hf.data.labels.types import box_areas, intersections, xywh_to_corners
from rawdet_hf.tools.describe.marks import MIN_MARK_PIXELS, crop_object, draw_marks, place_marks

SIZE = (1200, 1600)
BOX = st.tuples(st.integers(0, 1200), st.integers(0, 800), st.integers(2, 400), st.integers(2, 400))


@given(st.lists(BOX, min_size=1, max_size=8))
def test_marks_stay_inside_and_hide_neither_each_other_nor_an_object(boxes):
    boxes = xywh_to_corners(np.array(boxes))
    squares = place_marks(boxes, SIZE).squares
    assert (squares >= 0).all() and (squares <= SIZE[::-1] * 2).all()
    assert (np.triu(intersections(squares, squares), 1) == 0).all()
    assert (intersections(squares, boxes) / box_areas(boxes)).max() < 0.15


def test_a_large_object_carries_its_mark_and_a_small_one_has_it_beside():
    boxes = np.array([[200, 200, 800, 800], [1200, 500, 1230, 560]], np.float32)
    squares = place_marks(boxes, SIZE).squares
    assert squares[0].tolist() == [480, 480, 520, 520]
    assert intersections(squares, boxes)[1].sum() == 0
    assert intersections(squares + np.array([-20, -20, 20, 20]), boxes)[1, 1] > 0


def test_marks_fall_at_the_same_legible_place_at_any_resolution():
    marks = place_marks(np.array([[200, 200, 800, 800]], np.float32), SIZE)
    for width in (1600, 800, 200):
        plain = Image.new("RGB", (width, width * 3 // 4), "white")
        marked = draw_marks(plain, marks)
        rows, columns = np.nonzero(np.asarray(marked).min(2) < 255)
        extent = np.array([columns.min(), rows.min(), columns.max(), rows.max()])
        assert np.allclose(extent * 1600 / marked.width, marks.squares[0], atol=2)
        assert (
            np.ptp(columns) >= MIN_MARK_PIXELS and np.ptp(np.asarray(marked), axis=2).max() > 150
        )  # a coloured number
        assert np.asarray(plain).min() == 255


def test_a_crop_shows_its_object_unstretched():
    picture = Image.new("RGB", (800, 600), "blue")
    picture.paste("red", (100, 100, 200, 400))
    crop = np.asarray(crop_object(picture, place_marks(np.array([[200, 200, 400, 800.0]]), SIZE), 0))
    rows, columns = np.nonzero(crop[..., 0])
    assert crop.shape == (360, 360, 3) and (np.ptp(rows), np.ptp(columns)) == (299, 99)
