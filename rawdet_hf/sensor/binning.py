"""Averaging photosites over the area that a pixel covers."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

_STRIP = 64  # rows made at a time, few enough to stay in the cache
_ROW_BAND, _COLUMN_BAND = 8, 16  # outputs of one matrix product; a wider band would mostly multiply zeros
_MAX_PRODUCTS = 2**18  # above this OpenBLAS starts threads, which would only fight those that load other frames
Band = tuple[slice, slice, np.ndarray]  # outputs, the sources that they cover, and the weights between them


def _weights(old: int, new: int, start: int, stop: int) -> np.ndarray:
    """Each source line's share in each of the means from `start` to `stop`."""
    edges, lines = np.arange(start, stop + 1)[:, None] * old, np.arange(old) * new
    return (np.diff((edges - lines).clip(0, new), axis=0) / old).astype(np.float32)


def binned(planes: np.ndarray, size: Sequence[int], step: float = 0) -> np.ndarray:
    """C×H×W → C×h×w in float32, rounded to multiples of `step` if there is one."""
    count, height, width = planes.shape
    rows, columns = _bands(height, size[0], _ROW_BAND), _bands(width, size[1], _COLUMN_BAND)
    means, strip = np.empty((count, *size), np.float32), np.empty((count, _STRIP, width), np.float32)
    for top in range(0, size[0], _STRIP):
        for target, source, weights in rows[top // _ROW_BAND : (top + _STRIP) // _ROW_BAND]:
            lines, reach = strip[:, target.start - top : target.stop - top], max(1, _MAX_PRODUCTS // weights.size)
            for part in (slice(left, left + reach) for left in range(0, width, reach)):
                np.matmul(weights, planes[:, source, part].astype(np.float32, copy=False), out=lines[..., part])
        finished = means[:, top : top + _STRIP]
        for target, source, weights in columns:
            np.matmul(strip[:, : finished.shape[1], source], weights.T, out=finished[..., target])
        if step:
            rounded(finished, step)
    return means


def rounded(counts: np.ndarray, step: float) -> np.ndarray:
    """Overwrites `counts`."""
    counts *= 1 / step
    np.rint(counts, out=counts)
    counts *= step
    return counts


@lru_cache(64)
def _bands(old: int, new: int, width: int) -> list[Band]:
    bands = []
    for start in range(0, new, width):
        stop = min(start + width, new)
        source = slice(start * old // new, -(-stop * old // new))
        bands.append((slice(start, stop), source, np.asfortranarray(_weights(old, new, start, stop)[:, source])))
    return bands
