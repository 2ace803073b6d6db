"""`prepare` and `simulate`: a download, your own frames or labelled pictures → a folder that `load_dataset` reads."""

import hashlib
import math
import shutil
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec
import pyarrow as pa

from rawdet_hf.data.build.builder import SOURCES, RawDatasetBuilder
from rawdet_hf.data.build.continuing import continued, lasting_configs
from rawdet_hf.data.build.folder import OutputFolder
from rawdet_hf.data.build.merging import LossError, Merger, source_key
from rawdet_hf.data.build.quantized import UNQUANTIZED, StoredQuantizer
from rawdet_hf.data.build.writer import ShardGroup, plan_groups, write_groups
from rawdet_hf.data.labels.types import UNKNOWN_SIZE, Notes
from rawdet_hf.data.options import CONTENT_OPTIONS, BuildOptions, PrepareOptions, SimulateOptions
from rawdet_hf.data.sources.base import NOT_DOWNLOADED, AbsentSource, Entry, Listing, NothingFoundError, Part, Source
from rawdet_hf.data.sources.rawdet7 import SUBSET_NAMED
from rawdet_hf.data.sources.simulated import SimulatedCoco, SimulatedVoc, simulation_record
from rawdet_hf.data.storage.held import Held, by_fidelity, read_held
from rawdet_hf.data.storage.info import (
    FORMAT_VERSION,
    INFO_FILE,
    ROW_VERSION,
    SIMULATED,
    SRGB_NOTE,
    DatasetInfo,
    index_path,
)
from rawdet_hf.data.storage.shards import build_index
from rawdet_hf.data.storage.store import UNFINISHED, open_store
from rawdet_hf.sensor.readouts import code_depth
from rawdet_hf.utils.errors import RawDetError, say
from rawdet_hf.utils.files import naming_full_disk, read_bytes
from rawdet_hf.utils.kinds import File
from rawdet_hf.utils.options import command, flag, option


@dataclass
class _AnyDataset(PrepareOptions):
    dataset: Any = SIMULATED
    source: File = option(Path(), "as in PrepareOptions")


@command(PrepareOptions)
def prepare(options: PrepareOptions) -> Path:
    """Writes a dataset that `load_dataset` reads, or what an earlier call left out of it. Reports on standard error.

    Args:
        dataset: "rawdet7" or "aodraw", or "coco" or "voc" for your own data. A `PrepareOptions` stands for all.
        source: The folder of frames and labels.

    Returns:
        The dataset's folder.

    Example:
        >>> rawdet_hf.prepare("rawdet7", "RawDet-7", configs=["raw"])
    """
    return _build(options, SOURCES[options.dataset])


@command(SimulateOptions)
def simulate(options: SimulateOptions) -> Path:
    """Exposes labelled sRGB pictures on simulated sensors, and writes them as `prepare` does.

    Args:
        source: A folder of pictures with COCO or VOC labels.

    Returns:
        The dataset's folder.

    Example:
        >>> rawdet_hf.simulate("photos", sensors=["nikon"], brightness=[80, 800], out="night")
    """
    listing = Listing(options.source) if options.source.is_dir() else None
    has_coco = listing and any(b'"images"' in read_bytes(path) for path in listing.with_suffix(".json"))
    kind = SimulatedVoc if listing and listing.with_suffix(".xml") and not has_coco else SimulatedCoco
    previous = open_store(options.out).read_info() if (options.out / INFO_FILE).is_file() else None
    record = simulation_record(options, previous.simulation if previous else None)
    shared = _AnyDataset(SIMULATED, options.source, options.out, **options.values_of(BuildOptions))
    return _build(shared, partial(kind, simulation=record), record)


def upgrade(folder: Path, info: DatasetInfo) -> None:
    """Brings a dataset to today's format, from its stored frames alone."""
    options = _AnyDataset(info.name, folder / UNFINISHED / "absent", folder, configs=info.configs, skip_unreadable=True)
    _build(options, SOURCES["coco"], info.simulation, is_quiet=True)


def _build(
    options: PrepareOptions,
    make_source: Callable[..., Source],
    simulation: dict[str, Any] | None = None,
    is_quiet: bool = False,
) -> Path:
    folder = OutputFolder(options.folder)
    with naming_full_disk(folder.path), folder.claimed() as previous:
        held = read_held(folder.path, previous) if previous else Held()
        typed, (options, kept) = options, continued(options, simulation, previous, held)
        source = _source(make_source, options, None if options.overwrite else previous, held, bool(typed.configs))
        row_version = previous.row_version if previous and not options.overwrite else ROW_VERSION
        builder = RawDatasetBuilder(options, kept, source, row_version, cache_dir=str(folder.waiting / "cache"))
        merger, lasting = None, set[str]()
        if previous and not options.overwrite:
            merger = Merger(builder, previous, held)
            merger.merge()
            lasting = lasting_configs(builder, previous)
        groups = plan_groups(builder, folder, held, lasting)
        if not is_quiet:
            _check_disk(folder.path, source, groups)
        write_groups(builder, folder, groups)
        skipped = _check_failures(groups, options, previous.skipped if previous else ())
        if merger:
            try:
                merger.check_written(groups)
            except LossError:
                folder.discard_waiting()
                raise
        info = _publish(folder, builder, groups, skipped, previous if merger and merger.gone else None)
    if not is_quiet:
        _report(folder.path, info, typed, merger.gone if merger else 0)
    return folder.path


def _source(
    make_source: Callable[..., Source], options: PrepareOptions, previous: DatasetInfo | None, held: Held, adds: bool
) -> Source:
    """A source may be gone if it is where the folder came from, or if the call only names configs."""
    frames = ((split, frame.labels) for split, frames in held.frames.items() for frame in frames if previous)
    parts = {Part(split, labels.sensor, Path(labels.file_name).suffix.lower()) for split, labels in frames}
    try:
        return make_source(options, parts)
    except NothingFoundError as error:
        if previous is None or not (adds or previous.source_key in (None, source_key(options))):
            raise
        if "srgb" in {*options.configs} - {*previous.configs} and previous.source_key != source_key(options):
            raise  # renderings would stand in for the pictures of a folder that was only mistyped
        if {SUBSET_NAMED[name.casefold()].folder for name in options.subsets} - {*previous.sensors}:
            raise
        if UNFINISHED not in options.source.parts:
            say(f"{str(error).partition(';')[0]}, so only the stored frames are used")
        return AbsentSource(options, previous)


def _report(folder: Path, info: DatasetInfo, typed: PrepareOptions, gone: int) -> None:
    for note, count in info.notes.items():
        say(f"{count:>9,}  {note}")
    if gone:
        say(f"{gone:>9,}  frames kept as they were prepared, as their files are gone")
    if kept := [name for name in CONTENT_OPTIONS if info.options[name] and not getattr(typed, name)]:
        flags = " ".join(f"{flag(name)}={_typed(info.options[name])}" for name in kept)
        lifted = [f"{flag(name)}=all" for name in kept if name in ("limit", "subsets")]
        say(f"Kept the folder's {flags}" + f"; {' '.join(lifted)} adds the other frames" * bool(lifted))
    frames = " and ".join(f"{count:,} {split}" for split, count in info.splits.items())
    say(
        f"{folder}: {frames} frames, as {', '.join(info.configs)}"
        + f"; {len(info.skipped)} skipped" * bool(info.skipped)
    )


def _typed(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _check_disk(folder: Path, source: Source, groups: list[ShardGroup]) -> None:
    needed = sum(_bytes_of(entry, config, source) for g in groups for config in g.missing for entry in g.entries)
    free = shutil.disk_usage(folder).free
    say(f"{folder}: needs about {needed / 1e9:.2f} GB, and {free / 1e9:.1f} GB are free")
    if needed / 2 > free:  # dark or smooth frames can take half the estimate
        raise RawDetError(f"{folder}: the dataset does not fit on this disk; make room, or choose another --out")


def _bytes_of(entry: Entry, config: str, source: Source) -> float:
    if config == "srgb" and entry.picture:
        return entry.picture.stat().st_size
    if entry.held and config in entry.held.places:
        shard, row = entry.held.places[config]
        return shard.receipt.lengths[row]
    size = source.plane_size((4000, 6000) if entry.labels.size == UNKNOWN_SIZE else entry.labels.size)
    pixels = math.prod(size) * min(1, (source.short_side or math.inf) / max(1, min(size))) ** 2
    if config not in UNQUANTIZED:
        return pixels * 3 * int(config[-4]) / 8 * 0.6
    bytes_per_count = 2.2 if entry.labels.sensor == "RAOD" else 1.1
    return pixels * (0.8 if config == "srgb" else bytes_per_count * (3 if source.is_demosaiced else 4))


def _check_failures(
    groups: list[ShardGroup], options: PrepareOptions, skipped_before: tuple[str, ...]
) -> tuple[str, ...]:
    shards = [(group, shard) for group in groups for shard in group.written.values()]
    receipts = [shard.receipt for group, shard in shards if len(shard.receipt.lengths) < len(group.entries)]
    failures = tuple(dict.fromkeys(" ".join(failure.split()) for receipt in receipts for failure in receipt.failures))
    if not failures:
        return ()
    remedy = "; --skip-unreadable=True finishes without what cannot be read"
    empty = [name for name in groups[0].written if not any(group.written[name].receipt.lengths for group in groups)]
    if empty:
        remedy = ""
        for path in {group.written[name].path for group in groups for name in empty}:
            path.unlink()  # they hold no row, so there is nothing to resume
    elif options.skip_unreadable or set(map(_stem_of, failures)) <= set(map(_stem_of, skipped_before)):
        say("\n".join(f"skipped {failure}" for failure in failures))
        return failures
    if len(failures) == 1:
        raise RawDetError(failures[0] + remedy)
    say("\n".join(failures))
    raise RawDetError(
        f"{len(failures):,} frames, listed above, could not be read, first {_file_of(failures[0])}; "
        f"repair them and run this again{remedy}"
    )


def _file_of(failure: str) -> str:
    """The rest is worded for the shell or for Python."""
    return failure.partition(": ")[0]


def _stem_of(failure: str) -> str:
    """A file that has gone is known only by its name in the labels."""
    return Path(_file_of(failure)).stem


def _publish(
    folder: OutputFolder,
    builder: RawDatasetBuilder,
    groups: list[ShardGroup],
    skipped: tuple[str, ...],
    previous: DatasetInfo | None,
) -> DatasetInfo:
    """`previous` is given where it knows of frames whose files are gone."""
    source, configs = builder.source, builder.configs
    main = by_fidelity(configs)[0]  # whose rows and notes are reported
    rows, counts, notes = Notes(), Notes(), Notes(source.notes)
    for group in groups:
        rows[group.split] += len(group.written[main].receipt.lengths)
        if any(shard.receipt.lengths for shard in group.written.values()):
            counts[group.split] = group.number + 1
        notes.update(group.written[main].receipt.notes)
        if "srgb" in configs and main != "srgb":
            notes.update({SRGB_NOTE + note: count for note, count in group.written["srgb"].receipt.notes.items()})
    if previous:
        notes |= Notes({note: count for note, count in previous.notes.items() if NOT_DOWNLOADED not in note})
        if not source.listed:  # only then did it know why
            known = set(map(_stem_of, previous.skipped))
            skipped = (*previous.skipped, *(failure for failure in skipped if _stem_of(failure) not in known))
    groups = [group for group in groups if rows[group.split] and group.number < counts[group.split]]
    indexes = {
        index_path(config, split): build_index(group.written[config] for group in groups if group.split == split)
        for config in configs
        for split in +rows
        if config in UNQUANTIZED
    }
    hashes = {config: _hash_of(config, groups, source.class_names) for config in configs}
    info = DatasetInfo(
        format_version=FORMAT_VERSION,
        name=source.options.dataset,
        protocol=source.protocol.name,
        class_names=source.class_names,
        sensors=tuple(sorted({entry.labels.sensor or "" for group in groups for entry in group.entries} - {""})),
        area_ranges=source.area_ranges,
        is_demosaiced=source.is_demosaiced,
        tiling=source.tiling,
        is_sliced=source.is_sliced,
        configs=configs,
        splits=dict(+rows),
        quantizers=builder.stored,
        options={name: getattr(source.options, name) for name in CONTENT_OPTIONS},
        notes=dict(sorted((+notes).items())),
        skipped=skipped,
        build_hash=hashes[main],
        config_hashes=hashes,
        labelling_models=source.labelling_models,
        simulation=source.simulation,
        is_generated=source.is_generated,
        shards={split: counts[split] for split in +rows},
        cameras=_cameras(groups, main),
        source_key=source_key(source.options) if source.listed or not previous else previous.source_key,
        readout=source.readout,
        row_version=builder.row_version,
        bits_per_frame=_bits_per_frame(indexes, builder.stored),
    )
    folder.publish(info, {shard.path for group in groups for shard in group.written.values()}, indexes)
    return info


def _bits_per_frame(indexes: dict[str, pa.Table], quantizers: dict[str, StoredQuantizer]) -> dict[str, int]:
    """At the stored size. It is known from the counts, so only beside them."""
    tables = (table for table in indexes.values() if "shape" in table.column_names)
    rows = [row for table in tables for row in table.select(["shape", "white_level"]).to_pylist()]
    depths = {"raw": None} | {name: stored["settings"]["bits"] for name, stored in quantizers.items()}
    return {
        name: round(fmean(math.prod(row["shape"]) * code_depth(bits, row["white_level"]) for row in rows))
        for name, bits in depths.items()
        if rows
    }


def _cameras(groups: list[ShardGroup], config: str) -> dict[str, str]:
    sensors = defaultdict(set)
    for group in groups:
        receipt, by_origin = group.written[config].receipt, {e.origin: e.labels.sensor for e in group.entries}
        for origin, camera in zip(receipt.origins, receipt.cameras, strict=True):
            sensors[camera].add(by_origin.get(origin))
    return {camera: name for camera, (name, *others) in sensors.items() if camera and name and not others}


def _hash_of(config: str, groups: list[ShardGroup], class_names: tuple[str, ...]) -> str:
    checksums = {group.name(config): group.written[config].receipt.checksum for group in groups}
    return hashlib.sha256(msgspec.json.encode([class_names, checksums])).hexdigest()[:16]
