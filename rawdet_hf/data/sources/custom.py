"""Users' own frames, labelled in the COCO or the PASCAL VOC format."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Set
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rawdet_hf.data.labels.alignment import align
from rawdet_hf.data.labels.coco import as_path, read_coco, with_shared_classes
from rawdet_hf.data.labels.matching import Matcher, folders_of, shared_start
from rawdet_hf.data.labels.splits import SPLIT_WORDS, SPLITS, folder_splits, is_plainly_a_split, split_named
from rawdet_hf.data.labels.types import Labels, Notes, Sample, box_areas
from rawdet_hf.data.labels.voc import read_voc
from rawdet_hf.data.sources.base import UNLABELLED, Entry, NothingFoundError, Source
from rawdet_hf.data.sources.split_lists import listed_splits
from rawdet_hf.sensor.pairing import Pairing
from rawdet_hf.sensor.reading import CAMERA_SUFFIXES, PICTURE_SUFFIXES, RAW_SUFFIXES, read_raw
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import read_bytes, read_json

UNLISTED = "frames left out: in no list of a split"
_TEST_DRIVE = re.compile(r"test[ _-](drive|run|flight|shoot)[ _-]?\d+", re.IGNORECASE)  # a recording, not a split


class Labelled(NamedTuple):
    labels: Labels
    split: str
    label_file: Path


class OwnSource(Source):
    # In order of preference: a PNG or TIFF may be a mosaic, but beside a camera file it is the labelled picture.
    frame_suffixes: tuple[Set[str], ...] = (RAW_SUFFIXES - PICTURE_SUFFIXES, RAW_SUFFIXES)

    @abstractmethod
    def read_labels(self) -> list[Labelled]:
        """Sets `class_names`."""

    def find_entries(self) -> dict[str, list[Entry]]:
        items, self._pairing = self.read_labels(), Pairing(self.listing.files)
        places = [set(self.listing.folders(path)) for path in {item.label_file for item in items}]
        self._shared_by_labels = set.intersection(*places or [set()])  # such as `annotations`, which tells nothing
        mentioned = {name for item in items for name in folders_of(item.labels.file_name)}
        *self._frames, self._pictures = (
            Matcher(
                [path for path in self.listing.files if path.suffix.lower() in kinds], self.listing.place_of, mentioned
            )
            for kinds in (*self.frame_suffixes, PICTURE_SUFFIXES)
        )
        splits: dict[str, list[Entry]] = {split: [] for split in SPLITS}
        users = defaultdict(list)
        for item, raw in zip(items, self._find_raws(items), strict=True):
            labels = replace(self._with_possible_areas(item.labels), file_name=self._name_of(item, raw))
            picture = self._find_picture(item, raw) if "srgb" in self.options.configs else None
            strangers = [] if raw else self._frames[0].named(item.labels.file_name)
            splits[item.split].append(Entry(labels, raw, picture, stranger=next(iter(strangers), None)))
            if raw:
                users[raw].append(item)
        for raw, sharing in users.items():
            self._check_sharing(raw, sharing)
        self._count_unlabelled(users.keys())
        if not splits["test"] and "validation" not in self.held_splits:
            splits["test"] = splits.pop("validation")
        return {split: _with_distinct_ids(entries) for split, entries in splits.items()}

    def read(self, entry: Entry, notes: Notes) -> Sample:
        path = self.raw_file(entry)
        layout = {} if path.suffix.lower() in CAMERA_SUFFIXES else self.options.layout
        frame = read_raw(path, protocol=self.protocol, **layout)
        if frame.is_srgb:
            raise RawDetError("it is a finished picture, not RAW data; put the camera's file of that name beside it")
        return align(frame, entry.labels, notes)

    def may_render(self, entry: Entry) -> bool:
        return True

    @cached_property
    def _folder_splits(self) -> dict[str, str]:
        return folder_splits({folder for path in self.listing.files for folder in self.listing.folders(path)})

    def split_of(self, path: Path) -> str | None:
        """That of its nearest folder that is one."""
        return next(filter(None, map(self._folder_splits.get, reversed(self.listing.folders(path)))), None)

    def _check_folders(self, unsplit: list[Path], *others: str) -> None:
        """A folder such as `test_night` may be meant as a split, where anything else is or may be another."""
        named = {name: split for path in unsplit for name in self.listing.folders(path) if (split := split_named(name))}
        doubtful = [name for name, split in named.items() if split != "train"]
        if doubtful and len({*named.values(), *others}) > 1:
            raise _unclear(min(doubtful))

    def _name_of(self, item: Labelled, raw: Path | None) -> str:
        """The frame's own name, with its folder only where it has namesakes. A labeller's paths stay private."""
        if raw is None:
            return as_path(item.labels.file_name).name
        return raw.name if self.listing.name_counts[raw.name] == 1 else self.listing.relative(raw)

    def _with_possible_areas(self, labels: Labels) -> Labels:
        """No object is larger than its box: such an area was measured at another size."""
        own_areas = box_areas(labels.boxes)
        stale = labels.areas > 1.01 * own_areas + 1
        self.notes["areas larger than their box, replaced by the box's"] += int(stale.sum())
        return replace(labels, areas=np.where(stale, own_areas, labels.areas))

    def _find_raws(self, items: list[Labelled]) -> list[Path | None]:
        """Where several labels find one file, those that its place fits less have lost their own."""
        raws = list(map(self._find_raw, items))
        fits = [raw and self._fit(item, raw) for item, raw in zip(items, raws, strict=True)]
        best: dict[Path | None, Any] = {}
        for raw, fit in zip(raws, fits, strict=True):
            best[raw] = fit and max(fit, best.get(raw, fit))
        return [raw if fit == best[raw] else None for raw, fit in zip(raws, fits, strict=True)]

    def _fit(self, item: Labelled, raw: Path) -> tuple[int, int]:
        own, named = set(self.listing.folders(raw)), set(folders_of(item.labels.file_name))
        is_listed = item.label_file.suffix.lower() == ".xml" or bool(own & named)  # which may put it in any split
        return len(own & (named | set(self.listing.folders(item.label_file)))), is_listed or self._fits_split(raw, item)

    def _find_raw(self, item: Labelled) -> Path | None:
        best = next(filter(None, (self._likest(matcher, item) for matcher in self._frames)), [])
        if len(best) > 1 and len({path.resolve() for path in best}) > 1:
            raise RawDetError(
                f"{item.label_file}: {item.labels.file_name} could be {best[0]} or {best[1]}; "
                "name its folder and extension in the label file"
            )
        return next(iter(best), None)

    def _find_picture(self, item: Labelled, raw: Path | None) -> Path | None:
        if raw is None:  # its counts may be stored
            return best[0] if len(best := self._likest(self._pictures, item)) == 1 else None
        picture = self._pairing.picture_of(raw, as_path(item.labels.file_name).suffix.lower())
        return picture if picture and self._fits_split(picture, item) >= min(0, self._fits_split(raw, item)) else None

    def _likest(self, matcher: Matcher[Path], item: Labelled) -> list[Path]:
        """The files of that stem whose folders, split and extension agree best with the labels."""
        context = set(self.listing.folders(item.label_file)) - (self._shared_by_labels - matcher.folders)
        best = matcher.best(item.labels.file_name, context, partial(self._likeness, item))
        is_of_one_split = item.label_file.suffix.lower() == ".json" and "trainval" not in item.label_file.stem.lower()
        if best and is_of_one_split and self._fits_split(best[0], item) < 0 and not folders_of(item.labels.file_name):
            has_own_folder = any(
                self._folder_splits[name] == item.split for name in self._folder_splits.keys() & matcher.folders
            )
            return [] if has_own_folder else best
        return best

    def _likeness(self, item: Labelled, path: Path) -> tuple[int, ...]:
        own, named = self.listing.folders(path), as_path(item.labels.file_name)
        return (
            self._fits_split(path, item),
            shared_start(own, self.listing.folders(item.label_file)),
            len({*own} & {*self.listing.folders(item.label_file)}),
            own == folders_of(item.labels.file_name),
            path.suffix.lower() == named.suffix.lower(),
            path.name == named.name,
        )

    def _fits_split(self, path: Path, item: Labelled) -> int:
        split = self.split_of(path)
        return 0 if split is None else 1 if split == item.split else -1

    def _check_sharing(self, raw: Path, items: list[Labelled]) -> None:
        first, *others = items
        for other in others:
            folders = {as_path(item.labels.file_name).parent for item in (first, other)}
            in_one_split = self.split_of(raw) is not None and other.label_file != first.label_file
            if other.split == first.split or len(folders) > 1 or in_one_split:
                raise RawDetError(
                    f"{raw} is the only match for both {first.labels.file_name} in {first.label_file} and "
                    f"{other.labels.file_name} in {other.label_file}; remove one, or add the missing frame"
                )
        self.notes["frames that are in more than one split"] += bool(others)

    def _count_unlabelled(self, used: Set[Path]) -> None:
        """Of PNGs and TIFFs, which may be pictures, only the kinds that are frames here count."""
        kinds = self.frame_suffixes[0] | {path.suffix.lower() for path in used}
        frames = {path.with_suffix("") for path in self.listing.files if path.suffix.lower() in kinds}
        self.notes[UNLABELLED] += max(0, len(frames - {path.with_suffix("") for path in used}) - self.notes[UNLISTED])


class CocoSource(OwnSource):
    states_ids = True

    def read_labels(self) -> list[Labelled]:
        files = {}
        for path in self.listing.with_suffix(".json"):
            if (document := self._coco_document(path)) is not None:
                files[path] = read_coco(path, document)
                self.notes.update(files[path].notes)
        if not files:
            raise NothingFoundError(f"{self.listing.root}: holds no COCO label file; add one, such as train.json")
        splits = {path: split_named(path.stem) or self.split_of(path) for path in files}
        if all(_TEST_DRIVE.fullmatch(path.stem) for path in files):
            splits = {path: self.split_of(path) for path in files}
        self._check_folders([path for path in files if not splits[path]])
        if any(splits.values()) and (stray := next((path for path in files if not splits[path]), None)):
            raise RawDetError(f"{stray}: its name does not tell its split; put train, val or test in it, or move it")
        paths = sorted(files, key=lambda path: SPLITS.index(splits[path] or "train"))
        self.class_names, labels = with_shared_classes([files[path] for path in paths])
        self.labelling_models = tuple(sorted({file.model for file in files.values() if file.model}))
        by_file = zip(paths, labels, strict=True)
        return [Labelled(frame, splits[path] or "train", path) for path, frames in by_file for frame in frames]

    def _coco_document(self, path: Path) -> object:
        """None for a camera's or a tool's notes. What was meant as labels is never passed over."""
        is_sidecar = any(file.suffix.lower() in RAW_SUFFIXES for file in self.listing.named_like(path.stem)[:8])
        is_named_as_labels = split_named(path.stem) is not None and not is_sidecar
        try:
            document = read_json(path)
        except RawDetError:
            if is_named_as_labels or re.search(rb'"(images|annotations|categories)"', read_bytes(path)):
                raise
            return None
        fields = document if isinstance(document, dict) else {}
        if isinstance(fields.get("images"), int):  # our own scores or statistics
            return None
        keys = fields.keys() & {"images", "annotations", "categories"}
        if {"images", "categories"} <= keys:
            return document
        if (len(keys) > 1 and not is_sidecar) or path.stem.lower() in SPLIT_WORDS or (keys and is_named_as_labels):
            lacking = "categories" if "images" in keys else "images"
            raise RawDetError(f"{path}: it has no `{lacking}`, as a COCO file must; add them, or move the file away")
        return None


class VocSource(OwnSource):
    def read_labels(self) -> list[Labelled]:
        paths = self.listing.with_suffix(".xml")
        if not paths:
            raise NothingFoundError(f"{self.listing.root}: holds no VOC label files; add one .xml file for each frame")
        content = read_voc(paths)
        splits = listed_splits(paths, self.listing, self.notes, self.held_splits) or self._splits_by_folder(paths)
        self.class_names = content.class_names
        self.notes.update(content.notes)
        frames = {path.stem.casefold() for path in self.listing.files if path.suffix.lower() in self.frame_suffixes[-1]}
        items = []
        for path, labels in zip(paths, content.labels, strict=True):
            # Renaming a frame and its label file together leaves the old <filename> behind.
            if path.stem.casefold() in frames and as_path(labels.file_name).stem != path.stem:
                labels = replace(labels, file_name=path.name)
            items += [Labelled(labels, split, path) for split in SPLITS if split in splits[path]]
            self.notes[UNLISTED] += not splits[path]
        return items

    def _splits_by_folder(self, paths: list[Path]) -> dict[Path, set[str]]:
        splits = {path: self.split_of(path) for path in paths}
        found = {name for path in paths for name in self.listing.folders(path) if name in self._folder_splits}
        if not all(splits.values()) and found and not any(map(is_plainly_a_split, found)):
            raise _unclear(min(found))
        self._check_folders([path for path in paths if not splits[path]], *filter(None, splits.values()))
        return {path: {split or "train"} for path, split in splits.items()}


def _unclear(folder: str) -> RawDetError:
    return RawDetError(f"{folder}: its name may or may not mean a split; put it in a folder train, val or test")


def _with_distinct_ids(entries: list[Entry]) -> list[Entry]:
    if len({entry.labels.image_id for entry in entries}) == len(entries):
        return entries
    return [replace(entry, labels=replace(entry.labels, image_id=number)) for number, entry in enumerate(entries, 1)]
