"""Detection at full resolution: overlapping tiles for small objects, and the whole frame for large ones."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import torch
from torchvision.ops import batched_nms

from rawdet_hf.data.slicing import tile_starts
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.inference.options import TILE_OVERLAP, TILE_SIDE
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.ops.boxes import iou
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.readouts import Planes
from rawdet_hf.sensor.resizing import crop_frame
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.threads import default_workers, prefetched

EDGE_SHARE = 0.01  # a box that ends this near to a seam, as a share of the tile's side, is cut by it
SAME_IOU = 0.5
DOUBLE_IOU = 0.5
TRUSTED_SHARE = 0.5  # an uncut box stands for its object if it scores this share of the object's best
MAX_TILES = 4096


class View(NamedTuple):
    window: np.ndarray  # xyxy, in the frame's pixels
    found: Prediction  # in the frame's pixels too
    blur: float = 0.0  # by which its edges may be off


def join_views(tiles: Sequence[View], whole: View, overlap: int) -> Prediction:
    """Boxes of two views are one object if they agree on the part of the frame that both views see.

    A last suppression removes the doubles that a detector without one of its own leaves within a view.
    """
    # What is shorter than the overlap lies wholly in some tile, and is seen better there.
    is_large = (whole.found.boxes[:, 2:] - whole.found.boxes[:, :2]).max(1) >= overlap
    views = [*(_without_slivers(tile, whole.window, overlap) for tile in tiles), _kept(whole, is_large)]
    boxes, scores, classes = (np.concatenate(parts) for parts in zip(*(view.found for view in views), strict=True))
    is_cut = np.concatenate([_cut_edges(view, whole.window).any(1) for view in views])

    groups = _groups(views)
    joined, leaders = np.zeros((len(groups), 4), np.float32), np.zeros(len(groups), int)
    for number, members in enumerate(groups):
        leaders[number] = best = members[scores[members].argmax()]
        uncut = members[~is_cut[members] & (scores[members] >= TRUSTED_SHARE * scores[best])]
        if len(uncut):
            joined[number] = boxes[uncut[scores[uncut].argmax()]]
        else:
            joined[number] = np.concatenate([boxes[members, :2].min(0), boxes[members, 2:].max(0)])
    found = Prediction(joined, scores[leaders], classes[leaders])
    kept = batched_nms(*map(torch.from_numpy, found), DOUBLE_IOU).numpy()
    return Prediction(*(values[kept] for values in found))


def _cut_edges(view: View, frame: np.ndarray) -> np.ndarray:
    """N×4: the sides of each box that lie on a seam. The frame's own border cuts nothing."""
    margin = EDGE_SHARE * (view.window[2:] - view.window[:2]).max()
    return (abs(view.found.boxes - view.window) <= margin) & (view.window != frame)


def _without_slivers(tile: View, frame: np.ndarray, overlap: int) -> View:
    """Drops cut boxes that lie within the overlap: the next tile sees all of that, and what follows."""
    margin = EDGE_SHARE * (tile.window[2:] - tile.window[:2]).max()
    depths = abs(np.roll(tile.found.boxes, 2, axis=1) - tile.window)  # from each seam to the box's far side
    return _kept(tile, ~(_cut_edges(tile, frame) & (depths < overlap - 2 * margin)).any(1))


def _kept(view: View, kept: np.ndarray) -> View:
    return view._replace(found=Prediction(*(values[kept] for values in view.found)))


def _groups(views: Sequence[View]) -> list[np.ndarray]:
    """The indices of each object's boxes, at most one from a view. The strongest agreements are honoured first."""
    view_of = [number for number, view in enumerate(views) for _ in view.found.scores]
    groups = [{view: index} for index, view in enumerate(view_of)]
    for _, first, second in sorted(_agreements(views), reverse=True):
        if groups[first].keys().isdisjoint(groups[second]):
            groups[first].update(groups[second])
            for index in list(groups[second].values()):
                groups[index] = groups[first]
    return [np.array(list(group.values())) for group in {id(group): group for group in groups}.values()]


def _agreements(views: Sequence[View]) -> Iterator[tuple[float, int, int]]:
    """The strength and the two indices of each pair of boxes that may be one object."""
    starts = np.cumsum([0, *(len(view.found.scores) for view in views)]).tolist()
    windows = np.array([view.window for view in views])
    meet = (windows[:, None, :2] < windows[:, 2:]).all(2)
    for first, second in zip(*np.triu(meet & meet.T, 1).nonzero(), strict=True):
        low, high = windows[[first, second], :2].max(0), windows[[first, second], 2:].min(0)
        one, other = views[first].found, views[second].found
        slack = np.array([-1, -1, 1, 1]) * max(views[first].blur, views[second].blur)  # or a thin object counts twice
        shared = [
            torch.from_numpy((found.boxes + slack).clip(np.tile(low, 2), np.tile(high, 2))) for found in (one, other)
        ]
        overlaps = iou(shared[0][:, None], shared[1]).numpy()
        for row, column in np.argwhere((overlaps >= SAME_IOU) & (one.classes[:, None] == other.classes)).tolist():
            strength = overlaps[row, column] * one.scores[row] * other.scores[column]
            yield float(strength), starts[first] + row, starts[second] + column


class TiledPredictor(Predictor):
    """Each tile is resized as a frame would be. `side` and `overlap` are in pixels of the full-size picture."""

    def __init__(self, plain: Predictor, side: int = TILE_SIDE, overlap: int = TILE_OVERLAP) -> None:
        super().__init__(plain.model, plain.processor, plain.precision, 1)  # one frame's tiles fill the batches
        self.plain, self.side, self.overlap = plain, side, overlap
        self._full: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()  # the scores of such frames

    @property
    def settings(self) -> dict[str, int | str]:
        return {**self.plain.settings, "tile_size": self.side, "tile_overlap": self.overlap}

    def is_full(self, found: Prediction) -> bool:
        return id(found.scores) in self._full

    def bits_sent(self, size: tuple[int, int], planes: Planes) -> int:
        """Each tile is read out, and so is the whole frame. Under `full`, the host cuts the tiles from the codes."""
        windows, whole = self.windows(size), self.plain.bits_sent(size, planes)
        if len(windows) == 1 or self.processor.readout == "full":
            return whole
        tile = windows[0][2:]
        share = [side * part // full for side, part, full in zip(planes.size, tile, size, strict=True)]
        return whole + len(windows) * self.plain.bits_sent(tile, planes._replace(size=share))

    def fit(self, frame: RawFrame) -> RawFrame:
        return frame

    def __call__(
        self, frames: Sequence[RawFrame], threshold: float = 0.0, whole: RawFrame | None = None
    ) -> list[Prediction]:
        return [self._detect(frame, threshold) for frame in frames]

    def windows(self, size: tuple[int, int]) -> list[tuple[int, int, int, int]]:
        """Each tile's top, left, height and width."""
        starts = [tile_starts(length, self.side, self.overlap) for length in size]
        if (count := len(starts[0]) * len(starts[1])) > MAX_TILES:
            raise RawDetError(
                f"a {size[1]}×{size[0]} frame makes {count} tiles of {self.side} pixels, over the limit of "
                f"{MAX_TILES}; choose a larger --tile-size"
            )
        return [(top, left, min(self.side, size[0]), min(self.side, size[1])) for top, left in product(*starts)]

    def _detect(self, frame: RawFrame, threshold: float) -> Prediction:
        windows, whole = self.windows(frame.size), self.plain.fit(frame)
        if len(windows) == 1:
            return self._noted(*self.plain([whole], threshold) * 2)

        def load(batch: Sequence[tuple[int, int, int, int]]) -> list[RawFrame]:
            return [self.plain.fit(crop_frame(frame, *window)) for window in batch]

        lowest = TRUSTED_SHARE * threshold  # a weaker box may still complete a stronger one
        step, found = self.plain.batch_size, []
        for tiles in prefetched(load, (windows[i : i + step] for i in range(0, len(windows), step)), default_workers()):
            found += self.plain(tiles, lowest, whole)
        views = [
            View(
                np.array([left, top, left + width, top + height]),
                tile._replace(boxes=tile.boxes + np.array([left, top] * 2, np.float32)),
            )
            for (top, left, height, width), tile in zip(windows, found, strict=True)
        ]
        border = np.concatenate([views[0].window[:2], views[-1].window[2:]])  # an odd last row or column is in no tile
        half_pixel = frame.size[0] / whole.input_size[0] / 2
        joined = join_views(views, View(border, self.plain([whole], lowest)[0], half_pixel), self.overlap)
        return self._noted(_above(joined, threshold), *(_above(tile, threshold) for tile in found))

    def _noted(self, found: Prediction, *tiles: Prediction) -> Prediction:
        if any(map(self.plain.is_full, tiles)):
            self._full[id(found.scores)] = found.scores
        return found


def _above(found: Prediction, threshold: float) -> Prediction:
    return Prediction(*(values[found.scores > threshold] for values in found))
