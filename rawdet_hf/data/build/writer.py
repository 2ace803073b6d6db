"""Writes the shards that are missing or out of date, decoding each frame once, on all cores."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from functools import cache, partial
from itertools import islice
from operator import call
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from rawdet_hf.data.build.builder import RawDatasetBuilder
from rawdet_hf.data.build.quantized import UNQUANTIZED
from rawdet_hf.data.labels.types import Notes, Sample
from rawdet_hf.data.sources.base import Entry
from rawdet_hf.data.storage.card import write_dataset_card
from rawdet_hf.data.storage.info import INFO_FILE, DatasetInfo, parse_info, shard_path
from rawdet_hf.data.storage.rows import decode_row, read_labels
from rawdet_hf.data.storage.shards import FRAMES_PER_SHARD, Encoded, Receipt, encode_row, read_receipt, write_shard
from rawdet_hf.data.storage.store import UNFINISHED
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import write_json
from rawdet_hf.utils.threads import cores, prefetched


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
        write_dataset_card(self.path, info)
        (self.waiting / INFO_FILE).replace(self.path / INFO_FILE)
        for path in self.waiting.glob("*/*.parquet"):  # of a run that was begun with other options
            path.unlink()


@dataclass
class ShardGroup:
    """The frames that share a shard in every config."""

    split: str
    number: int
    entries: list[Entry]
    missing: dict[str, str] = field(default_factory=dict)  # config → the fingerprint of the shard to write
    written: dict[str, tuple[Path, Receipt]] = field(default_factory=dict)

    def name(self, config: str) -> str:
        return shard_path(config, self.split, self.number)


def plan_groups(builder: RawDatasetBuilder, folder: OutputFolder) -> list[ShardGroup]:
    """Takes over every shard, finished or waiting, that was made from the same files and options."""
    groups = [
        ShardGroup(split, number, entries[start : start + FRAMES_PER_SHARD])
        for split, entries in builder.source.splits.items()
        for number, start in enumerate(range(0, len(entries), FRAMES_PER_SHARD))
    ]
    accepts_failures = builder.source.options.skip_unreadable
    for group in groups:
        for config in builder.configs:
            inputs = builder.fingerprint(config, group.entries)
            for path in (folder.waiting / group.name(config), folder.path / group.name(config)):
                receipt = read_receipt(path)
                if receipt and receipt.inputs == inputs and (accepts_failures or not receipt.failures):
                    group.written[config] = (path, receipt)
                    break
            else:
                group.missing[config] = inputs
    return groups


def write_groups(builder: RawDatasetBuilder, folder: OutputFolder, groups: list[ShardGroup]) -> None:
    schemas = {config: builder.features(config).arrow_schema for config in builder.configs}
    total = sum(len(group.entries) for group in groups)
    groups = [group for group in groups if group.missing]
    jobs = (
        partial(_encode_frame, builder, entry, {name: schemas[name] for name in group.missing}, _stored(group, row))
        for group in groups
        for row, entry in enumerate(group.entries)
    )
    done = total - sum(len(group.entries) for group in groups)
    workers = builder.source.options.workers or cores()
    progress = tqdm(desc="preparing", total=total, initial=done, unit="frame", mininterval=_progress_interval())
    with progress, _one_thread_each(), closing(prefetched(call, jobs, workers, ahead=2 * workers)) as results:
        for group in groups:
            with ExitStack() as stack:
                shards = {}
                for config, inputs in group.missing.items():
                    path, is_indexed = folder.waiting / group.name(config), config in UNQUANTIZED
                    shards[config] = stack.enter_context(
                        write_shard(path, schemas[config], inputs, is_indexed=is_indexed)
                    )
                for outcomes in islice(results, len(group.entries)):
                    for config, outcome in outcomes.items():
                        shards[config].add(outcome)
                    progress.update()
            group.written |= {name: (folder.waiting / group.name(name), shards[name].receipt) for name in shards}


def _stored(group: ShardGroup, row: int) -> Callable[[], Sample] | None:
    """A config that is added later is made from the stored counts, which are many times quicker to decode."""
    if "raw" not in group.written or group.written["raw"][1].failures:
        return None

    def read(path: Path = group.written["raw"][0]) -> Sample:
        with pq.ParquetFile(path) as file:
            table = file.read_row_group(row, use_threads=False)
        return Sample(decode_row(table.to_pylist()[0]), read_labels(table)[0])

    return read


def _encode_frame(
    builder: RawDatasetBuilder, entry: Entry, schemas: dict[str, pa.Schema], stored: Callable[[], Sample] | None
) -> dict[str, Encoded | str]:
    frame_notes = Notes()
    get_sample = cache(stored or partial(builder.read_sample, entry, frame_notes))
    outcomes: dict[str, Encoded | str] = {}
    for config, schema in schemas.items():
        notes = Notes()
        try:
            row = builder.make_row(config, entry, get_sample, notes)
            outcomes[config] = encode_row(row, schema, notes if config == "srgb" else frame_notes)
        except (RawDetError, OSError) as error:
            is_named = str(error).startswith(tuple(str(path) for path in (entry.raw, entry.picture) if path))
            failure = str(error) if is_named else f"{entry.raw or entry.labels.file_name}: {error}"
            outcomes[config] = _relative_to(builder.source.listing.root, failure)
    return outcomes


def _relative_to(root: Path, message: str) -> str:
    """Failures are stored in the dataset, which may be uploaded, so they do not say where its source lay."""
    start = rf"(?<![^\s'\"]){re.escape(str(root))}"
    message = re.sub(rf"{start}[\\/]", "", message)
    return re.sub(rf"{start}(?= )", "the source folder", message) if len(root.parts) > 1 else message


@contextmanager
def _one_thread_each() -> Iterator[None]:
    """Otherwise torch starts a thread for every core inside each worker."""
    torch = sys.modules.get("torch")
    if torch is None:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _progress_interval() -> float:
    return 0.2 if sys.stderr.isatty() else 30  # a log file needs no animation
