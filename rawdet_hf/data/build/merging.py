"""A source's frames, joined with those that the folder holds. None of those is dropped or replaced."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from rawdet_hf.data.build.builder import RawDatasetBuilder
from rawdet_hf.data.build.recognising import Recogniser, pixels_of
from rawdet_hf.data.build.writer import ShardGroup
from rawdet_hf.data.labels.alignment import fit_labels
from rawdet_hf.data.labels.coco import as_path, merge_names, name_key
from rawdet_hf.data.labels.types import Notes, renumber
from rawdet_hf.data.options import PrepareOptions
from rawdet_hf.data.sources.base import Entry, key_of, spread
from rawdet_hf.data.storage.held import Held, HeldFrame, by_fidelity
from rawdet_hf.data.storage.info import DatasetInfo
from rawdet_hf.data.storage.shards import check_shard
from rawdet_hf.sensor.reading import CAMERA_SUFFIXES
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.options import flag

PAPERS = ("rawdet7", "aodraw")  # whose downloads are one source, wherever they lie
SAMPLED_FRAMES = 8


class LossError(RawDetError):
    """Going on would lose frames."""


def would_lose(folder: object, what: str, frames: Sequence[HeldFrame], gone: int = 0) -> LossError:
    names = ", ".join(frame.labels.file_name for frame in spread(frames, 3)) + ", …" * (len(frames) > 3)
    also = f", which also drops the {gone:,} whose files are gone" * bool(gone)
    counted = f"{len(frames):,} frame{'s' * (len(frames) != 1)} of {folder} ({names})"
    return LossError(f"{counted.join(what.rsplit('{}', 1))}; choose another --out, or add --overwrite=True{also}")


def new_layout(options: PrepareOptions, previous: DatasetInfo) -> list[str]:
    return [
        name for name in options.layout if getattr(options, name) is not None and previous.options.get(name) is None
    ]


def source_key(options: PrepareOptions) -> int:
    return key_of(str(options.source.resolve()))


class Merger:
    def __init__(self, builder: RawDatasetBuilder, previous: DatasetInfo, held: Held) -> None:
        self.source, self.previous, self.held = builder.source, previous, held
        self.main, self.folder = by_fidelity(previous.configs)[0], builder.source.options.folder
        self.recognise = Recogniser(builder, self.main)
        self.listed = {name: self.recognise(own, held.frames.get(name, [])) for name, own in self.source.listed.items()}
        self.frames = [frame for frames in held.frames.values() for frame in frames]
        self.known = {entry.held: entry for entries in self.listed.values() for entry in entries if entry.held}
        self.present = {frame: entry for frame, entry in self.known.items() if entry.raw}
        self.gone = len(self.frames) - len(self.present)

    def merge(self) -> None:
        """Gives the source the frames and classes of both."""
        source, listed_names = self.source, self.source.class_names
        self._check_source()
        self._check_limit()
        self._check_layout()
        self._check_labels()
        if self.gone:  # the stored numbers of classes must keep their meaning
            source.class_names = merge_names([*self.previous.class_names, *listed_names])
            source.labelling_models = tuple(sorted({*source.labelling_models, *self.previous.labelling_models}))
            source.is_generated = self.previous.is_generated
        keys = [name_key(name) for name in source.class_names]
        numbers = [keys.index(name_key(name)) for name in listed_names]
        joined = {split: self._joined(split, numbers) for split in {**self.held.frames, **self.listed}}
        source.splits = {split: entries for split, entries in joined.items() if entries}

    def check_written(self, groups: Sequence[ShardGroup]) -> None:
        """Whatever led to the new shards, they must hold every frame that the old ones do, with the same pixels."""
        self._check_none_has_moved(groups)
        lost: dict[HeldFrame, None] = {}
        rows = Notes()
        for group in groups:
            rows[group.split] += len(group.written[self.main].receipt.lengths)
            for config in self.previous.configs:
                if group.written[config] is not self.held.shards.get(group.name(config)):
                    lost |= dict.fromkeys(self._lost_in(group, config))
        if lost:
            raise would_lose(self.folder, "this would replace or drop {}, whose files have changed", [*lost], self.gone)
        for split, before in self.previous.splits.items():
            if rows[split] < before and not self.source.options.skip_unreadable:
                raise LossError(
                    f"{self.folder}: {before - rows[split]:,} {split} frames are damaged, and their files are gone; "
                    "put those back, or add --skip-unreadable=True to go on without them"
                )

    def _check_none_has_moved(self, groups: Sequence[ShardGroup]) -> None:
        """A frame that seems gone may be back under another name, and would then be there twice."""
        unknown = [frame for frame in self.frames if frame not in self.present and self.main in frame.places]
        by_pixels = {tuple(s.receipt.block_checksums[row]): f for f in unknown for s, row in [f.places[self.main]]}
        moved: list[HeldFrame] = []
        for group in groups:
            receipt, new = group.written[self.main].receipt, {e.origin for e in group.entries if not e.held}
            rows = zip(receipt.origins, receipt.block_checksums, strict=False)
            moved += filter(None, (by_pixels.get(tuple(checksums)) for origin, checksums in rows if origin in new))
        if moved:
            what = "this would drop {}, which the source now has under another name or in another split"
            raise would_lose(self.folder, what, moved, self.gone - len(moved))

    def _lost_in(self, group: ShardGroup, config: str) -> Iterator[HeldFrame]:
        frames = {e.labels.image_id: e.held for e in group.entries if e.held and config in e.held.places}
        shard = check_shard(group.written[config].path) if frames else None
        rows = {labels.image_id: row for row, labels in enumerate(shard.labels)} if shard else {}
        for image_id, frame in frames.items():
            old, row = frame.places[config]
            if shard is None or image_id not in rows:
                yield frame
            elif config == self.main and old.receipt.row_checksums[row] != shard.receipt.row_checksums[rows[image_id]]:
                yield from [frame] * (self.recognise.stored(frame) != pixels_of(shard.row(rows[image_id])))

    def _check_source(self) -> None:
        """It is the same one if it lies in the same place, or has one of the frames."""
        source, previous = self.source, self.previous
        touched = [frame for frame, entry in self.present.items() if not _is_untouched(entry)]
        sample = [frame for frame in spread(touched, SAMPLED_FRAMES) if self.main in frame.places]
        decoded = ((frame, self.recognise.decode(self.present[frame])) for frame in sample)
        changed = [frame for frame, pixels in decoded if pixels not in (None, self.recognise.stored(frame))]
        has_one = len(touched) < len(self.present) or len(changed) < len(sample)
        has_one |= bool(self.known) and not any(e.raw for entries in self.listed.values() for e in entries)
        is_in_place = previous.name in PAPERS or previous.source_key == source_key(source.options) or not self.listed
        traits = ["area_ranges", "tiling", "is_demosaiced", "is_sliced"]
        traits += ["is_generated"] * any(entry.raw for entries in self.listed.values() for entry in entries)
        if not (has_one or is_in_place) or any(getattr(source, name) != getattr(previous, name) for name in traits):
            raise would_lose(self.folder, "this is another source, and would replace the {}", self.frames)
        if changed:
            most, frames = ("up to ", touched) if len(sample) < len(touched) else ("", changed)
            raise would_lose(self.folder, f"this would replace {most}{{}}, whose files have changed", frames, self.gone)

    def _check_limit(self) -> None:
        limit = self.source.options.most_frames
        extra = [frame for frames in self.held.frames.values() for frame in frames[limit:]] if limit else []
        if extra and limit != self.previous.options.get("limit"):
            raise would_lose(self.folder, f"--limit={limit} would drop {{}}", extra, self.gone)

    def _check_layout(self) -> None:
        """Frames whose files are gone cannot be read again with levels that they were prepared without."""
        if name := next(iter(new_layout(self.source.options, self.previous)), None):
            gone = [frame for frame in self.frames if frame not in self.present]
            is_own = self.previous.name not in PAPERS
            if gone := [
                f for f in gone if not (is_own and as_path(f.labels.file_name).suffix.lower() in CAMERA_SUFFIXES)
            ]:
                raise would_lose(self.folder, f"{flag(name)} cannot reach {{}}, whose files are gone", gone, self.gone)

    def _check_labels(self) -> None:
        """A frame may lose its file, or its file and its labels, but not its labels alone."""
        unknown = [frame for frame in self.frames if frame not in self.known]
        files = self.source.listing.files if unknown and self.listed else []
        paths = {key_of(self.source.listing.relative(path)) for path in files}
        spare = {*files} - {entry.raw for entry in self.present.values()} if self.previous.name not in PAPERS else set()
        names = {name for path in spare for name in (path.name, self.source.listing.relative(path))}
        if unlisted := [f for f in unknown if (f.origin.path in paths if f.origin else f.labels.file_name in names)]:
            what = "this would drop {}, which the labels no longer list in the same split"
            raise would_lose(self.folder, what, unlisted, self.gone - len(unlisted))
        for frame, entry in self.known.items():
            if not entry.raw and self._is_relabelled(entry, frame):
                raise RawDetError(
                    f"the labels of {frame.labels.file_name} have changed, and its RAW file is gone; "
                    "put it back, or give the new labels to `train` and `evaluate` with --labels"
                )

    def _is_relabelled(self, entry: Entry, frame: HeldFrame) -> bool:
        if entry.origin and frame.origin:
            return entry.origin.labels != frame.origin.labels
        if self.previous.name in PAPERS:  # format 1 has only the boxes as stored, and their protocols move them
            return False
        now, stored = fit_labels(entry.labels, frame.labels.size, Notes()), frame.labels
        names = [*self.source.class_names, ""], [*self.previous.class_names, ""]
        classes = [
            [name_key(own[number]) for number in one.classes] for own, one in zip(names, (now, stored), strict=True)
        ]
        return classes[0] != classes[1] or not np.allclose(now.boxes, stored.boxes, atol=1)

    def _joined(self, split: str, numbers: Sequence[int]) -> list[Entry]:
        source, frames = self.source, self.held.frames.get(split, [])
        listed = [replace(entry, labels=renumber(entry.labels, numbers)) for entry in self.listed.get(split, ())]
        known = {e.held: e if e.raw else replace(e, origin=e.held.origin) for e in listed if e.held}
        entries = [known.get(frame) or Entry(frame.labels, None, None, frame.origin, frame) for frame in frames]
        new, limit = [entry for entry in listed if not entry.held], source.options.most_frames
        if frames and not any(entry.raw for entry in listed):
            new = []  # they were never prepared, and have gone with the others
        names = {frame.labels.file_name for frame in self.frames} if self.previous.name not in PAPERS else set()
        room = limit and max(0, limit - len(frames))
        named = [e for e in new if e.labels.sensor not in self.previous.sensors]
        if room == 0 and source.options.subsets and named:
            new, room = named, limit  # or a further subset would get no frame
        for entry in source.choose(new, room, len(frames)):
            if entry.raw and entry.labels.file_name in names:
                entry = replace(entry, labels=replace(entry.labels, file_name=source.listing.relative(entry.raw)))
            entries.append(entry)
        if source.states_ids and len({entry.labels.image_id for entry in entries}) == len(entries):
            return entries
        return _with_lasting_ids(entries)


def _is_untouched(entry: Entry) -> bool:
    return bool(entry.origin and entry.held and entry.held.origin and entry.origin.version == entry.held.origin.version)


def _with_lasting_ids(entries: list[Entry]) -> list[Entry]:
    taken = {entry.held.labels.image_id for entry in entries if entry.held}
    spare = count(max([*taken, *(entry.labels.image_id for entry in entries)], default=0) + 1)

    def id_of(entry: Entry) -> int:
        if entry.held:
            return entry.held.labels.image_id
        return next(spare) if entry.labels.image_id in taken else entry.labels.image_id

    return [replace(entry, labels=replace(entry.labels, image_id=id_of(entry))) for entry in entries]
