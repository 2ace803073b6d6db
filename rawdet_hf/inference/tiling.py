"""Detection at full resolution: overlapping tiles for small objects, and the whole frame for large ones."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from rawdet_hf.data.slicing import tile_starts
from rawdet_hf.evaluation.predictions import Prediction
from rawdet_hf.inference.predictor import Predictor
from rawdet_hf.inference.seams import TRUSTED_SHARE, View, join_views
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.resizing import crop_frame
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.threads import default_workers, prefetched

SIDE, OVERLAP = 1280, 300  # AODRaw's slices
MIN_SIDE = 32
MAX_TILES = 4096


def tiled(
    plain: Predictor,
    tile: bool | None = None,
    tile_size: int | None = None,
    tile_overlap: int | None = None,
    batch_size: int | None = None,
) -> Predictor:
    """The predictor that the options ask for. A size or an overlap implies tiling, unless `tile` is False."""
    if not isinstance(tile, bool | None):
        raise RawDetError(f"tile cannot be {tile!r}; pass tile=True, or the side in pixels as tile_size")
    is_wanted = (tile_size, tile_overlap) != (None, None) if tile is None else tile
    return TiledPredictor(plain, tile_size, tile_overlap, batch_size) if is_wanted else plain


class TiledPredictor(Predictor):
    """Each tile is resized as a frame would be. `side` and `overlap` are in pixels of the full-size picture."""

    def __init__(
        self, plain: Predictor, side: int | None = None, overlap: int | None = None, batch_size: int | None = None
    ) -> None:
        super().__init__(plain.model, plain.processor, plain.precision)
        side = SIDE if side is None else side
        overlap = side * OVERLAP // SIDE if overlap is None else overlap
        if side < MIN_SIDE:
            raise RawDetError(f"--tile-size cannot be {side}; choose {MIN_SIDE} pixels or more")
        if not 0 < overlap <= side // 2:
            raise RawDetError(f"--tile-overlap cannot be {overlap}; choose 1 to {side // 2} pixels, half of a tile")
        self.side, self.overlap = side + side % 2, overlap + overlap % 2  # whole Bayer quads
        self.plain, self.tiles_per_batch = plain, batch_size or plain.default_batch_size

    @property
    def default_batch_size(self) -> int:
        return 1  # one frame's tiles fill the batches

    @property
    def settings(self) -> dict[str, int | str]:
        return {**self.plain.settings, "tile_size": self.side, "tile_overlap": self.overlap}

    def fit(self, frame: RawFrame) -> RawFrame:
        return frame

    def predict(self, frames: Sequence[RawFrame], threshold: float, whole: RawFrame | None = None) -> list[Prediction]:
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
            return self.plain([whole], threshold)[0]

        def load(batch: Sequence[tuple[int, int, int, int]]) -> list[RawFrame]:
            return [self.plain.fit(crop_frame(frame, *window)) for window in batch]

        lowest = TRUSTED_SHARE * threshold  # a weaker box may still complete a stronger one
        step, found = self.tiles_per_batch, []
        for tiles in prefetched(load, (windows[i : i + step] for i in range(0, len(windows), step)), default_workers()):
            found += self.plain.predict(tiles, lowest, whole)
        views = [
            View(
                np.array([left, top, left + width, top + height]),
                tile._replace(boxes=tile.boxes + np.array([left, top] * 2, np.float32)),
            )
            for (top, left, height, width), tile in zip(windows, found, strict=True)
        ]
        border = np.concatenate([views[0].window[:2], views[-1].window[2:]])  # an odd last row or column is in no tile
        joined = join_views(views, View(border, self.plain([whole], lowest)[0]), self.overlap)
        return Prediction(*(values[joined.scores > threshold] for values in joined))
