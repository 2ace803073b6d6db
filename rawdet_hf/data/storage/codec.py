"""Planes of counts as bytes, compressed without loss in blocks that decode on their own.

The planes are cut into blocks of BLOCK×BLOCK, in row-major order. A block is Zstandard data that expands to the lowest
byte of each of its C×h×w values, then the next byte of each, and so on; high bytes that are zero throughout the block
are left out. The high bytes of sensor counts compress well, and the noisy low ones are copied at memory speed.
After the blocks come their checksum, which format 1 lacks, and END.
"""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from imagecodecs import zstd_decode
from xxhash import xxh3_64_intdigest

BLOCK = 256
END = b"\x01"  # the torch and NumPy formats of `datasets` strip trailing zero bytes
MAX_RATIO = 0.85  # bytes that shrink less than this are stored as they are: expanding them costs more than it saves
_MAX_POOLED = 24 << 20  # the pool gives larger buffers back, and NumPy's huge pages are then quicker
_COMPRESS, _COPY = pa.Codec("zstd", 1), pa.Codec("zstd", -10_000)

ReadBytes = Callable[[int, int], memoryview | bytes]  # start, stop
Window = tuple[int, int, int, int]  # top, left, bottom, right


class BlockLayout(NamedTuple):
    shape: Sequence[int]  # C, h, w
    dtype: str
    block_sizes: Sequence[int]


def encode_planes(planes: np.ndarray, fraction_bits: int = 0) -> tuple[bytes, BlockLayout]:
    """With `fraction_bits`, float planes are stored as whole multiples of 2 to the minus that."""
    if fraction_bits:
        dtype = np.min_scalar_type(int(planes.max()) << fraction_bits | 0xFFFF)
        planes = np.multiply(planes, 2**fraction_bits, out=_pooled(planes.shape, dtype), casting="unsafe")
    _, height, width = planes.shape
    blocks = [
        _encode_block(planes[:, top : top + BLOCK, left : left + BLOCK])
        for top, left in product(range(0, height, BLOCK), range(0, width, BLOCK))
    ]
    content = b"".join(blocks)
    layout = BlockLayout(planes.shape, planes.dtype.name, [len(block) for block in blocks])
    return b"".join([content, checksum(content).to_bytes(4), END]), layout


def checksum(content: bytes | memoryview) -> int:
    """32 bits of XXH3, which takes a tenth of CRC-32's time."""
    return xxh3_64_intdigest(content) & 0xFFFFFFFF


def block_checksums(content: bytes, block_sizes: Sequence[int]) -> list[int]:
    view = memoryview(content)
    return [checksum(view[start:stop]) for start, stop in pairwise([0, *accumulate(block_sizes)])]


def check_planes(content: bytes, block_sizes: Sequence[int]) -> None:
    size = sum(block_sizes)
    if content[size:] != END and content[size:] != checksum(memoryview(content)[:size]).to_bytes(4) + END:
        raise ValueError("the planes do not fit their checksum")


def decode_planes(
    read: ReadBytes,
    layout: BlockLayout,
    window: Window | None = None,
    checksums: Sequence[int] | None = None,
    fraction_bits: int = 0,
) -> np.ndarray:
    """4×h×w as R, G, G, B; where three planes are stored, green is repeated. Reads only the blocks under `window`."""
    channels, height, width = layout.shape
    top, left, bottom, right = window or (0, 0, height, width)
    rows, columns = (range(start // BLOCK, -(-stop // BLOCK)) for start, stop in ((top, bottom), (left, right)))
    across, starts = -(-width // BLOCK), [0, *accumulate(layout.block_sizes)]
    runs = [[row * across + column for column in columns] for row in rows]
    if len(columns) == across:  # whole rows of blocks lie end to end, so one request fetches them
        runs = [[number for run in runs for number in run]]

    planes = _pooled((4, bottom - top, right - left), np.dtype(np.float32 if fraction_bits else layout.dtype))
    for run in runs:
        first = starts[run[0]]
        content = memoryview(read(first, starts[run[-1] + 1]))
        for number in run:
            y, x = (BLOCK * position for position in divmod(number, across))
            shape = (channels, min(BLOCK, height - y), min(BLOCK, width - x))
            compressed = content[starts[number] - first : starts[number + 1] - first]
            if checksums is not None and checksum(compressed) != checksums[number]:
                raise ValueError("a block does not fit its checksum")
            block = _decode_block(compressed, shape, np.dtype(layout.dtype))
            part = block[:, max(top - y, 0) : bottom - y, max(left - x, 0) : right - x]
            target = planes[:, max(y - top, 0) :, max(x - left, 0) :][:, : part.shape[1], : part.shape[2]]
            if fraction_bits:
                part = np.multiply(part, np.float32(2**-fraction_bits), dtype=np.float32)
            target[:2], target[2:] = part[:2], part[-2:]
    return planes


def _pooled(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like `np.empty`, from Arrow's pool, which keeps its pages: fresh ones would add a third to a frame's time."""
    size = math.prod(shape) * dtype.itemsize
    return (
        np.empty(shape, dtype) if size > _MAX_POOLED else np.frombuffer(pa.allocate_buffer(size), dtype).reshape(shape)
    )


def _encode_block(block: np.ndarray) -> bytes:
    values = np.ascontiguousarray(block).view(f"u{block.itemsize}").reshape(-1)
    frames = []
    for shift in range(0, int(values.max()).bit_length() or 1, 8):
        part = (values >> shift).astype(np.uint8)
        frame = _COMPRESS.compress(part)
        frames.append(frame if len(frame) < MAX_RATIO * len(part) else _COPY.compress(part))
    return b"".join(frames)


def _decode_block(compressed: Any, shape: tuple[int, int, int], dtype: np.dtype) -> np.ndarray:
    content = zstd_decode(compressed, out=_pooled((math.prod(shape) * dtype.itemsize,), np.dtype(np.uint8)).data)
    parts = np.frombuffer(content, np.uint8).reshape(-1, *shape)
    values = parts[-1].astype(f"u{dtype.itemsize}")
    for part in parts[-2::-1]:
        values <<= 8
        values |= part
    return values.view(dtype)
