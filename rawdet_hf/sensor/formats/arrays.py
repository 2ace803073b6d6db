"""Bare arrays of counts → frames. What an array does not show is asked for, never guessed."""

import numpy as np

from rawdet_hf.sensor.bayer import colour_planes, photosites, split_planes, upright, upright_quad
from rawdet_hf.sensor.formats.layout import STACKED_ORDER, Layout, check_pixels
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.utils.errors import RawDetError

AODRAW_WHITE = 255
_DARK = 0.01  # of white; sensors that keep a black level put it at 1.5 to 7%
_SAMPLED_SIDE = 256


def array_frame(array: np.ndarray, layout: Layout) -> RawFrame:
    """H×W is a mosaic; four planes or three may lie along the first axis or the last."""
    if array.dtype.kind not in "uif":
        raise RawDetError(f"it holds {array.dtype} values; save the counts as integers or floats")
    array = _channels_last(array)
    check_pixels(*array.shape[:2])
    counts = _as_counts(array)
    if counts.ndim == 2:
        return _mosaic_frame(counts, layout)
    if counts.shape[2] == 4:
        return _stacked_frame(counts, layout)
    picture = upright(counts, layout.orientation or 1)
    if picture.dtype == np.uint8 and layout.white_level is None:
        return srgb_frame(picture, layout.protocol.name)
    planes = colour_planes(picture)
    if array.dtype.kind == "f" and layout.white_level is None and 1 < planes.max() < 1.25 * AODRAW_WHITE:
        black, white = layout.levels(0, AODRAW_WHITE)
    else:
        black, white = _stated_levels(planes, layout)
    return RawFrame(planes, black, white, picture.shape[:2], is_mosaic=False, protocol=layout.protocol.name)


def srgb_frame(picture: np.ndarray, protocol: str = "calibrated") -> RawFrame:
    """From uint8 H×W×3."""
    planes, black = colour_planes(picture), np.zeros(4, np.float32)
    return RawFrame(planes, black, 255.0, picture.shape[:2], is_mosaic=False, is_srgb=True, protocol=protocol)


def _channels_last(array: np.ndarray) -> np.ndarray:
    shape = array.shape
    if array.ndim == 3 and 1 in (shape[0], shape[2]):
        array = array[0] if shape[0] == 1 else array[..., 0]
    elif array.ndim == 3 and shape[0] in (3, 4):
        array = np.moveaxis(array, 0, 2)
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))) or min(array.shape[:2]) < 2:
        raise RawDetError(f"its shape is {shape}; give one H×W mosaic, four planes or three")
    return array


def _as_counts(array: np.ndarray) -> np.ndarray:
    """Unsigned integers of at most 32 bits, or float32, in this machine's byte order."""
    if array.dtype.kind == "u" and array.itemsize <= 4:
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    low, high = array.min(), array.max()
    if not (np.isfinite(low) and np.isfinite(high)):
        raise RawDetError("it holds NaN or infinity; replace those values and save it again")
    if array.dtype.kind == "f" or low < 0 or high >= 2**32:
        return array.astype(np.float32, copy=False)
    return array.astype(np.uint16 if high < 2**16 else np.uint32)


def _mosaic_frame(mosaic: np.ndarray, layout: Layout) -> RawFrame:
    rules, orientation = layout.protocol, layout.orientation or 1
    cfa = layout.cfa or ("RGGB" if rules.assumes_rggb else None)
    if cfa is None:
        levels = ", --black-level and --white-level" if layout.white_level is None else ""
        raise RawDetError(f"a bare mosaic does not name its filter order; give --cfa (such as RGGB){levels}")
    if not rules.assumes_rggb:
        if cfa == STACKED_ORDER:
            raise RawDetError("no Bayer filter has both greens in one column; give --cfa in reading order, as in RGGB")
        cfa = "".join(upright_quad(np.reshape(list(cfa), (2, 2)), mosaic.shape, orientation).flat)
    return _bayer_frame(split_planes(upright(mosaic, orientation), cfa), cfa, layout)


def _stacked_frame(quads: np.ndarray, layout: Layout) -> RawFrame:
    """From h×w×4. Here `cfa` names the planes as they are stacked."""
    if layout.orientation not in (None, 1):
        raise RawDetError("four planes cannot be turned; save them upright")
    if layout.cfa is None:
        _, green, third, fourth = _sampled(np.moveaxis(quads, 2, 0))
        if 2 * np.abs(green - fourth).mean() < np.abs(green - third).mean():
            raise RawDetError("its second and fourth planes look like the greens; give their order, as in --cfa=RGBG")
    order = layout.cfa or "RGGB"
    planes = np.stack([quads[..., 2 * row + column] for row, column in photosites(order)])
    return _bayer_frame(planes, "RGGB" if order == STACKED_ORDER else order, layout)


def _bayer_frame(planes: np.ndarray, cfa: str, layout: Layout) -> RawFrame:
    size = (2 * planes.shape[1], 2 * planes.shape[2])
    return RawFrame(planes, *_stated_levels(planes, layout), size, protocol=layout.protocol.name, cfa=cfa)


def _stated_levels(planes: np.ndarray, layout: Layout) -> tuple[np.ndarray, float]:
    """The caller's levels, unless the counts contradict them."""
    if layout.white_level is None:
        raise RawDetError(
            f"it does not name its white level, and its counts reach {planes.max():g}; "
            "give --white-level (1023 for a 10-bit sensor) and --black-level"
        )
    black, white = layout.levels(0, layout.white_level)
    darkest, brightest = np.quantile(_sampled(planes), [0.001, 0.99])
    if brightest > 2 * white:
        raise RawDetError(
            f"its counts reach {planes.max():g}, far above the white level {white:g}; "
            "check --white-level, and that a dump is little-endian"
        )
    if layout.black_level is None and not layout.protocol.ignores_levels and darkest > _DARK * white:
        raise RawDetError(
            f"its darkest counts are near {darkest:.4g}, so black may not be 0; give --black-level, even if it is 0"
        )
    return black, white


def _sampled(planes: np.ndarray) -> np.ndarray:
    step = max(1, max(planes.shape) // _SAMPLED_SIDE)
    return planes[:, ::step, ::step].astype(np.float32)
