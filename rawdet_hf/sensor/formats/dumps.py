"""Headerless dumps: rows of little-endian counts and nothing else."""

import numpy as np

from rawdet_hf.sensor.formats.layout import check_pixels
from rawdet_hf.utils.errors import RawDetError

_COMPARED_PAIRS = 4096
_SMALLEST_CHECKED_SIDE = 64


def dump_counts(content: bytearray, size: int, shape: tuple[int, int]) -> np.ndarray | None:
    """None where `size` bytes do not fit `shape`. `content` must have a spare byte after them."""
    height, width = shape
    depth, rest = divmod(size, height * width)
    if rest or depth not in (1, 2, 3):
        return None
    check_pixels(height, width)
    counts: np.ndarray
    if depth == 3:
        counts = np.ndarray(height * width, "<u4", content, strides=(3,)) & 0xFFFFFF  # words that overlap by a byte
    else:
        counts = np.ndarray(height * width, f"<u{depth}", content)
    if _is_swapped(counts, height, width):
        raise RawDetError(f"its rows are {height} long, not {width}; give the height first: --shape={width},{height}")
    return counts.reshape(height, width)


def _is_swapped(counts: np.ndarray, height: int, width: int) -> bool:
    """Width × height fits the file too, but only the true row length puts similar photosites above each other."""
    if min(height, width) < _SMALLEST_CHECKED_SIDE:
        return False
    starts = np.random.default_rng(0).integers(len(counts) - 2 * max(height, width), size=_COMPARED_PAIRS)

    def roughness(row_length: int) -> float:
        return float(np.abs(counts[starts].astype(np.int64) - counts[starts + 2 * row_length]).mean())

    return 2 * roughness(height) < min(roughness(width), roughness(height * 3 // 4))
