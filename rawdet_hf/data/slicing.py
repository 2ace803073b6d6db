"""AODRaw's sliced setting: overlapping tiles, cut from whole frames as they are read."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import PurePosixPath

import numpy as np

from rawdet_hf.data.labels.types import Labels, box_areas, clip_boxes, select

MIN_SHARE_INSIDE = 0.4  # a box with less of its area in a tile is a crowd there


def tile_starts(length: int, side: int, overlap: int) -> list[int]:
    """The last tile lies flush with the edge. Starts are even, so that tiles hold whole Bayer quads."""
    last = max(length - side, 0) // 2 * 2
    return [*range(0, last, side - overlap), last]


def cut_tiles(labels: Labels, side: int, overlap: int, *, whole_pixels: bool) -> Iterator[tuple[int, int, Labels]]:
    """Each tile's top, left and labels. `whole_pixels` truncates boxes and keeps them off the last row and column."""
    height, width = labels.size
    size, name, areas = (min(side, height), min(side, width)), PurePosixPath(labels.file_name), box_areas(labels.boxes)
    for left, top in product(tile_starts(width, side, overlap), tile_starts(height, side, overlap)):
        boxes = clip_boxes(labels.boxes - np.array([left, top] * 2, np.float32), size)
        share = box_areas(boxes) / areas
        if whole_pixels:
            boxes = np.floor(clip_boxes(boxes, (side - 1, side - 1)))
        tile = replace(
            labels,
            file_name=f"{name.stem}__{side}__{left}___{top}{name.suffix}",
            size=size,
            boxes=boxes,
            areas=box_areas(boxes),
            is_crowd=labels.is_crowd | (share < MIN_SHARE_INSIDE),
        )
        yield top, left, select(tile, share > 0)
