"""Reference captions: a dataset's `descriptions` config, and the files that users bring."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from rawdet_hf.data.storage.store import MissingFileError, open_store
from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.files import read_json, staged

CONFIG = "descriptions"
SHARD = f"{CONFIG}/test-00000.parquet"
MODEL_LABELLED = "model-labelled"
_SCHEMA = pa.schema({
    "file_name": pa.string(), "bbox": pa.list_(pa.float64()), "caption": pa.string(), "image_id": pa.int64(),
    "category": pa.string(), "source": pa.string(), "labelling": pa.string(),
})  # fmt: skip


class Description(msgspec.Struct, frozen=True):
    file_name: str
    bbox: tuple[float, float, float, float]  # xywh in pixels of the full-size sRGB picture
    caption: str | None
    image_id: int | None = None
    category: str | None = None
    source: str | None = None  # the model that wrote it, or the file that brought it
    labelling: str | None = "user-supplied"


def read_descriptions(name: str, dataset: str) -> list[Description]:
    """Those of a JSON file, or else those that the dataset holds from the source of that name."""
    path = Path(name).expanduser()
    if path.is_file():
        try:
            rows = msgspec.convert(read_json(path), list[Description], strict=False)
        except msgspec.ValidationError as error:
            raise RawDetError(f"{path}: {error}; give a list of objects with file_name, bbox and caption") from None
        # Under the file's name, so that edited captions never replace those of the model that they began from.
        return [msgspec.structs.replace(row, source=path.name) for row in rows]
    store = open_store(dataset)
    try:
        content = store.read(SHARD)
    except MissingFileError:
        raise RawDetError(f"{name}: no such file, and {dataset} has no saved captions; check --references") from None
    saved = _parse(content, dataset)
    if not (rows := [row for row in saved if row.source == name]):
        raise unknown_name("file or source of captions", name, dict.fromkeys(str(row.source) for row in saved))
    return rows


def save_descriptions(folder: Path, rows: Sequence[Description]) -> None:
    """Adds to the config. A row replaces only the one that its own source gave for the same object.

    `write_card` then lists the config.
    """
    target = folder / SHARD
    target.parent.mkdir(exist_ok=True)
    with FileLock(target.with_name(".lock")):
        saved = _parse(target.read_bytes(), str(folder)) if target.exists() else []
        merged = {(row.source, row.image_id, row.file_name, row.bbox): row for row in (*saved, *rows)}
        with staged(target) as partial:
            pq.write_table(pa.Table.from_pylist(msgspec.to_builtins(list(merged.values())), _SCHEMA), partial)


def card_configs(folder: Path) -> list[dict[str, Any]]:
    """The config's entry in the card's header, if the dataset has the config."""
    return [card_config((folder / SHARD).read_bytes())] if (folder / SHARD).is_file() else []


def card_config(shard: bytes) -> dict[str, Any]:
    # `datasets` keys its cache on the header, so the header has to follow the file.
    build = hashlib.sha256(shard).hexdigest()[:16]
    description = f"Reference captions, {MODEL_LABELLED} where `labelling` says so; build {build}"
    return {"config_name": CONFIG, "data_files": [{"split": "test", "path": SHARD}], "description": description}


def _parse(content: bytes | memoryview, dataset: str) -> list[Description]:
    try:
        return msgspec.convert(pq.ParquetFile(pa.BufferReader(content)).read().to_pylist(), list[Description])
    except (pa.ArrowException, msgspec.ValidationError):
        raise RawDetError(f"{dataset}: {SHARD} is damaged; move it away and run `rawdet describe` again") from None
