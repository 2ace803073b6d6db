"""Parquet shards, and the index that finds a row's pixels in them.

An indexed shard has one row to a row group and no Parquet compression, so a row's pixels lie in the file as they were
written. The index holds every other column and that position: one read, or one HTTP range, then fetches a frame or a
part of one, and no reader has to hold the shards' footers in memory.
"""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from rawdet_hf.data.labels.types import Notes
from rawdet_hf.data.storage.rows import Row
from rawdet_hf.utils.files import staged

FRAMES_PER_SHARD = 64
MAX_GROUP_BYTES = 128 << 20
_RECEIPT_KEY = b"rawdet"


class Receipt(msgspec.Struct):
    """Kept in a shard's footer, so a shard that has one is whole."""

    inputs: str  # the builder's fingerprint of what the shard was made from
    checksum: int = 0  # of its rows
    lengths: list[int] = []  # of each row's pixels
    failures: list[str] = []  # a message for each frame that has no row
    notes: dict[str, int] = {}


class Encoded(msgspec.Struct):
    table: pa.Table
    checksum: bytes
    length: int
    notes: Notes


def encode_row(row: Row, schema: pa.Schema, notes: Notes) -> Encoded:
    """The part of writing that needs no order, and so can be done by the workers."""
    pixels = row["planes"] if "planes" in row else row["image"]["bytes"]
    others = msgspec.msgpack.encode([row[name] for name in schema.names[1:]])
    checksum = zlib.crc32(others, zlib.crc32(pixels)).to_bytes(4)
    return Encoded(pa.Table.from_pylist([row], schema), checksum, len(pixels), notes)


class ShardWriter:
    def __init__(self, writer: pq.ParquetWriter, inputs: str, group_bytes: int) -> None:
        self._writer, self._group_bytes, self.receipt = writer, group_bytes, Receipt(inputs)
        self._group: list[Encoded] = []

    def add(self, outcome: Encoded | str) -> None:
        """A row, or the reason why there is none."""
        if isinstance(outcome, str):
            self.receipt.failures.append(outcome)
            return
        self._group.append(outcome)
        if sum(row.length for row in self._group) >= self._group_bytes:
            self.end_group()
        self.receipt.checksum = zlib.crc32(outcome.checksum, self.receipt.checksum)
        self.receipt.lengths.append(outcome.length)
        self.receipt.notes = Notes(self.receipt.notes) + outcome.notes

    def end_group(self) -> None:
        if self._group:
            self._writer.write_table(pa.concat_tables(row.table for row in self._group))
            self._group = []


@contextmanager
def write_shard(path: Path, schema: pa.Schema, inputs: str, *, is_indexed: bool) -> Iterator[ShardWriter]:
    """Other shards are one row group where they can be: PyArrow may abort at exit while it still reads ahead."""
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    with staged(path) as partial, partial.open("wb") as file, pq.ParquetWriter(file, schema, **options) as writer:
        shard = ShardWriter(writer, inputs, 0 if is_indexed else MAX_GROUP_BYTES)
        yield shard
        shard.end_group()
        writer.add_key_value_metadata({_RECEIPT_KEY: msgspec.json.encode(shard.receipt)})


def read_receipt(path: Path) -> Receipt | None:
    """None for a shard that is missing or damaged."""
    try:
        return msgspec.json.decode(pq.read_metadata(path).metadata[_RECEIPT_KEY], type=Receipt)
    except (OSError, ValueError, KeyError, TypeError):
        return None


def build_index(shards: Iterable[tuple[Path, Receipt]]) -> pa.Table:
    tables = []
    for number, (path, receipt) in enumerate(shards):
        with pq.ParquetFile(path) as file:
            table = file.read(columns=file.schema_arrow.names[1:], use_threads=False).combine_chunks()
            chunks = [file.metadata.row_group(row).column(0) for row in range(len(table))]
        stops = [chunk.data_page_offset + chunk.total_compressed_size for chunk in chunks]  # the value ends its page
        starts = [stop - length for stop, length in zip(stops, receipt.lengths, strict=True)]
        for name, values in (("shard", [number] * len(table)), ("start", starts), ("stop", stops)):
            table = table.append_column(name, pa.array(values, pa.int64()))
        tables.append(table.replace_schema_metadata())
    return pa.concat_tables(tables)
