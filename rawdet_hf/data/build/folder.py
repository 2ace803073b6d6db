"""The folder that `prepare` writes. New shards wait in it until all are there, and then replace the old at once."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from rawdet_hf.data.storage.card import write_dataset_card
from rawdet_hf.data.storage.held import shard_numbers
from rawdet_hf.data.storage.info import INFO_FILE, DatasetInfo, index_path, parse_info, shard_path
from rawdet_hf.data.storage.readers import retire
from rawdet_hf.data.storage.store import UNFINISHED
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import write_json
from rawdet_hf.utils.locks import LOCK, claimed


class OutputFolder:
    def __init__(self, path: Path) -> None:
        """Writes nothing, and refuses a folder that `prepare` did not make."""
        self.path, self.waiting = path, path / UNFINISHED
        is_ours = (path / INFO_FILE).is_file() or self.waiting.is_dir()
        if not is_ours and path.exists() and (path.is_file() or any(file.name != LOCK for file in path.iterdir())):
            raise RawDetError(f"{path} exists and is not a dataset that `rawdet prepare` wrote; choose another --out")

    @contextmanager
    def claimed(self) -> Iterator[DatasetInfo | None]:
        """Gives the dataset that is there."""
        with claimed(self.path):
            self.waiting.mkdir(exist_ok=True)
            try:
                if (self.waiting / INFO_FILE).is_file():
                    self._move_in()
                    self.waiting.mkdir()
                yield self._info(self.path) if (self.path / INFO_FILE).is_file() else None
            finally:
                if not any(self.waiting.glob("*/*.parquet")) and not (self.waiting / INFO_FILE).exists():
                    self.discard_waiting()

    def discard_waiting(self) -> None:
        shutil.rmtree(self.waiting, ignore_errors=True)

    def publish(self, info: DatasetInfo, shards: set[Path], indexes: Mapping[str, pa.Table]) -> None:
        """`shards` are the dataset's, in the folder or waiting. After a kill, the next `claimed` completes this."""
        for path in set(self.waiting.glob("*/*.parquet")) - shards:  # of a run that was begun with other options
            path.unlink()
        (self.waiting / "index").mkdir(exist_ok=True)
        for name, table in indexes.items():
            pq.write_table(table, self.waiting / name, compression="zstd", write_page_checksum=True)
        write_json(self.waiting / INFO_FILE, asdict(info))
        self._move_in()

    def _move_in(self) -> None:
        info = self._info(self.waiting)
        new = {path.relative_to(self.waiting).as_posix() for path in self.waiting.glob("[!.]*/*.parquet")}
        wanted = {index_path(config, split) for config in info.configs for split in info.splits} | {
            shard_path(config, split, number)
            for config in info.configs
            for split in info.splits
            for number in shard_numbers(self.path, info, split)
        }
        before = self._info(self.path).configs if (self.path / INFO_FILE).is_file() else ()
        patterns = [f"{config}/*-{'[0-9]' * 5}.parquet" for config in {*info.configs, *before}] + ["index/*-*.parquet"]
        old = {path.relative_to(self.path).as_posix() for pattern in patterns for path in self.path.glob(pattern)}
        retire(self.path, sorted(old & new | old - wanted))  # from here until the last step, the folder is unfinished
        for name in sorted(new):
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.waiting / name).replace(self.path / name)
        write_dataset_card(self.path, info)
        (self.waiting / INFO_FILE).replace(self.path / INFO_FILE)
        self.discard_waiting()

    def _info(self, folder: Path) -> DatasetInfo:
        return parse_info((folder / INFO_FILE).read_bytes(), str(self.path))
