"""Where a Bayer filter's photosites lie, and turning pictures upright."""

import numpy as np

from rawdet_hf.utils.errors import RawDetError

BAYER_ORDERS = ("RGGB", "BGGR", "GRBG", "GBRG")
# EXIF orientation → (transpose, then reverse the rows, reverse the columns)
_TURNS = {
    1: (False, False, False), 2: (False, False, True), 3: (False, True, True), 4: (False, True, False),
    5: (True, False, False), 6: (True, False, True), 7: (True, True, True), 8: (True, True, False),
}  # fmt: skip
_STRIP = 128  # columns copied at a time from a transposed view, few enough to stay in the cache


def photosites(cfa: str) -> list[tuple[int, int]]:
    """The row and column in a quad of the planes R, G (in red's row), G, B."""
    red, blue = divmod(cfa.index("R"), 2), divmod(cfa.index("B"), 2)
    greens = [divmod(index, 2) for index, colour in enumerate(cfa) if colour == "G"]
    return [red, *sorted(greens, key=lambda site: site[0] != red[0]), blue]


def shifted_order(cfa: str, rows: int, columns: int) -> str:
    """The order of the quad that starts `rows` down and `columns` to the right."""
    return "".join(cfa[(row + rows) % 2 * 2 + (column + columns) % 2] for row in (0, 1) for column in (0, 1))


def upright(picture: np.ndarray, orientation: int) -> np.ndarray:
    """A view of H×W or H×W×C, turned as the EXIF orientation asks."""
    if orientation not in _TURNS:
        raise RawDetError(f"orientation {orientation} does not exist; give an EXIF value from 1 to 8")
    transpose, reverse_rows, reverse_columns = _TURNS[orientation]
    if transpose:
        picture = picture.swapaxes(0, 1)
    return picture[:: -1 if reverse_rows else 1, :: -1 if reverse_columns else 1]


def upright_quad(quad: np.ndarray, shape: tuple[int, ...], orientation: int) -> np.ndarray:
    """The top-left 2×2 of a mosaic of `shape` that repeats `quad`, once the mosaic is upright."""
    same_parity = np.tile(quad, (2, 2))[: 2 + shape[0] % 2, : 2 + shape[1] % 2]
    return upright(same_parity, orientation)[:2, :2]


def split_planes(mosaic: np.ndarray, cfa: str) -> np.ndarray:
    """H×W → 4×H/2×W/2 as R, G, G, B, always a copy. An odd last row or column is left out."""
    height, width = mosaic.shape[0] // 2, mosaic.shape[1] // 2
    planes = np.empty((4, height, width), mosaic.dtype)
    step = _STRIP if abs(mosaic.strides[0]) < abs(mosaic.strides[1]) else width
    for start in range(0, width, step):
        strip = mosaic[: 2 * height, 2 * start : 2 * min(start + step, width)]
        for plane, (row, column) in zip(planes, photosites(cfa), strict=True):
            plane[:, start : start + step] = strip[row::2, column::2]
    return planes


def colour_planes(picture: np.ndarray) -> np.ndarray:
    """H×W×3 → 4×H×W as R, G, G, B, always a copy."""
    planes = np.empty((4, *picture.shape[:2]), picture.dtype)
    for plane, colour in zip(planes, (0, 1, 1, 2), strict=True):
        plane[:] = picture[..., colour]
    return planes
