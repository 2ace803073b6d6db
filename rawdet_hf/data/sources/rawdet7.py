"""RAWDet-7 (arXiv 2602.03760): five sensors, each in a folder of its own."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from rawdet_hf.data.labels import coco
from rawdet_hf.data.labels.alignment import align, lies_across
from rawdet_hf.data.labels.coco import LOW_SCORE, Box, as_path, make_labels, name_key, score_of, stated_size
from rawdet_hf.data.labels.types import UNKNOWN_SIZE, Labels, Notes, Sample, keep_inside, renumber
from rawdet_hf.data.sources.base import NOT_DOWNLOADED, UNLABELLED, Entry, NothingFoundError, Source
from rawdet_hf.data.storage.info import SCENES_NOTE
from rawdet_hf.sensor.reading import PICTURE_SUFFIXES, RAW_SUFFIXES, read_raw
from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.files import read_json

CLASS_NAMES = ("car", "truck", "tram", "person", "bicycle", "motorcycle", "bus")
CLASS_NUMBERS = {name: number for number, name in enumerate(CLASS_NAMES)}
THRESHOLD = 0.8
SPLIT_FOLDERS = {"train": "train", "test": "val"}
UNKNOWN_CLASS = "boxes dropped: not one of the seven classes"


class Subset(NamedTuple):
    folder: str
    short_name: str
    bits: int
    time_of_day: str | None  # None where each file's name tells


SUBSETS = (
    Subset("PASCAL_RAW", "praw", 12, "day"),
    Subset("RAW_NOD_NIKON", "nikon", 14, "night"),
    Subset("RAW_NOD_SONY", "sony", 14, "night"),
    Subset("ZURICH", "zurich", 10, "day"),
    Subset("RAOD", "raod", 24, None),
)
SUBSET_NAMED = {name.casefold(): subset for subset in SUBSETS for name in (subset.short_name, subset.folder)}


class _Object(msgspec.Struct):
    class_name: str
    bbox: tuple[float, float, float, float]  # xyxy
    score: Any = None


class _FrameFile(msgspec.Struct):
    image_path: str
    img_height: float | None = None
    img_width: float | None = None
    annotations: list[_Object] = []


class RawDet7Source(Source):
    class_names = CLASS_NAMES

    def find_entries(self) -> dict[str, list[Entry]]:
        self.is_generated = (self.listing.root / SCENES_NOTE).is_file()
        self.labelling_models = () if self.is_generated else ("Grounding DINO 1.5 Pro",)
        self._files: dict[tuple[str, ...], list[Path]] = {}  # by their last three folders
        for path in self.listing.files:
            self._files.setdefault(self.listing.folders(path)[-3:], []).append(path)
        subsets = self._choose_subsets()
        # The authors' files for one subset and for several were written by different scripts.
        is_combined = len(subsets) > 1
        self._threshold = THRESHOLD if self.options.threshold is None else self.options.threshold
        if is_combined and self.protocol.excludes_threshold:
            self._threshold = math.nextafter(self._threshold, math.inf)

        splits, count, held = {}, 0, {part[:2] for part in self.held}
        for split, folder in SPLIT_FOLDERS.items():
            entries = [
                entry for subset in subsets for entry in self._entries(folder, subset, (split, subset.folder) in held)
            ]
            if is_combined and self.protocol.drops_empty_frames:
                self.notes["frames dropped: no box"] += sum(not len(entry.labels.boxes) for entry in entries)
                entries = [entry for entry in entries if len(entry.labels.boxes)]
            numbered = enumerate(entries, count + 1)
            splits[split] = [replace(entry, labels=replace(entry.labels, image_id=id_)) for id_, entry in numbered]
            count += len(entries)
        return splits

    def read(self, entry: Entry, notes: Notes) -> Sample:
        path, labels, subset = self.raw_file(entry), entry.labels, SUBSET_NAMED[str(entry.labels.sensor).casefold()]
        layout: dict[str, Any] = {"black_level": 0, "white_level": 2**subset.bits - 1}
        if subset.folder == "ZURICH":
            layout["cfa"] = self.protocol.zurich_order
        elif subset.folder == "RAOD":
            if labels.size == UNKNOWN_SIZE or path.stat().st_size != 3 * math.prod(labels.size):
                raise RawDetError(
                    f"its {path.stat().st_size:,} bytes are not the {labels.size[1]}×{labels.size[0]} photosites of "
                    "24 bits that its labels state; download it again"
                )
            layout |= {"cfa": "RGGB", "shape": labels.size}
        elif not self.protocol.ignores_levels:
            layout = {}
        frame = read_raw(path, protocol=self.protocol, **layout)
        if not frame.is_mosaic:
            raise RawDetError("it is not a Bayer mosaic; download it again")
        if self.protocol.ignores_border:
            return Sample(frame, keep_inside(replace(labels, size=frame.size), notes, clip=False))
        if lies_across(frame.size, labels.size):
            frame = read_raw(path, protocol=self.protocol, **layout, orientation=1)
            notes["frames left on their side, as they were labelled"] += 1
        return align(frame, labels, notes)

    def may_render(self, entry: Entry) -> bool:
        return entry.labels.sensor == "RAOD"  # which has no sRGB of its own: the authors rendered theirs too

    def _under(self, top: str, split: str, subset: Subset) -> list[Path]:
        return self._files.get((top, split, subset.folder.casefold()), [])

    def _choose_subsets(self) -> list[Subset]:
        found = [s for s in SUBSETS if any(self._under("combined_raw", split, s) for split in SPLIT_FOLDERS.values())]
        found = [s for s in SUBSETS if s in found or any(part.sensor == s.folder for part in self.held)]
        if not found:
            raise NothingFoundError(
                f"{self.listing.root}: holds no combined_raw/{{train,val}}/SUBSET/ frames; give the RawDet-7 folder"
            )
        for name in self.options.subsets:
            if name.casefold() not in SUBSET_NAMED:
                raise unknown_name("subset", name, [subset.short_name for subset in SUBSETS])
            if SUBSET_NAMED[name.casefold()] not in found:
                raise RawDetError(f"{self.listing.root}: combined_raw has no frames of {name}; download that subset")
        if not self.options.subsets:
            self.notes.update(f"subset {NOT_DOWNLOADED}{subset.folder}" for subset in SUBSETS if subset not in found)
        chosen = [SUBSET_NAMED[name.casefold()] for name in self.options.subsets]
        return [subset for subset in found if subset in chosen or not chosen]

    def _entries(self, split: str, subset: Subset, is_held: bool) -> Iterator[Entry]:
        raws, pictures = (
            {path.stem.casefold(): path for path in self._under(top, split, subset) if path.suffix.lower() in suffixes}
            for top, suffixes in (("combined_raw", RAW_SUFFIXES), ("combined_srgb", PICTURE_SUFFIXES))
        )
        if not raws and not is_held:
            self.notes[f"subset {NOT_DOWNLOADED}{split}/{subset.folder}"] += 1
            return
        try:
            listed = self._labels(split, subset)
        except NothingFoundError as error:
            if raws:
                raise RawDetError(str(error)) from None
            return
        labelled: dict[str, Labels] = {}
        for labels in listed:
            if labelled.setdefault(as_path(labels.file_name).stem.casefold(), labels) is not labels:
                raise RawDetError(f"{split}/{subset.folder}: {labels.file_name} is labelled twice; remove one record")
        self.notes[UNLABELLED] += len(raws.keys() - labelled.keys())
        for stem, labels in sorted(labelled.items()):
            time = subset.time_of_day or stem.split("-")[0]
            name = (raws.get(stem) or as_path(labels.file_name)).name
            labels = replace(labels, file_name=name, sensor=subset.folder, tags=(time,) * (time in ("day", "night")))
            yield Entry(labels, raws.get(stem), pictures.get(stem))

    def _labels(self, split: str, subset: Subset) -> list[Labels]:
        """From the fullest form there is: the COCO files are cut at 0.8, and the combined one lacks empty frames."""
        paths = [
            path for path in self._under("annotations_normal_json", split, subset) if path.suffix.lower() == ".json"
        ]
        if paths:
            return [self._read_frame_file(path) for path in paths]
        for stem in (f"{split}_{subset.short_name}", f"{split}_combined", f"combined_{split}"):
            if path := next((path for path in self.listing.named_like(stem) if path.suffix.lower() == ".json"), None):
                return self._read_coco_file(path, subset, is_combined="combined" in stem)
        raise NothingFoundError(
            f"{self.listing.root}: no labels for {split}/{subset.folder}; add annotations_normal_json/{split}/"
            f"{subset.folder} or coco/{split}_{subset.short_name}.json, or choose others with --subsets"
        )

    def _read_frame_file(self, path: Path) -> Labels:
        content, boxes = coco.check_document(read_json(path), _FrameFile, path), []
        for entry in content.annotations:
            if score_of(entry.score) < self._threshold:
                self.notes[LOW_SCORE] += 1
            elif name_key(entry.class_name) not in CLASS_NUMBERS:
                self.notes[UNKNOWN_CLASS] += 1
            else:
                boxes.append(Box(entry.bbox, CLASS_NUMBERS[name_key(entry.class_name)]))
        coco.check_in_pixels(boxes, str(path))
        return make_labels(0, content.image_path, stated_size(content.img_height, content.img_width), boxes, self.notes)

    def _read_coco_file(self, path: Path, subset: Subset, *, is_combined: bool) -> list[Labels]:
        def is_wanted(sensor: str | None) -> bool:
            if is_combined and str(sensor).casefold() not in SUBSET_NAMED:
                raise RawDetError(f'{path}: an image has "data": {sensor!r}; each must name its subset, such as RAOD')
            return not is_combined or SUBSET_NAMED[str(sensor).casefold()] == subset

        content = coco.read_coco(path, min_score=self._threshold, sensor_filter=is_wanted)
        numbers = [CLASS_NUMBERS.get(name_key(name)) for name in content.class_names]
        kept = [renumber(labels, numbers) for labels in content.labels]
        self.notes.update(content.notes)
        self.notes[UNKNOWN_CLASS] += sum(len(a.boxes) - len(b.boxes) for a, b in zip(content.labels, kept, strict=True))
        return kept
