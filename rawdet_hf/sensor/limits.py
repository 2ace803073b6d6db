"""The largest input that is read. Both limits are checked before anything is allocated."""

from rawdet_hf.utils.errors import RawDetError

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 4 * 2**30


def check_pixels(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise RawDetError(f"{width}×{height} is over the limit of {MAX_PIXELS // 10**6} megapixels; crop or shrink it")


def check_file_size(size: int) -> None:
    if size == 0:
        raise RawDetError("the file is empty; copy or download it again")
    if size > MAX_FILE_BYTES:
        raise RawDetError(f"the file is over the limit of {MAX_FILE_BYTES // 2**30} GiB; store one frame to a file")
