"""Which camera took a file. rawpy does not tell."""

import re
import struct
from mmap import ACCESS_READ, mmap
from pathlib import Path

_MODEL_TAG, _ASCII = 272, 2
_SEARCHED_BYTES = 4096
# The start of a TIFF, with Olympus's and Panasonic's magic numbers too. CR3 and RAF files hold one near their own.
_TIFF = re.compile(rb"II(?:\*\0|R[OS]|U\0)|MM(?:\0\*|OR)")


def camera_of(path: Path) -> str | None:
    """Its EXIF model, such as "NIKON D750"."""
    try:
        with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            if not (found := _TIFF.search(content[:_SEARCHED_BYTES])):
                return None
            order, start = "<" if found[0].startswith(b"II") else ">", found.start()
            first = start + struct.unpack_from(f"{order}I", content, start + 4)[0] + 2
            for place in range(first, first + 12 * struct.unpack_from(f"{order}H", content, first - 2)[0], 12):
                tag, kind, length, offset = struct.unpack_from(f"{order}HHII", content, place)
                if (tag, kind) == (_MODEL_TAG, _ASCII):
                    begin = place + 8 if length <= 4 else start + offset
                    return content[begin : begin + min(length, 64)].split(b"\0")[0].decode("ascii").strip() or None
    except (OSError, ValueError, struct.error):
        pass
    return None
