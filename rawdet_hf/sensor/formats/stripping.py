"""A picture's file without what it says of people and places. Pixels, orientation and colour profile stay."""

import re
import struct
import zlib
from collections.abc import Iterator
from io import BytesIO

from PIL import ExifTags, Image

from rawdet_hf.sensor.formats.pictures import JPEG_SIGNATURE, PNG_SIGNATURE, naming_damage, open_picture

_APP0, _APP1, _START_OF_SCAN, _END_OF_IMAGE, _COMMENT = 0xE0, 0xE1, 0xDA, 0xD9, 0xFE
_KEPT_SEGMENTS = {0xE2: b"ICC_PROFILE\0", 0xEE: b"Adobe"}  # the second says how the colours are coded
_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7\x01]")  # not a stuffed byte, padding or a restart
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"sBIT")
_WEBP_CHUNKS = (b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ICCP", b"ANIM", b"ANMF")
_WEBP_EXIF, _WEBP_XMP = 0x08, 0x04


def without_metadata(content: bytes) -> bytes:
    """A TIFF or a BMP, whose tags cannot be cut out, becomes a PNG of the same pixels."""
    with naming_damage():
        picture = open_picture(content)
        orientation = picture.getexif().get(ExifTags.Base.Orientation)
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        turn = exif.tobytes().removeprefix(b"Exif\0\0") if orientation in range(2, 9) else b""
        if content.startswith(JPEG_SIGNATURE):
            return b"".join(_jpeg_parts(content, turn))
        if content.startswith(PNG_SIGNATURE):
            return b"".join(_png_parts(content, turn))
        if picture.format == "WEBP":
            chunks = b"".join(_webp_chunks(content, turn))
            return b"RIFF" + struct.pack("<I", 4 + len(chunks)) + b"WEBP" + chunks
        profile, file = picture.info.get("icc_profile"), BytesIO()
        picture.convert("RGB").save(file, "PNG", icc_profile=profile, compress_level=1)  # decoding has turned it
        return b"".join(_png_parts(file.getvalue(), b""))


def _jpeg_parts(content: bytes, exif: bytes) -> Iterator[bytes]:
    """Up to the picture's end, after which phones and cameras append previews and videos with tags of their own."""
    yield content[:2]
    if content[2:4] == bytes([0xFF, _APP0]) and content[6:11] == b"JFIF\0":
        yield _segment(_APP0, content[6:18] + b"\0\0")  # without its thumbnail
    if exif:
        yield _segment(_APP1, b"Exif\0\0" + exif)
    position = 2
    while (found := _MARKER.search(content, position)) and (kind := found[0][1]) != _END_OF_IMAGE:
        position = found.end() + int.from_bytes(content[found.end() : found.end() + 2])
        if kind == _START_OF_SCAN:
            following = _MARKER.search(content, position)
            position = following.start() if following else len(content)
        is_note = kind == _COMMENT or _APP0 <= kind < _APP0 + 16
        if not is_note or (kind in _KEPT_SEGMENTS and content.startswith(_KEPT_SEGMENTS[kind], found.end() + 2)):
            yield content[found.start() : position]
    yield bytes([0xFF, _END_OF_IMAGE])


def _segment(kind: int, body: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, kind, 2 + len(body)) + body


def _png_parts(content: bytes, exif: bytes) -> Iterator[bytes]:
    yield content[:8]
    position, kind = 8, b""
    while kind != b"IEND" and position + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, position)
        if kind in _PNG_CHUNKS:
            yield content[position : position + length + 12]
        if kind == b"IHDR" and exif:
            yield len(exif).to_bytes(4) + b"eXIf" + exif + zlib.crc32(b"eXIf" + exif).to_bytes(4)
        position += length + 12


def _webp_chunks(content: bytes, exif: bytes) -> Iterator[bytes]:
    position, end = 12, min(len(content), 8 + int.from_bytes(content[4:8], "little"))
    while position + 8 <= end:
        kind, length = struct.unpack_from("<4sI", content, position)
        chunk = bytearray(content[position : position + 8 + length + length % 2])
        if kind == b"VP8X":
            chunk[8] = chunk[8] & ~(_WEBP_EXIF | _WEBP_XMP) | _WEBP_EXIF * bool(exif)
        if kind in _WEBP_CHUNKS:
            yield bytes(chunk)
        position += len(chunk)
    if exif:
        yield b"EXIF" + struct.pack("<I", len(exif)) + exif + b"\0" * (len(exif) % 2)
