"""Camera files, through LibRaw."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from typing import BinaryIO, cast

import numpy as np
import rawpy

from rawdet_hf.sensor.bayer import BAYER_ORDERS, colour_planes, photosites, split_planes, upright, upright_quad
from rawdet_hf.sensor.colour import stated_balance, stated_matrix
from rawdet_hf.sensor.formats.layout import Layout, check_pixels
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.utils.errors import RawDetError

_EXIF_OF_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)
_PLANE_COLOURS = [0, 1, 1, 2]
_CUT_SHORT = "the file is cut short or damaged; copy or download it again"


class NoHeaderError(RawDetError):
    """LibRaw found no camera's header."""


def padded_length(size: int) -> int:
    """Without a header, LibRaw guesses a camera from the file's size. No size in its table is odd."""
    return size + 1 + size % 2


def camera_frame(content: bytearray, size: int, layout: Layout) -> RawFrame:
    """`content` is a file of `size` bytes, followed by zeros up to its `padded_length`."""
    # OpenMP keeps a pool for each thread, and one inherited through fork hangs. A new thread has none.
    with ThreadPoolExecutor(1) as new_thread:
        return new_thread.submit(_decode, content, size, layout).result()


def _decode(content: bytearray, size: int, layout: Layout) -> RawFrame:
    has_index_at_end = content[6:14] == b"HEAPCCDR" or content.startswith(b"FOVb")  # CRW and X3F
    if not has_index_at_end:
        _open(content).close()  # padded, it opens only by its header
    del content[size:]
    with _open(content) as raw:
        check_pixels(raw.sizes.raw_height, raw.sizes.raw_width)
        try:
            raw.unpack()
            if not has_index_at_end and _ran_past_end(raw, content):
                raise RawDetError(_CUT_SHORT)
            return _with_colour(_unpacked_frame(raw, layout), raw)
        except (rawpy.LibRawFileUnsupportedError, NotImplementedError):
            raise RawDetError("LibRaw cannot decode this camera's format; convert the file to DNG") from None
        except rawpy.LibRawError:
            raise RawDetError(_CUT_SHORT) from None


def _open(content: bytearray) -> rawpy.RawPy:
    raw = rawpy.RawPy()
    try:
        raw.open_buffer(cast(BinaryIO, SimpleNamespace(read=lambda: content)))  # BytesIO would copy it
    except rawpy.LibRawTooBigError:
        raise RawDetError("it is larger than LibRaw reads; crop or shrink it") from None
    except rawpy.LibRawError:
        raise NoHeaderError from None
    return raw


def _ran_past_end(raw: rawpy.RawPy, content: bytearray) -> bool:
    """Some decoders, Sony's among them, repeat a row in silence where the file ends.

    So does a blank frame, but its pixels do not change when other bytes follow the file.
    """
    corner = raw.raw_image_visible[-3:, -32:]
    if not np.array_equal(corner[0], corner[2]):
        return False
    filler = bytes(range(255)) * (raw.raw_image.size // 255)  # long, as the file may end before its pixels begin
    with _open(content + filler) as longer:
        return not np.array_equal(raw.raw_image_visible, longer.raw_image_visible)


def _unpacked_frame(raw: rawpy.RawPy, layout: Layout) -> RawFrame:
    """Every branch copies the pixels, since rawpy's view dies with the file."""
    own_orientation = 1 if layout.protocol.ignores_orientation else _EXIF_OF_FLIP[raw.sizes.flip & 7]
    orientation = layout.orientation or own_orientation
    if raw.num_colors == 1:
        raise RawDetError("it is from a monochrome sensor, which has no colour planes; export it as a picture")
    # Diagonal sensors report a picture larger than their array, and a few cameras have oblong photosites.
    on_square_grid = raw.raw_image_visible.shape[:2] == (raw.sizes.height, raw.sizes.width)
    if on_square_grid and abs(raw.sizes.pixel_aspect - 1) < 0.01 and raw.color_desc == b"RGBG":
        pattern = raw.raw_pattern
        if pattern is None:
            return _linear_frame(raw, orientation, layout)
        if _letters(pattern) in BAYER_ORDERS:
            return _bayer_frame(raw, orientation, layout)
    return _developed_frame(raw, orientation, layout)


def _with_colour(frame: RawFrame, raw: rawpy.RawPy) -> RawFrame:
    if raw.color_desc != b"RGBG":  # it was developed to sRGB's primaries
        return frame
    matrix = stated_matrix(raw.color_matrix, raw.rgb_xyz_matrix)
    return replace(frame, white_balance=stated_balance(raw.camera_whitebalance), colour_matrix=matrix)


def _bayer_frame(raw: rawpy.RawPy, orientation: int, layout: Layout) -> RawFrame:
    rules = layout.protocol
    mosaic = raw.raw_image if rules.keeps_margins else raw.raw_image_visible
    top, left = (0, 0) if rules.keeps_margins else (raw.sizes.top_margin, raw.sizes.left_margin)
    stored = np.array([[raw.raw_color(top + row, left + column) for column in (0, 1)] for row in (0, 1)])
    colours = upright_quad(stored, mosaic.shape, orientation)
    cfa = "RGGB" if rules.assumes_rggb else _letters(colours)
    blacks = [raw.black_level_per_channel[colours[site]] for site in photosites(cfa)]
    planes = split_planes(upright(mosaic, orientation), cfa)
    size = (2 * planes.shape[1], 2 * planes.shape[2])
    return RawFrame(planes, *_levels(blacks, raw.white_level, layout), size, protocol=rules.name, cfa=cfa)


def _linear_frame(raw: rawpy.RawPy, orientation: int, layout: Layout) -> RawFrame:
    picture = upright(raw.raw_image_visible, orientation)
    black, white = _levels([raw.black_level_per_channel[colour] for colour in _PLANE_COLOURS], raw.white_level, layout)
    planes = colour_planes(picture)
    return RawFrame(planes, black, white, picture.shape[:2], is_mosaic=False, protocol=layout.protocol.name)


def _developed_frame(raw: rawpy.RawPy, orientation: int, layout: Layout) -> RawFrame:
    """Any other filter (X-Trans, CMYG), as LibRaw's linear 16-bit RGB, in which black is 0."""
    has_primaries = raw.color_desc == b"RGBG"
    picture = raw.postprocess(
        demosaic_algorithm=rawpy.DemosaicAlgorithm.LINEAR,
        output_color=rawpy.ColorSpace.raw if has_primaries else rawpy.ColorSpace.sRGB,
        user_wb=[1.0] * 4 if has_primaries else None,  # never the file's gains, which may be 0 or −1
        gamma=(1, 1),
        no_auto_bright=True,
        adjust_maximum_thr=0,
        output_bps=16,
        user_flip=0,
    )
    picture = upright(picture, orientation)
    planes, black = colour_planes(picture), np.zeros(4, np.float32)
    return RawFrame(planes, black, 65535.0, picture.shape[:2], is_mosaic=False, protocol=layout.protocol.name)


def _levels(blacks: list[int], white: int, layout: Layout) -> tuple[np.ndarray, float]:
    if layout.protocol.ignores_levels:
        return layout.levels(0, 2 ** white.bit_length() - 1)
    return layout.levels(blacks, white)


def _letters(colours: np.ndarray) -> str:
    return "".join("RGBG"[colour % 4] for colour in colours.flat)
