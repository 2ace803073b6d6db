"""Ordinary picture formats, holding either a finished picture or counts."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from rawdet_hf.sensor.bayer import upright
from rawdet_hf.sensor.formats.arrays import array_frame, srgb_frame
from rawdet_hf.sensor.formats.layout import Layout, check_pixels
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.utils.errors import RawDetError

JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG"


def picture_frame(content: bytes, protocol: str) -> RawFrame:
    with naming_damage():
        picture = open_picture(content)
        if picture.mode.startswith(("I", "F")):
            raise RawDetError("it is one channel of over 8 bits, not an sRGB picture; read it as a RAW mosaic")
        pixels = np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
        orientation = picture.getexif().get(ExifTags.Base.Orientation)  # after decoding, which turns a TIFF itself
    return srgb_frame(upright(pixels, _known(orientation)), protocol)


def png_frame(content: bytes, layout: Layout) -> RawFrame:
    from imagecodecs import png_decode  # Pillow would cut 16-bit colour to 8

    with naming_damage():
        header = open_picture(content)
        is_finished = header.mode not in ("L", "I", "I;16") and content[24] <= 8  # the byte that holds the depth
        counts = None if is_finished else png_decode(content)
    return (
        picture_frame(content, layout.protocol.name) if counts is None else array_frame(_without_alpha(counts), layout)
    )


def tiff_frame(content: bytes, layout: Layout) -> RawFrame | None:
    """None for a DNG under a TIFF's name."""
    from tifffile import TiffFile

    with naming_damage(), TiffFile(BytesIO(content)) as tiff:
        page = tiff.pages.first
        if page.is_dng:
            return None
        check_pixels(page.imagelength, page.imagewidth)
        if page.samplesperpixel > 4 or page.imagedepth > 1:
            raise RawDetError(f"its shape is {page.shape}; give one H×W mosaic, four planes or three")
        is_finished = page.bitspersample <= 8 and (page.samplesperpixel >= 3 or page.colormap is not None)
        counts = None if is_finished else page.asarray()
        orientation = _known(page.tags.valueof("Orientation"))
    if counts is None:
        return picture_frame(content, layout.protocol.name)
    if layout.orientation is None and not layout.protocol.ignores_orientation:
        layout.orientation = orientation
    return array_frame(_without_alpha(counts), layout)


@contextmanager
def naming_damage() -> Iterator[None]:
    try:
        yield
    except (RawDetError, MemoryError):
        raise
    except Exception:  # three libraries decode here, and a damaged header can fail each in any way
        remedy = "copy it again, or save it as PNG or JPEG"
        raise RawDetError(f"the picture is cut short, damaged or of an unknown kind; {remedy}") from None


def open_picture(content: bytes) -> Image.Image:
    """Reads the header. `Image.open` has its own limit, which is below today's phone cameras."""
    picture: Image.Image
    if content.startswith(JPEG_SIGNATURE):
        picture = JpegImagePlugin.JpegImageFile(BytesIO(content))
    elif content.startswith(PNG_SIGNATURE):
        picture = PngImagePlugin.PngImageFile(BytesIO(content))
    else:
        picture = Image.open(BytesIO(content), formats=["WEBP", "BMP", "TIFF"])
    check_pixels(picture.height, picture.width)
    return picture


def _without_alpha(counts: np.ndarray) -> np.ndarray:
    """A fourth channel that is full everywhere is no plane of photosites."""
    has_four = counts.shape[2:] == (4,) and counts.dtype.kind == "u"
    return counts[..., :3] if has_four and counts[..., 3].min() == np.iinfo(counts.dtype).max else counts


def _known(orientation: int | None) -> int:
    """Viewers show a picture as stored where the tag is missing or invalid."""
    return int(orientation) if orientation is not None and orientation in range(1, 9) else 1
