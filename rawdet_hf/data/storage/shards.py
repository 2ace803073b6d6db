"""Parquet shards, and the index that finds a row's pixels in them.

A shard has one row to a page and no Parquet compression, so a row's pixels lie in the file as they were written. The
index holds every other column and that position: one read then fetches a frame or a part of one, and no reader has to
hold the shards' footers in memory.

A shard is one row group. With more, a stream's reader runs ahead, and a script that ends meanwhile aborts or hangs.
"""

import os
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from rawdet_hf.data.labels.types import Labels, Notes
from rawdet_hf.data.storage.codec import block_checksums
from rawdet_hf.data.storage.rows import Row, read_labels
from rawdet_hf.utils.files import staged

FRAMES_PER_SHARD = 64
MAX_GROUP_BYTES = 1 << 30  # a stream holds a group twice
_MAX_PAGE_HEADER = 256
_RECEIPT_KEY = b"rawdet"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, IndexError, pa.ArrowException)


class Origin(NamedTuple):
    """Checksums of what a frame was made from. They tell it again, and give nothing away."""

    path: int  # of its file, from the source folder
    version: int  # of that file's size and time
    labels: int  # as they were drawn


class Receipt(msgspec.Struct):
    """Kept in a shard's footer, so a shard that has one was finished."""

    inputs: str  # the builder's fingerprint of what the shard was made from
    checksum: int = 0  # of its rows
    lengths: list[int] = []  # of each row's pixels
    failures: list[str] = []  # a message for each frame that has no row
    notes: dict[str, int] = {}
    # For each row. Format 1 lacks these.
    starts: list[int] = []  # of its pixels
    row_checksums: list[int] = []
    block_checksums: list[list[int]] = []  # a picture is one block
    origins: list[Origin | None] = []
    cameras: list[str | None] = []


class Encoded(msgspec.Struct):
    table: pa.Table
    head: bytes
    checksum: int
    block_checksums: list[int]
    length: int
    notes: Notes
    origin: Origin | None
    camera: str | None


@dataclass(frozen=True, eq=False)
class Shard:
    path: Path
    receipt: Receipt
    labels: list[Labels] = field(default_factory=list)  # of each row; only `check_shard` fills this and the next two
    damaged: frozenset[int] = frozenset()  # rows
    is_whole: bool = True

    def row(self, number: int) -> Row:
        with pq.ParquetFile(self.path) as file, self.path.open("rb") as content:
            return self._with_pixels(_without_pixels(file).slice(number, 1).to_pylist()[0], number, content)

    def _with_pixels(self, row: Row, number: int, content: BinaryIO) -> Row:
        content.seek(self.receipt.starts[number])
        pixels = content.read(self.receipt.lengths[number])
        return ({"planes": pixels} if "block_sizes" in row else {"image": {"bytes": pixels, "path": None}}) | row


def _without_pixels(file: pq.ParquetFile) -> pa.Table:
    return file.read(columns=file.schema_arrow.names[1:], use_threads=False).combine_chunks()


def encode_row(row: Row, schema: pa.Schema, notes: Notes, origin: Origin | None, camera: str | None) -> Encoded:
    """The part of writing that needs no order, and so can be done by the workers."""
    table, pixels = pa.Table.from_pylist([row], schema), _pixels(row)
    return Encoded(table, _head(pixels), *_checksums(row, schema), len(pixels), notes, origin, camera)


def _pixels(row: Row) -> bytes:
    return row["planes"] if "planes" in row else row["image"]["bytes"]


def _checksums(row: Row, schema: pa.Schema) -> tuple[int, list[int]]:
    pixels, others = _pixels(row), msgspec.msgpack.encode([row[name] for name in schema.names[1:]])
    return zlib.crc32(others, zlib.crc32(pixels)), block_checksums(pixels, row.get("block_sizes", [len(pixels)]))


def _joined(row_checksums: Iterable[int]) -> int:
    return zlib.crc32(b"".join(checksum.to_bytes(4) for checksum in row_checksums))


class ShardWriter:
    def __init__(self, writer: pq.ParquetWriter, file: BinaryIO, inputs: str) -> None:
        self._writer, self._file, self.receipt = writer, file, Receipt(inputs)
        self._group: list[Encoded] = []

    def add(self, outcome: Encoded | str) -> None:
        """A row, or the reason why there is none."""
        if isinstance(outcome, str):
            self.receipt.failures.append(outcome)
            return
        self._group.append(outcome)
        if sum(row.length for row in self._group) >= MAX_GROUP_BYTES:
            self.end_group()
        self.receipt.row_checksums.append(outcome.checksum)
        self.receipt.checksum = _joined(self.receipt.row_checksums)
        self.receipt.block_checksums.append(outcome.block_checksums)
        self.receipt.origins.append(outcome.origin)
        self.receipt.cameras.append(outcome.camera)
        self.receipt.lengths.append(outcome.length)
        self.receipt.notes = Notes(self.receipt.notes) + outcome.notes

    def end_group(self) -> None:
        if not self._group:
            return
        position = self._file.tell()
        self._writer.write_table(pa.concat_tables(row.table for row in self._group))
        self.receipt.starts += _find(self._file, position, [row.head for row in self._group])
        self._file.seek(0, os.SEEK_END)
        self._group = []


@contextmanager
def write_shard(path: Path, schema: pa.Schema, inputs: str) -> Iterator[ShardWriter]:
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    options |= {"write_batch_size": 1, "data_page_size": 64}
    with staged(path) as partial, partial.open("w+b") as file, pq.ParquetWriter(file, schema, **options) as writer:
        shard = ShardWriter(writer, file, inputs)
        yield shard
        shard.end_group()
        writer.add_key_value_metadata({_RECEIPT_KEY: msgspec.json.encode(shard.receipt)})


def check_shard(path: Path) -> Shard | None:
    """Reads all of it against its receipt. None if it is missing, or if the damage is not within single rows."""
    try:
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file, path.open("rb") as content:
            receipt = msgspec.json.decode(file.metadata.metadata[_RECEIPT_KEY], type=Receipt)
            msgspec.json.decode(file.metadata.metadata[b"huggingface"])
            table = _without_pixels(file)
            receipt.starts = receipt.starts or _starts_of_format_1(file, receipt.lengths, content)
            shard = Shard(path, receipt, read_labels(table))
            rows = (shard._with_pixels(row, number, content) for number, row in enumerate(table.to_pylist()))
            found = [_checksums(row, file.schema_arrow) for row in rows]
            is_readable = _has_sound_pages(file)
    except _DAMAGE:
        return None
    if len(found) != len(receipt.lengths):
        return None
    if not receipt.row_checksums:  # format 1 vouches only for all its rows at once
        if _joined(checksum for checksum, _ in found) != receipt.checksum:
            return None
        receipt.row_checksums, receipt.block_checksums = [row[0] for row in found], [row[1] for row in found]
    stated = zip(receipt.row_checksums, receipt.block_checksums, strict=False)
    damaged = frozenset(row for row, pair in enumerate(stated) if pair != found[row])
    return replace(shard, damaged=damaged, is_whole=is_readable and not damaged)


def _starts_of_format_1(file: pq.ParquetFile, lengths: list[int], content: BinaryIO) -> list[int]:
    starts: list[int] = []
    for group in range(file.num_row_groups):
        chunk = file.metadata.row_group(group).column(0)
        if chunk.num_values == 1:  # the value ends its page
            starts.append(chunk.data_page_offset + chunk.total_compressed_size - lengths[len(starts)])
        else:
            rows = file.read_row_group(group, file.schema_arrow.names[:1], use_threads=False).to_pylist()
            starts += _find(content, chunk.data_page_offset, [_head(_pixels(row)) for row in rows])
    return starts


def _head(pixels: bytes) -> bytes:
    """How Parquet's plain encoding of them begins."""
    return len(pixels).to_bytes(4, "little") + pixels[:16]


def _find(content: BinaryIO, position: int, heads: Iterable[bytes]) -> Iterator[int]:
    """Where each row's pixels start, in a column that starts at `position`. A page's header may precede any."""
    for head in heads:
        content.seek(position)
        start = position + content.read(_MAX_PAGE_HEADER).index(head) + 4
        position = start + int.from_bytes(head[:4], "little")
        yield start


def _has_sound_pages(file: pq.ParquetFile) -> bool:
    """What lies between the rows' pixels matters to `load_dataset` alone."""
    try:
        deque(file.iter_batches(1, columns=file.schema_arrow.names[:1], use_threads=False), maxlen=0)
    except _DAMAGE:
        return False
    return True


def build_index(shards: Iterable[Shard]) -> pa.Table:
    tables = []
    for number, shard in enumerate(shards):
        with pq.ParquetFile(shard.path) as file:
            table, receipt = _without_pixels(file), shard.receipt
        stops = [start + length for start, length in zip(receipt.starts, receipt.lengths, strict=True)]
        for name, values in (("shard", [number] * len(table)), ("start", receipt.starts), ("stop", stops)):
            table = table.append_column(name, pa.array(values, pa.int64()))
        table = table.append_column("checksums", pa.array(receipt.block_checksums, pa.list_(pa.uint32())))
        tables.append(table.replace_schema_metadata())
    return pa.concat_tables(tables)
