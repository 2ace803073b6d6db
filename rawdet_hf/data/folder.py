"""The output folder of `prepare`. New shards wait in a hidden folder until all are there."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from rawdet_hf.data.storage.card import write_card
from rawdet_hf.data.storage.info import INFO_FILE, DatasetInfo, parse_info
from rawdet_hf.data.storage.store import UNFINISHED
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import write_json


class OutputFolder:
    def __init__(self, path: Path) -> None:
        """Writes nothing, and refuses a folder that `prepare` did not make."""
        self.path, self.waiting = path, path / UNFINISHED
        info_file = next((file for file in (path / INFO_FILE, self.waiting / INFO_FILE) if file.is_file()), None)
        self.previous = parse_info(info_file.read_bytes(), str(path)) if info_file else None
        if not (self.previous or self.waiting.is_dir()) and path.exists() and (path.is_file() or any(path.iterdir())):
            raise RawDetError(f"{path} exists and is not a dataset that `rawdet prepare` wrote; choose another --out")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        is_new = not self.path.exists()
        self.waiting.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.waiting / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise RawDetError(f"{self.path}: another `rawdet prepare` is writing there; wait until it ends") from None
        try:
            for leftover in [*self.waiting.glob("*/.partial-*"), *self.path.glob(".partial-*")]:  # of a killed run
                leftover.unlink()
            yield
        finally:
            lock.release()
            if not any(self.waiting.glob("*/*.parquet")) and not (self.waiting / INFO_FILE).exists():
                shutil.rmtree(self.waiting, ignore_errors=True)
                if is_new and not any(self.path.iterdir()):
                    self.path.rmdir()

    def publish(self, info: DatasetInfo, shards: Mapping[str, Path], indexes: Mapping[str, pa.Table]) -> None:
        """`shards` gives the present place of each shard, by its final name. A kill at any point is resumable."""
        (self.waiting / "index").mkdir(exist_ok=True)
        for name, table in indexes.items():
            pq.write_table(table, self.waiting / name, compression="zstd")
        write_json(self.waiting / INFO_FILE, asdict(info))
        (self.path / INFO_FILE).unlink(missing_ok=True)  # from here until the last step, the folder is unfinished
        files = {**shards, **{name: self.waiting / name for name in indexes}}
        for name, path in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            path.replace(self.path / name)
        patterns = [f"{config}/*-{'[0-9]' * 5}.parquet" for config in info.configs] + ["index/*-*.parquet"]
        for path in [path for pattern in patterns for path in self.path.glob(pattern)]:
            if path.relative_to(self.path).as_posix() not in files:
                path.unlink()
        write_card(self.path, info)
        (self.waiting / INFO_FILE).replace(self.path / INFO_FILE)
        for path in self.waiting.glob("*/*.parquet"):  # of a run that was begun with other options
            path.unlink()
