"""Writes the shards that are missing or out of date, decoding each frame once, on all cores."""

import re
import sys
from collections.abc import Callable, Iterator, Set
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice, product
from operator import call
from pathlib import Path

import pyarrow as pa
from tqdm.auto import tqdm

from rawdet_hf.data.build.builder import RawDatasetBuilder, stored_sample
from rawdet_hf.data.build.folder import OutputFolder
from rawdet_hf.data.labels.types import Notes, Sample
from rawdet_hf.data.sources.base import Entry
from rawdet_hf.data.storage.held import Held, check_shards
from rawdet_hf.data.storage.info import shard_path
from rawdet_hf.data.storage.shards import FRAMES_PER_SHARD, Encoded, Shard, encode_row, write_shard
from rawdet_hf.sensor.formats.identity import camera_of
from rawdet_hf.sensor.reading import CAMERA_SUFFIXES
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.threads import cores, prefetched


@dataclass
class ShardGroup:
    """The frames that share a shard in every config."""

    split: str
    number: int
    entries: list[Entry]
    missing: dict[str, str] = field(default_factory=dict)  # config → the fingerprint of the shard to write
    written: dict[str, Shard] = field(default_factory=dict)

    def name(self, config: str) -> str:
        return shard_path(config, self.split, self.number)


def plan_groups(builder: RawDatasetBuilder, folder: OutputFolder, held: Held, lasting: Set[str]) -> list[ShardGroup]:
    """Takes over every intact shard, finished or waiting, that was made from the same files and options.

    `lasting` are the configs whose settings stay, and whose shards therefore outlast their files.
    """
    groups = [
        ShardGroup(split, number, entries)
        for split, listed in builder.source.splits.items()
        for number, entries in enumerate(_by_shard(listed))
    ]
    names = [group.name(config) for group in groups for config in builder.configs]
    waiting = check_shards(folder.waiting, [name for name in names if (folder.waiting / name).exists()])
    accepts_failures = builder.source.options.skip_unreadable
    for group, config in product(groups, builder.configs):
        inputs, own = builder.fingerprint(config, group.entries), held.shards.get(group.name(config))
        for shard in (own, waiting.get(group.name(config))):
            if shard and shard.is_whole:
                is_same = shard.receipt.inputs == inputs and (accepts_failures or not shard.receipt.failures)
                if is_same or (shard is own and config in lasting and _is_unchanged(shard, config, group.entries)):
                    group.written[config] = shard
                    break
        else:
            group.missing[config] = inputs
    return groups


def _by_shard(entries: list[Entry]) -> list[list[Entry]]:
    """Frames stay in their shards. New ones fill those that were lost, and then follow the last."""
    shards: list[list[Entry]] = [[] for _ in range(max((e.held.shard + 1 for e in entries if e.held), default=1))]
    for entry in entries:
        if entry.held:
            shards[entry.held.shard].append(entry)
    new = iter([entry for entry in entries if not entry.held])
    for shard in shards:
        if not shard or shard is shards[-1]:
            shard += islice(new, max(0, FRAMES_PER_SHARD - len(shard)))
    return [*shards, *iter(lambda: list(islice(new, FRAMES_PER_SHARD)), [])]


def _is_unchanged(shard: Shard, config: str, entries: list[Entry]) -> bool:
    """It holds just these frames, and each one's file is as it was, or gone."""
    if config == "srgb" and (not shard.receipt.origins or any(entry.picture for entry in entries if entry.raw)):
        return False  # format 1 kept the pictures' metadata, and only the fingerprint knows a picture's version
    return len(shard.labels) == len(entries) and all(
        entry.held
        and entry.held.places.get(config) == (shard, row)
        and entry.labels.image_id == entry.held.labels.image_id
        and (entry.raw is None or entry.origin == entry.held.origin)
        for row, entry in enumerate(entries)
    )


def write_groups(builder: RawDatasetBuilder, folder: OutputFolder, groups: list[ShardGroup]) -> None:
    schemas = {config: builder.features(config).arrow_schema for config in builder.configs}
    total = sum(len(group.entries) for group in groups)
    groups = [group for group in groups if group.missing]
    jobs = (
        partial(
            _encode_frame, builder, entry, {name: schemas[name] for name in group.missing}, _stored(group, row, entry)
        )
        for group in groups
        for row, entry in enumerate(group.entries)
    )
    done = total - sum(len(group.entries) for group in groups)
    workers = builder.source.options.workers or cores()
    progress = tqdm(desc="preparing", total=total, initial=done, unit="frame", mininterval=_progress_interval())
    with progress, _one_thread_each(), closing(prefetched(call, jobs, workers, ahead=2 * workers)) as results:
        for group in groups:
            with ExitStack() as stack:
                shards = {
                    config: stack.enter_context(
                        write_shard(folder.waiting / group.name(config), schemas[config], inputs)
                    )
                    for config, inputs in group.missing.items()
                }
                for outcomes in islice(results, len(group.entries)):
                    for config, outcome in outcomes.items():
                        shards[config].add(outcome)
                    progress.update()
            group.written |= {name: Shard(folder.waiting / group.name(name), shards[name].receipt) for name in shards}


def _stored(group: ShardGroup, row: int, entry: Entry) -> Callable[[], Sample] | None:
    """A config that is added later is made from the stored counts, which are many times quicker to decode."""
    counts = group.written.get("raw")
    if counts is None or len(counts.receipt.lengths) != len(group.entries):
        return None
    return lambda: stored_sample(counts.row(row), entry)


def _encode_frame(
    builder: RawDatasetBuilder, entry: Entry, schemas: dict[str, pa.Schema], stored: Callable[[], Sample] | None
) -> dict[str, Encoded | str]:
    frame_notes = Notes()
    get_sample = cache(stored or partial(builder.read_sample, entry, frame_notes))
    outcomes: dict[str, Encoded | str] = {}
    camera = camera_of(entry.raw) if entry.raw and entry.raw.suffix.lower() in CAMERA_SUFFIXES else None
    camera = camera or (entry.held.camera if entry.held else None)
    for config, schema in schemas.items():
        notes = Notes()
        try:
            row = builder.make_row(config, entry, get_sample, notes)
            outcomes[config] = encode_row(row, schema, notes if config == "srgb" else frame_notes, entry.origin, camera)
        except (RawDetError, OSError) as error:
            is_named = str(error).startswith(tuple(str(path) for path in (entry.raw, entry.picture) if path))
            failure = str(error) if is_named else f"{entry.raw or entry.labels.file_name}: {error}"
            outcomes[config] = _relative_to(builder.source.options.source, failure)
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
