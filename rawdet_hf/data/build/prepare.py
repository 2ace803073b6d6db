"""`prepare` and `simulate`: a download, your own frames or labelled pictures → a folder that `load_dataset` reads."""

import errno
import hashlib
import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from rawdet_hf.data.build.builder import RawDatasetBuilder
from rawdet_hf.data.build.quantized import UNQUANTIZED, StoredQuantizer
from rawdet_hf.data.build.writer import OutputFolder, ShardGroup, plan_groups, write_groups
from rawdet_hf.data.labels.types import UNKNOWN_SIZE, Notes
from rawdet_hf.data.options import CONTENT_OPTIONS, DEFAULT_CONFIGS, BuildOptions, PrepareOptions, SimulateOptions
from rawdet_hf.data.sources.base import Entry, Listing, Source
from rawdet_hf.data.sources.simulated import SimulatedCoco, SimulatedVoc, simulation_record
from rawdet_hf.data.storage.info import FORMAT_VERSION, SIMULATED, SRGB_NOTE, DatasetInfo, index_path
from rawdet_hf.data.storage.shards import build_index
from rawdet_hf.utils.errors import RawDetError, say
from rawdet_hf.utils.files import check_same_settings
from rawdet_hf.utils.options import command


@dataclass
class _PrepareSimulated(PrepareOptions):
    dataset: Any = SIMULATED
    source: Any = None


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
    return _build(options)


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
    previous = OutputFolder(options.out).previous
    check_same_settings(options.out, "simulation", (previous and previous.simulation) or {}, simulation_record(options))
    listing = Listing(options.source)
    source = SimulatedVoc if listing.with_suffix(".xml") and not listing.with_suffix(".json") else SimulatedCoco
    shared = _PrepareSimulated(SIMULATED, options.source, options.out, **options.values_of(BuildOptions))
    return _build(shared, lambda preparing: source(preparing, options))


def _build(options: PrepareOptions, make_source: Callable[[PrepareOptions], Source] | None = None) -> Path:
    folder = OutputFolder(options.folder)
    options, kept = _continue_from(folder.previous, options)
    with folder.claimed():
        builder = RawDatasetBuilder(options, kept, make_source, cache_dir=str(folder.waiting / "cache"))
        _check_nothing_is_lost(folder, builder.source)
        groups = plan_groups(builder, folder)
        _check_disk(folder.path, builder.source, groups)
        try:
            write_groups(builder, folder, groups)
            skipped = _check_failures(groups, options, folder.previous.skipped if folder.previous else ())
            info = _publish(folder, builder, groups, skipped)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise RawDetError(f"{folder.path}: the disk is full; make room, then run this again to resume") from None
    for note, count in info.notes.items():
        say(f"{count:>9,}  {note}")
    frames = " and ".join(f"{count:,} {split}" for split, count in info.splits.items())
    say(f"{folder.path}: {frames} frames, as {', '.join(info.configs)}" + f"; {len(skipped)} skipped" * bool(skipped))
    return folder.path


def _continue_from(
    previous: DatasetInfo | None, options: PrepareOptions
) -> tuple[PrepareOptions, dict[str, StoredQuantizer]]:
    """A folder keeps its configs. A call that adds one also keeps the folder's value of each option left out."""
    typed = options.typed_configs
    if previous is None:
        return replace(options, configs=tuple(typed) or DEFAULT_CONFIGS), {}
    if previous.name != options.dataset:
        raise RawDetError(f"{options.folder} holds a {previous.name} dataset; choose another --out")
    if set(typed) - set(previous.configs):
        left_out = [name for name in CONTENT_OPTIONS if getattr(options, name) in (None, ())]
        options = replace(options, **{name: previous.options.get(name, getattr(options, name)) for name in left_out})
    names = typed or DEFAULT_CONFIGS
    redefined = [name for name in names if options.gamma is not None or "gamma" not in name]
    kept = {name: stored for name, stored in previous.quantizers.items() if name not in redefined}
    return replace(options, configs=(*previous.configs, *names)), kept


def _check_nothing_is_lost(folder: OutputFolder, source: Source) -> None:
    """Someone who deletes one subset's download to make room for the next must not lose the prepared one."""
    if folder.previous is None or source.options.subsets or source.options.limit:
        return
    sensors = {entry.labels.sensor for entries in source.splits.values() for entry in entries}
    if gone := [sensor for sensor in folder.previous.sensors if sensor not in sensors]:
        raise RawDetError(
            f"{folder.path} holds frames of {', '.join(gone)}, which {source.listing.root} lacks; "
            "choose another --out, or delete that folder first"
        )


def _check_disk(folder: Path, source: Source, groups: list[ShardGroup]) -> None:
    needed = sum(_bytes_of(entry, config, source) for g in groups for config in g.missing for entry in g.entries)
    free = shutil.disk_usage(folder).free
    say(f"{folder}: needs about {needed / 1e9:.2f} GB, and {free / 1e9:.1f} GB are free")
    if needed / 2 > free:  # dark or smooth frames can take half the estimate
        raise RawDetError(f"{folder}: the dataset does not fit on this disk; make room, or choose another --out")


def _bytes_of(entry: Entry, config: str, source: Source) -> float:
    if config == "srgb" and entry.picture:
        return entry.picture.stat().st_size
    size = source.plane_size((4000, 6000) if entry.labels.size == UNKNOWN_SIZE else entry.labels.size)
    pixels = math.prod(size) * min(1, (source.short_side or math.inf) / max(1, min(size))) ** 2
    if config not in UNQUANTIZED:
        return pixels * 3 * int(config[-4]) / 8 * 0.6
    bytes_per_count = 2.2 if entry.labels.sensor == "RAOD" else 1.1
    return pixels * (0.8 if config == "srgb" else bytes_per_count * (3 if source.is_demosaiced else 4))


def _check_failures(
    groups: list[ShardGroup], options: PrepareOptions, skipped_before: tuple[str, ...]
) -> tuple[str, ...]:
    receipts = [receipt for group in groups for _, receipt in group.written.values()]
    failures = tuple(dict.fromkeys(" ".join(failure.split()) for receipt in receipts for failure in receipt.failures))
    if not failures:
        return ()
    remedy = "; --skip-unreadable=True finishes without what cannot be read"
    empty = [name for name in groups[0].written if not any(group.written[name][1].lengths for group in groups)]
    if empty:
        remedy = ""
        for path in {group.written[name][0] for group in groups for name in empty}:
            path.unlink()  # they hold no row, so there is nothing to resume
    elif options.skip_unreadable or set(map(_file_of, failures)) <= set(map(_file_of, skipped_before)):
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


def _publish(
    folder: OutputFolder, builder: RawDatasetBuilder, groups: list[ShardGroup], skipped: tuple[str, ...]
) -> DatasetInfo:
    source, configs = builder.source, builder.configs
    main = min(configs, key=lambda name: (name != "raw", name == "srgb"))  # whose rows and notes are reported
    rows = Notes()
    notes = Notes(source.notes)
    for group in groups:
        rows[group.split] += len(group.written[main][1].lengths)
        notes.update(group.written[main][1].notes)
        if "srgb" in configs and main != "srgb":
            notes.update({SRGB_NOTE + note: count for note, count in group.written["srgb"][1].notes.items()})
    groups = [group for group in groups if rows[group.split]]
    indexes = {
        index_path(config, split): build_index(group.written[config] for group in groups if group.split == split)
        for config in configs
        for split in +rows
        if config in UNQUANTIZED
    }
    shards = {group.name(config): group.written[config] for group in groups for config in configs}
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
    )
    folder.publish(info, {name: path for name, (path, _) in shards.items()}, indexes)
    return info


def _hash_of(config: str, groups: list[ShardGroup], class_names: tuple[str, ...]) -> str:
    checksums = {group.name(config): group.written[config][1].checksum for group in groups}
    return hashlib.sha256(msgspec.json.encode([class_names, checksums])).hexdigest()[:16]
