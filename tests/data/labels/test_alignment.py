import pytest
from hypothesis import given, strategies as st

from rawdet_hf import RawDetError
from rawdet_hf.data.labels.alignment import fit_labels
from rawdet_hf.data.labels.coco import Box, make_labels
from rawdet_hf.data.labels.types import Notes


def fitted(box, drawn_at, size):
    return fit_labels(make_labels(0, "a", drawn_at, [Box(box, 0)], Notes()), size, Notes())


@pytest.mark.parametrize(
    ("drawn_at", "size", "expected"),
    [
        ((2624, 3936), (2640, 3968), [116, 108, 216, 208]),  # NOD's Nikon
        ((3648, 5472), (3672, 5496), [112, 112, 212, 212]),  # NOD's Sony
        ((3672, 5496), (3648, 5472), [88, 88, 188, 188]),
        ((400, 600), (4012, 6034), [1005.67, 1003, 2011.33, 2006]),  # PASCALRAW
        ((400, 600), (480, 720), [120, 120, 240, 240]),
        ((0, 0), (480, 720), [100, 100, 200, 200]),
    ],
)
def test_a_border_shifts_boxes_and_another_size_scales_them(drawn_at, size, expected):
    assert fitted([100, 100, 200, 200], drawn_at, size).boxes[0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("drawn_at", [(6000, 4000), (640, 640), (1080, 1920)])
def test_another_shape_is_refused_with_both_sizes(drawn_at):
    with pytest.raises(RawDetError, match=f"{drawn_at[1]}×{drawn_at[0]}.*6000×4000"):
        fitted([1, 1, 2, 2], drawn_at, (4000, 6000))


@given(st.integers(400, 9000), st.floats(0.5, 2), st.floats(1.5, 10))
def test_a_box_keeps_its_place_in_any_shrunken_copy(height, aspect, scale):
    size = (height, round(height * aspect))
    small = (round(size[0] / scale), round(size[1] / scale))
    labels = fitted([0, 0, small[1] / 2, small[0]], small, size)
    assert labels.boxes[0] == pytest.approx([0, 0, size[1] / 2, size[0]], abs=0.01)
    assert labels.areas[0] == pytest.approx(size[0] * size[1] / 2)
