"""What a dataset's folder holds, read and checked in full."""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from tqdm.auto import tqdm

from rawdet_hf.data.labels.types import Labels
from rawdet_hf.data.storage.info import DatasetInfo, index_path, shard_path
from rawdet_hf.data.storage.rows import Row, read_labels
from rawdet_hf.data.storage.shards import FRAMES_PER_SHARD, Origin, Shard, check_shard
from rawdet_hf.utils.threads import cores, prefetched


@dataclass(eq=False)
class HeldFrame:
    labels: Labels  # as stored
    shard: int
    origin: Origin | None = None  # format 1 has none
    camera: str | None = None
    places: dict[str, tuple[Shard, int]] = field(default_factory=dict)  # by config, where its row is intact

    def row(self, config: str) -> Row:
        shard, number = self.places[config]
        return shard.row(number)


@dataclass
class Held:
    shards: dict[str, Shard] = field(default_factory=dict)  # by name; those whose footer can be read
    frames: dict[str, list[HeldFrame]] = field(default_factory=dict)  # by split, in their order


def by_fidelity(configs: tuple[str, ...]) -> list[str]:
    """The first is the one whose rows stand for the frames."""
    return sorted(configs, key=lambda name: (name != "raw", name == "srgb"))


def check_shards(folder: Path, names: list[str]) -> dict[str, Shard]:
    checked = prefetched(check_shard, (folder / name for name in names), min(4, cores()))
    shown = tqdm(checked, "checking", len(names), unit="shard", disable=None, leave=False, delay=1)
    return {name: shard for name, shard in zip(names, shown, strict=True) if shard}


def shard_numbers(folder: Path, info: DatasetInfo, split: str) -> range:
    """Format 1 does not state them."""
    files = (folder.glob(f"{config}/{split}-{'[0-9]' * 5}.parquet") for config in info.configs)
    least = math.ceil(info.splits[split] / FRAMES_PER_SHARD)
    return range(
        info.shards.get(split) or max([least, *(int(path.stem[-5:]) + 1 for paths in files for path in paths)])
    )


def read_held(folder: Path, info: DatasetInfo) -> Held:
    places = [
        (config, split, number)
        for config in by_fidelity(info.configs)
        for split in info.splits
        for number in shard_numbers(folder, info, split)
    ]
    shards = check_shards(folder, [shard_path(*place) for place in places])
    frames = {split: _indexed(folder / index_path("raw", split)) for split in info.splits}
    for config, split, number in places:
        shard = shards.get(shard_path(config, split, number))
        for row, labels in enumerate(shard.labels) if shard else ():
            if shard and row not in shard.damaged:
                frame = frames[split].setdefault(labels.image_id, HeldFrame(labels, number))
                frame.places[config] = shard, row
                if shard.receipt.origins and not frame.origin:
                    frame.origin, frame.camera = shard.receipt.origins[row], shard.receipt.cameras[row]
    return Held(shards, {split: list(by_id.values()) for split, by_id in frames.items()})


def _indexed(index: Path) -> dict[int, HeldFrame]:
    """The index still knows the frames of a damaged shard, so a repair puts them back in their places."""
    with suppress(OSError, ValueError, KeyError, pa.ArrowException):
        table = pq.ParquetFile(index, page_checksum_verification=True).read(use_threads=False)
        rows = zip(read_labels(table), table["shard"].to_pylist(), strict=True)
        return {labels.image_id: HeldFrame(labels, shard) for labels, shard in rows}
    return {}
