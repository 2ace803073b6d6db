"""Resizing, cropping and flipping frames."""

from dataclasses import replace
from typing import Annotated, Literal, get_args

import numpy as np

from rawdet_hf.sensor.bayer import photosites, shifted_order
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.kinds import between

Resample = Literal["nearest", "bilinear", "area"]
SHORT_SIDES = range(32, 8193)
ShortSide = Annotated[int, between(SHORT_SIDES[0], SHORT_SIDES[-1])]


def fitted_size(size: tuple[int, int], short_side: int, max_long_side: int | None = None) -> tuple[int, int]:
    """`size` scaled to `short_side`, or less where the long side would pass its limit; rounded half up."""
    target, source = short_side, min(size)
    if max_long_side is not None and max_long_side * source < target * max(size):
        target, source = max_long_side, max(size)
    height, width = (max(1, (2 * side * target + source) // (2 * source)) for side in size)
    return height, width


def resize_frame(frame: RawFrame, size: tuple[int, int], resample: Resample = "nearest") -> RawFrame:
    """Planes of `size` over the same picture. Counts keep their dtype under "nearest" and are otherwise float32."""
    if resample not in get_args(Resample):
        raise unknown_name("resampling", resample, get_args(Resample))
    if tuple(size) == frame.planes.shape[1:]:
        return frame
    if resample == "nearest":
        sampling = frame.planes.shape[1:], tuple(size)
        return replace(frame, planes=_nearest(frame.planes, size), sampling=sampling, readout="skip")
    return replace(frame, planes=_interpolated(frame, size, resample))


def crop_frame(frame: RawFrame, top: int, left: int, height: int, width: int) -> RawFrame:
    """A window given in pixels of `frame.size`, which becomes the new size.

    The cut is exact on full-size planes, and on a whole mosaic if `height` and `width` are even.
    Resized planes are cut at their nearest pixel.
    """
    if min(top, left) < 0 or min(height, width) < 1 or top + height > frame.size[0] or left + width > frame.size[1]:
        raise RawDetError(
            f"a {width}×{height} window at ({left}, {top}) is not inside a {frame.size[1]}×{frame.size[0]} frame"
        )
    _, plane_height, plane_width = frame.planes.shape
    if frame.is_mosaic and (2 * plane_height, 2 * plane_width) == tuple(frame.size) and (top % 2 or left % 2):
        return _crop_between_quads(frame, top, left, height, width)
    rows = _scaled_span(top, height, plane_height, frame.size[0])
    columns = _scaled_span(left, width, plane_width, frame.size[1])
    return replace(frame, planes=frame.planes[:, rows, columns], size=(height, width))


def centre_crop(frame: RawFrame, size: tuple[int, int]) -> RawFrame:
    return crop_frame(frame, (frame.size[0] - size[0]) // 2, (frame.size[1] - size[1]) // 2, *size)


def flip_frame(frame: RawFrame) -> RawFrame:
    """Mirrors left to right. Each plane keeps its colour, and the filter order mirrors with the picture."""
    return replace(frame, planes=frame.planes[..., ::-1].copy(), cfa=shifted_order(frame.cfa, 0, 1), sampling=None)


def _nearest(planes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    rows, columns = (np.arange(new) * old // new for old, new in zip(planes.shape[1:], size, strict=True))
    resized = np.empty((4, *size), planes.dtype)
    for plane, target in zip(planes, resized, strict=True):
        plane[rows].take(columns, axis=1, out=target, mode="wrap")  # "wrap" skips the buffering that "raise" needs
    return resized


def _interpolated(frame: RawFrame, size: tuple[int, int], resample: str) -> np.ndarray:
    import torch  # several times faster than NumPy at this, and only those who batch frames get here

    resized = np.empty((4, *size), np.uint8 if frame.is_srgb else np.float32)
    for index, plane in enumerate(frame.planes):
        if index == 2 and not frame.is_mosaic:
            resized[2] = resized[1]
            continue
        source = torch.from_numpy(np.require(plane, np.float32, ["C", "W"]))
        result = torch.nn.functional.interpolate(source[None, None], tuple(size), mode=resample)[0, 0]
        resized[index] = (result.round_() if frame.is_srgb else result).numpy()
    return resized


def _scaled_span(start: int, length: int, plane_side: int, side: int) -> slice:
    count = max(1, (2 * length * plane_side + side - 1) // (2 * side))
    first = min((2 * start * plane_side + side) // (2 * side), plane_side - count)
    return slice(first, first + count)


def _crop_between_quads(frame: RawFrame, top: int, left: int, height: int, width: int) -> RawFrame:
    """From an odd row or column, the window's quads pair photosites of neighbouring quads."""
    rows, columns = max(1, height // 2), max(1, width // 2)
    windows = []
    for plane, (row, column) in zip(frame.planes, photosites(frame.cfa), strict=True):
        first_row = min((top - row + 1) // 2, plane.shape[0] - rows)
        first_column = min((left - column + 1) // 2, plane.shape[1] - columns)
        windows.append(plane[first_row : first_row + rows, first_column : first_column + columns])
    return replace(frame, planes=np.stack(windows), size=(height, width), cfa=shifted_order(frame.cfa, top, left))
