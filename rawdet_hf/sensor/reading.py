"""Finding files, and reading any supported one as a `RawFrame`. Safe in threads and in forked workers."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from rawdet_hf.sensor.formats.arrays import array_frame
from rawdet_hf.sensor.formats.cameras import NoHeaderError, camera_frame, padded_length
from rawdet_hf.sensor.formats.dumps import dump_counts
from rawdet_hf.sensor.formats.layout import BlackLevel, Layout, check_file_size
from rawdet_hf.sensor.formats.pictures import JPEG_SIGNATURE, picture_frame, png_frame, tiff_frame
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.protocols import Protocol, get_protocol
from rawdet_hf.utils.errors import RawDetError, say
from rawdet_hf.utils.files import walk

CAMERA_SUFFIXES = frozenset({
    ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".iiq", ".k25", ".kdc", ".mef", ".mos",
    ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl", ".sr2", ".srf", ".srw",
})  # fmt: skip
RAW_SUFFIXES = CAMERA_SUFFIXES | {".raw", ".bin", ".npy", ".png", ".tif", ".tiff"}
PICTURE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".webp", ".bmp"})


def read_raw(
    path: str | PathLike[str],
    *,
    shape: tuple[int, int] | None = None,
    cfa: str | None = None,
    black_level: BlackLevel | None = None,
    white_level: float | None = None,
    protocol: str | Protocol = "calibrated",
    orientation: int | None = None,
) -> RawFrame:
    """Reads a camera file, a mosaic PNG or TIFF, a .npy array or a headerless dump.

    Args:
        shape: Height and width of a headerless dump of 8, 16 or 24 bits a photosite, little-endian.
        cfa: The stored top-left quad in reading order, such as "RGGB". A camera file keeps its own.
        black_level: One count, or four as R, G, G, B. Replaces a camera file's own.
        white_level: The count of a saturated photosite. Replaces a camera file's own.
        protocol: "calibrated", or "published" for what the dataset authors' code does.
        orientation: An EXIF orientation, 1 to 8, in place of the file's own.
    """
    path = Path(path)
    with _naming(path):
        layout = Layout(get_protocol(protocol), shape, cfa, black_level, white_level, orientation)
        # With a shape, the levels are meant for dumps, not for a camera file that is also named .raw.
        return _read(path, layout, layout if shape is None else Layout(layout.protocol, orientation=orientation))


def read_picture(source: str | PathLike[str] | bytes, *, protocol: str = "calibrated") -> RawFrame:
    """Reads a finished sRGB picture, upright by its EXIF orientation."""
    if isinstance(source, bytes):
        return picture_frame(source, protocol)
    path = Path(source)
    with _naming(path):
        if path.suffix.lower() in CAMERA_SUFFIXES:  # many are TIFFs, whose thumbnail would pass for the picture
            raise RawDetError("it is a camera's RAW file, not an sRGB picture; give its JPEG, or use a RAW curve")
        check_file_size(path.stat().st_size)
        return picture_frame(path.read_bytes(), protocol)


def read_frame(path: str | PathLike[str], *, protocol: str | Protocol = "calibrated", **layout: Any) -> RawFrame:
    """Reads one file of a mixed folder: `layout` (as in `read_raw`) applies only to files that lack their own."""
    path, rules = Path(path), get_protocol(protocol)
    if path.suffix.lower() in PICTURE_SUFFIXES - RAW_SUFFIXES:
        return read_picture(path, protocol=rules.name)
    with _naming(path):
        return _read(path, Layout(rules, **layout), Layout(rules))


def frame_from_array(
    array: np.ndarray,
    *,
    cfa: str | None = None,
    black_level: BlackLevel | None = None,
    white_level: float | None = None,
    protocol: str | Protocol = "calibrated",
) -> RawFrame:
    """What `read_raw` gives for this array saved as .npy."""
    with _naming("array"):
        return array_frame(np.asarray(array), Layout(get_protocol(protocol), None, cfa, black_level, white_level))


@contextmanager
def _naming(source: Path | str) -> Iterator[None]:
    try:
        yield
    except RawDetError as error:
        raise RawDetError(f"{source}: {error}") from None
    except OSError as error:
        raise RawDetError(f"{source}: {error.strerror or error}; check the path and its permissions") from None


def _read(path: Path, layout: Layout, camera_layout: Layout) -> RawFrame:
    check_file_size(path.stat().st_size)
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return array_frame(_map_array(path), layout)
    if suffix == ".png":
        return png_frame(path.read_bytes(), layout)
    if suffix in (".tif", ".tiff") and (frame := tiff_frame(path.read_bytes(), layout)):
        return frame
    return _camera_or_dump(path, layout, camera_layout)


def _map_array(path: Path) -> np.ndarray:
    """Mapped, so that a header's claim allocates nothing. Never unpickles."""
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (ValueError, OverflowError, SyntaxError, TokenError, TypeError):
        raise RawDetError("it is not a whole array of numbers; save it again with numpy.save") from None


def _camera_or_dump(path: Path, layout: Layout, camera_layout: Layout) -> RawFrame:
    size = path.stat().st_size
    content = bytearray(padded_length(size))  # a 24-bit dump's last word needs a spare byte too
    with path.open("rb") as file:
        file.readinto(content)
    if layout.shape is not None and (counts := dump_counts(content, size, layout.shape)) is not None:
        return array_frame(counts, layout)
    try:
        return camera_frame(content, size, camera_layout)
    except NoHeaderError:
        raise RawDetError(_why_unreadable(path, content, size, layout)) from None


def _why_unreadable(path: Path, content: bytearray, size: int, layout: Layout) -> str:
    if content.startswith(JPEG_SIGNATURE):
        return (
            "it is a JPEG picture, not RAW data; give the camera's RAW file, or name it .jpg and read it as a picture"
        )
    if layout.shape is not None:
        height, width = layout.shape
        return f"its {size:,} bytes are not {height}×{width} photosites of 8, 16 or 24 bits; check --shape and the file"
    if path.suffix.lower() in CAMERA_SUFFIXES:
        return "it is damaged, or from a camera that LibRaw does not know; copy it again, or convert it to DNG"
    return "it has no camera header; for a headerless dump give --shape, --cfa, --black-level and --white-level"


def find_files(inputs: Sequence[Path], suffixes: Collection[str], output: Path | None = None) -> list[Path]:
    """Files as they are named, and from folders, at any depth, those with one of `suffixes` that are not hidden.

    The others are counted. The folder `output` is left out where it lies within an input.
    """
    found, others = [], Counter[str]()
    for path in inputs:
        own = path / os.path.relpath(output.resolve(), path.resolve()) if output else None
        for file in walk(path) if path.is_dir() else ():
            if own and own != path and own in file.parents:
                continue
            if file.suffix.lower() in suffixes:
                found.append(file)
            else:
                others[file.suffix.lower() or "with no extension"] += 1
        found += [path] * (not path.is_dir())
    if found and others:
        kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in others.most_common(6)) + ", …" * (len(others) > 6)
        say(f"Passed over {others.total():,} file{'s' * (others.total() != 1)} of another kind: {kinds}")
    if not found:
        remedy = "name a folder of them, or the files"
        if ".jpg" not in suffixes and any(any(path.rglob("*.[Jj][Pp]*[Gg]")) for path in inputs):
            remedy = "JPEG pictures are not RAW data, and need --curve=srgb"
        raise RawDetError(f"found no frames in {', '.join(map(str, inputs))}; {remedy}")
    return list(dict.fromkeys(found))
