"""One exposure, as sensor counts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class RawFrame:
    """Upright colour planes and the levels that give their counts a meaning.

    A Bayer mosaic gives planes of half its size. A picture that has all three colours at every pixel
    (a linear DNG, a demosaiced frame, an sRGB picture) repeats its green plane.
    """

    planes: np.ndarray  # 4×h×w as R, G, G, B: unsigned integers, or float32 where the source holds fractions
    black_level: np.ndarray  # 4, one for each plane
    white_level: float
    size: tuple[int, int]  # height and width of the upright, full-size picture that the planes cover
    is_mosaic: bool = True  # the planes are a Bayer filter's photosites, so they can be demosaiced
    is_srgb: bool = False  # a finished picture, not linear counts
    protocol: str = "calibrated"
    sensor: str | None = None
    time_of_day: str | None = None  # "day" or "night"
    sampling: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # the planes' size before and after "nearest"
    cfa: str = "RGGB"  # a mosaic's upright top-left quad, in reading order; the first green plane shares red's rows
    white_balance: np.ndarray | None = None  # the gains of red, green and blue that the file states
    colour_matrix: np.ndarray | None = None  # 3×3, from balanced colours to linear sRGB
    readout: str = "full"  # what made the planes of the sensor's photosites
    fraction_bits: int = 0  # float planes that are to be stored hold multiples of 2 to the minus this
    picture_size: tuple[int, int] | None = None  # what a model averages the planes to, if it reads them all

    @property
    def input_size(self) -> tuple[int, ...]:
        """Of the picture that a model makes of it."""
        return self.picture_size or self.planes.shape[1:]

    @property
    def is_whole(self) -> bool:
        return holds_every_photosite(self.distinct_size, self.size, self.is_mosaic)

    @property
    def distinct_size(self) -> tuple[int, ...]:
        """The planes' height and width, less the rows and columns that are copies made by enlarging."""
        size = self.planes.shape[1:]
        return tuple(map(min, *self.sampling)) if self.sampling and self.sampling[1] == size else size


def holds_every_photosite(planes: Sequence[int], size: Sequence[int], is_mosaic: bool) -> bool:
    return tuple(planes) == tuple(side // (2 if is_mosaic else 1) for side in size)
