"""Users' own frames, labelled in the COCO or the PASCAL VOC format."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from rawdet_hf.data.labels.alignment import align
from rawdet_hf.data.labels.coco import as_path, read_coco, with_shared_classes
from rawdet_hf.data.labels.types import Labels, Notes, Sample, box_areas
from rawdet_hf.data.labels.voc import read_voc
from rawdet_hf.data.sources.base import Entry, Source
from rawdet_hf.sensor.pairing import picture_of
from rawdet_hf.sensor.reading import CAMERA_SUFFIXES, PICTURE_SUFFIXES, RAW_SUFFIXES, read_raw
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import read_bytes, read_json

SPLIT_WORDS = {"train": "train", "training": "train", "trainval": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "eval"), "validation")
SPLITS = ("train", "validation", "test")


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
        splits: dict[str, list[Entry]] = {split: [] for split in SPLITS}
        users = defaultdict(list)
        for item in self.read_labels():
            raw = self._find_raw(item)
            labels = replace(self._with_possible_areas(item.labels), file_name=self._name_of(item, raw))
            picture = self._find_picture(item, raw) if raw and "srgb" in self.options.configs else None
            splits[item.split].append(Entry(labels, raw, picture))
            if raw:
                users[raw].append(item)
        for raw, items in users.items():
            self._check_sharing(raw, items)
        if not splits["test"]:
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

    def split_of(self, path: Path) -> str | None:
        """The split that a file's name mentions, or else the nearest folder's."""
        return split_named([*self.listing.folders(path), path.stem])

    def _name_of(self, item: Labelled, raw: Path | None) -> str:
        """The frame's own name, with its folder only where it has namesakes. A labeller's paths stay private."""
        if raw is None:
            return as_path(item.labels.file_name).name
        return raw.name if self.listing.name_counts[raw.name] == 1 else raw.relative_to(self.listing.root).as_posix()

    def _with_possible_areas(self, labels: Labels) -> Labels:
        """No object is larger than its box: such an area was measured at another size."""
        own_areas = box_areas(labels.boxes)
        stale = labels.areas > 1.01 * own_areas + 1
        self.notes["areas larger than their box, replaced by the box's"] += int(stale.sum())
        return replace(labels, areas=np.where(stale, own_areas, labels.areas))

    def _find_raw(self, item: Labelled) -> Path | None:
        named = as_path(item.labels.file_name)
        for suffixes in self.frame_suffixes:
            if best := self._likest(named, suffixes, item):
                if len({path.resolve() for path in best}) > 1:
                    raise RawDetError(
                        f"{item.label_file}: {item.labels.file_name} could be {best[0]} or {best[1]}; "
                        "name its folder and extension in the label file"
                    )
                return best[0]
        return None

    def _find_picture(self, item: Labelled, raw: Path) -> Path | None:
        # Sequences repeat their frames' names in every folder, so look beside the frame first.
        beside = [
            path for path in self.listing.named_like(raw.name, raw.parent.name.casefold()) if path.parent == raw.parent
        ]
        suffix = as_path(item.labels.file_name).suffix.lower()
        picture = picture_of(raw, beside, suffix) or picture_of(raw, self.listing.named_like(raw.name), suffix)
        return picture if picture and self._fits_split(picture, item) >= min(0, self._fits_split(raw, item)) else None

    def _likest(self, named: PurePosixPath, suffixes: Set[str], item: Labelled) -> list[Path]:
        """The files of that stem whose folders, split and extension agree best with `named`."""
        folders = tuple(part.casefold() for part in named.parent.parts)

        def likeness(path: Path) -> tuple[int, ...]:
            own = self.listing.folders(path)
            return (
                len(set(own) & set(folders)),
                self._fits_split(path, item),
                _shared_start(own, self.listing.folders(item.label_file)),
                own == folders,
                path.suffix.lower() == named.suffix.lower(),
                path.name == named.name,
            )

        # Sequences repeat their frames' names in every folder, so look in the named folder first.
        for within in (folders[-1:], ()):
            files = [path for path in self.listing.named_like(named.name, *within) if path.suffix.lower() in suffixes]
            if len(files) == 1:
                return files
            if ranks := [likeness(path) for path in files]:
                best = max(ranks)
                return [path for path, rank in zip(files, ranks, strict=True) if rank == best]
        return []

    def _fits_split(self, path: Path, item: Labelled) -> int:
        split = split_named(self.listing.folders(path))
        return 0 if split is None else 1 if split == item.split else -1

    def _check_sharing(self, raw: Path, items: list[Labelled]) -> None:
        first, *others = items
        for other in others:
            folders = {as_path(item.labels.file_name).parent for item in (first, other)}
            in_one_split = split_named(self.listing.folders(raw)) is not None
            if other.split == first.split or len(folders) > 1 or in_one_split:
                raise RawDetError(
                    f"{raw} is the only match for both {first.labels.file_name} in {first.label_file} and "
                    f"{other.labels.file_name} in {other.label_file}; remove one, or add the missing frame"
                )
        self.notes["frames that are in more than one split"] += bool(others)


class CocoSource(OwnSource):
    def read_labels(self) -> list[Labelled]:
        files = {}
        for path in self.listing.with_suffix(".json"):
            document = read_json(path)
            if isinstance(document, dict) and "images" in document and "categories" in document:
                files[path] = read_coco(path, document)
                self.notes.update(files[path].notes)
        if not files:
            raise RawDetError(f"{self.listing.root}: holds no COCO label file; add one, such as train.json")
        splits = {path: self.split_of(path) for path in files}
        if any(splits.values()) and (stray := next((path for path in files if not splits[path]), None)):
            raise RawDetError(f"{stray}: its name does not tell its split; put train, val or test in it, or move it")
        paths = sorted(files, key=lambda path: SPLITS.index(splits[path] or "train"))
        self.class_names, labels = with_shared_classes([files[path] for path in paths])
        self.labelling_models = tuple(sorted({file.model for file in files.values() if file.model}))
        by_file = zip(paths, labels, strict=True)
        return [Labelled(frame, splits[path] or "train", path) for path, frames in by_file for frame in frames]


class VocSource(OwnSource):
    def read_labels(self) -> list[Labelled]:
        paths = self.listing.with_suffix(".xml")
        if not paths:
            raise RawDetError(f"{self.listing.root}: holds no VOC label files; add one .xml file for each frame")
        content, listed = read_voc(paths), self._listed_splits()
        self.class_names = content.class_names
        self.notes.update(content.notes)
        items = []
        for path, labels in zip(paths, content.labels, strict=True):
            # Renaming a frame and its label file together leaves the old <filename> behind.
            has_namesake = any(f.suffix.lower() in self.frame_suffixes[-1] for f in self.listing.named_like(path.name))
            if has_namesake and as_path(labels.file_name).stem != path.stem:
                labels = replace(labels, file_name=path.name)
            split = listed.get(path.stem.casefold()) if listed else split_named(self.listing.folders(path)) or "train"
            if split:
                items.append(Labelled(labels, split, path))
            else:
                self.notes["frames left out: in no list of a split"] += 1
        return items

    def _listed_splits(self) -> dict[str, str]:
        """From lists such as ImageSets/Main/train.txt. `trainval` takes only the frames that no other list has."""
        lists = [path for path in self.listing.with_suffix(".txt") if path.stem.lower() in SPLIT_WORDS]
        lists = [path for path in lists if "main" in self.listing.folders(path)] or lists
        splits: dict[str, str] = {}
        for path in sorted(lists, key=lambda path: path.stem.lower() != "trainval"):
            for line in read_bytes(path).decode("utf-8-sig", "replace").splitlines():
                for file in self.listing.named_like(line):
                    splits[file.stem.casefold()] = SPLIT_WORDS[path.stem.lower()]
        return splits


def split_named(names: Iterable[str]) -> str | None:
    words = [word for name in names for word in re.findall("[a-z]+", name.lower())]
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def _shared_start(first: Iterable[str], second: Iterable[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))


def _with_distinct_ids(entries: list[Entry]) -> list[Entry]:
    if len({entry.labels.image_id for entry in entries}) == len(entries):
        return entries
    return [replace(entry, labels=replace(entry.labels, image_id=number)) for number, entry in enumerate(entries, 1)]
