import math

from hypothesis import given, strategies as st

from rawdet_hf.data.labels.coco import Box, make_labels
from rawdet_hf.data.labels.types import Notes
from rawdet_hf.data.slicing import cut_tiles, tile_starts


def test_the_authors_windows():
    assert tile_starts(6000, 1280, 300) == [0, 980, 1960, 2940, 3920, 4720]
    assert tile_starts(4000, 1280, 300) == [0, 980, 1960, 2720]
    assert tile_starts(900, 1280, 300) == [0]


@given(st.integers(640, 6000))
def test_tiles_cover_the_frame_in_whole_quads(half):
    starts = tile_starts(2 * half, 1280, 300)
    assert len(starts) == math.ceil((2 * half - 1280) / 980 + 1)
    assert starts[-1] + 1280 == 2 * half and not any(start % 2 for start in starts)


def test_a_box_under_two_fifths_inside_is_a_crowd():
    boxes = [Box([1240, 10.5, 1340, 20.5], 0), Box([1241, 0, 1341, 10], 1), Box([1280, 0, 1380, 10], 2)]
    labels = make_labels(0, "7.ARW", (1280, 2260), boxes, Notes())
    (_, _, first), (top, left, second) = cut_tiles(labels, 1280, 300, whole_pixels=False)
    assert (first.classes.tolist(), first.is_crowd.tolist(), first.areas.tolist()) == (
        [0, 1],
        [False, True],
        [400, 390],
    )
    assert (top, left, second.file_name) == (0, 980, "7__1280__980___0.ARW")
    assert second.boxes[0].tolist() == [260, 10.5, 360, 20.5] and not second.is_crowd.any()

    _, _, published = next(cut_tiles(labels, 1280, 300, whole_pixels=True))
    assert (published.boxes[0].tolist(), published.areas[0]) == ([1240, 10, 1279, 20], 390)
