"""What a caller says about counts that do not describe themselves, and the largest input that is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rawdet_hf.sensor.bayer import BAYER_ORDERS
from rawdet_hf.sensor.protocols import CALIBRATED, Protocol
from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.kinds import HeightAndWidth, Positive, Weight
from rawdet_hf.utils.options import Options, option

BlackLevel = float | Sequence[float] | np.ndarray
# No filter has this order, but AODRaw's slices stack their planes so, and RAWDet-7's authors read Zurich so.
STACKED_ORDER = "RGBG"
MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 4 * 2**30


@dataclass
class Layout:
    protocol: Protocol
    shape: tuple[int, int] | None = None
    cfa: str | None = None
    black_level: BlackLevel | None = None
    white_level: float | None = None
    orientation: int | None = None

    def __post_init__(self) -> None:
        if self.cfa is not None:
            self.cfa = self.cfa.strip().upper()
            if self.cfa not in (*BAYER_ORDERS, STACKED_ORDER):
                raise unknown_name("filter order", self.cfa, BAYER_ORDERS)
        if self.shape is not None and (len(self.shape) != 2 or min(self.shape) < 2):
            raise RawDetError(f"the shape cannot be {self.shape}; give the mosaic's height and width")
        if self.black_level is not None and np.size(self.black_level) not in (1, 4):
            raise RawDetError(f"the black level cannot be {self.black_level}; give one, or four as R, G, G, B")

    def levels(self, black: BlackLevel, white: float) -> tuple[np.ndarray, float]:
        """Four black levels and a white one: the caller's where given, else those passed here."""
        given_black = black if self.black_level is None else self.black_level
        blacks = np.resize(np.asarray(given_black, np.float32), 4)
        white = float(white if self.white_level is None else self.white_level)
        if not 0 <= blacks.min() <= blacks.max() < white < np.inf:
            raise RawDetError(f"black level {blacks.max():g} with white level {white:g}; give 0 ≤ black < white")
        return blacks, white


@dataclass(kw_only=True)
class SensorOptions(Options):
    cfa: str | None = option(
        None, "filter order, such as RGGB, of files that do not record it or of a simulated sensor"
    )
    black_level: Weight | None = option(None, "black level, likewise")
    white_level: Positive | None = option(None, "white level, likewise")


@dataclass(kw_only=True)
class LayoutOptions(SensorOptions):
    shape: HeightAndWidth = option(None, "height and width of headerless files")

    @property
    def layout(self) -> dict[str, Any]:
        """As `read_raw` takes it."""
        return self.values_of(LayoutOptions)

    def check(self) -> None:
        super().check()
        Layout(CALIBRATED, **self.layout).levels(0, 2.0**64)


def check_pixels(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise RawDetError(f"{width}×{height} is over the limit of {MAX_PIXELS // 10**6} megapixels; crop or shrink it")


def check_file_size(size: int) -> None:
    if size == 0:
        raise RawDetError("the file is empty; copy or download it again")
    if size > MAX_FILE_BYTES:
        raise RawDetError(f"the file is over the limit of {MAX_FILE_BYTES // 2**30} GiB; store one frame to a file")
