"""AODRaw (arXiv 2411.15678): the original camera files, or the arrays that the authors made from them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from rawdet_hf.data.labels.alignment import MAX_BORDER, align, lies_across, scale_to
from rawdet_hf.data.labels.coco import as_path, name_key, read_coco
from rawdet_hf.data.labels.types import UNKNOWN_SIZE, Labels, Notes, Sample, Size, keep_inside, renumber
from rawdet_hf.data.sources.base import NOT_DOWNLOADED, UNLABELLED, Entry, NothingFoundError, Source
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.reading import read_raw
from rawdet_hf.sensor.readouts import read_out, reduced
from rawdet_hf.sensor.resizing import centre_crop
from rawdet_hf.utils.errors import RawDetError

SCALE = 3
MIN_AREA = 32**2  # in down-sampled pixels
TILING = (1280, 300)
WHITE_LEVEL = 16383
BLACK_LEVEL = 512  # of Sony's full-frame cameras; the authors' arrays keep it but do not record it
AREA_RANGES = {"downsampled": (128.0**2, 320.0**2), "sliced": (64.0**2, 160.0**2)}
RELEASED_LABELS = {"downsampled": "_downsample_scale3_bbox_min_size32", "sliced": "_slice_1280_300"}


class AodRawSource(Source):
    default_short_side = None
    states_ids = True

    def find_entries(self) -> dict[str, list[Entry]]:
        self.form = self.options.form or "downsampled"
        self.from_arrays = self._prefers_arrays()
        self.is_demosaiced, self.is_sliced = (
            self.form == "downsampled" and self.readout == "blend",
            self.form == "sliced",
        )
        if self.from_arrays and self.form == "downsampled" and not self.is_demosaiced:
            raise RawDetError(
                f"the authors' down-sampled arrays are blended already, so they cannot give --readout={self.readout}; "
                "prepare the original .ARW files"
            )
        if self.is_sliced:
            self.area_ranges, self.tiling = AREA_RANGES["sliced"], None if self.from_arrays else TILING
        else:
            small, large = AREA_RANGES["downsampled"]
            self.area_ranges = (small, large) if self.from_arrays else (small * SCALE**2, large * SCALE**2)

        self.class_names = ()
        splits = {split: self._entries(split) for split in ("train", "test")}
        if not any(splits.values()):
            raise NothingFoundError(
                f"{self.listing.root}: holds no train_annotations.json or test_annotations.json that names its frames; "
                "put the download's annotations folder beside the images"
            )
        used = {entry.raw for entries in splits.values() for entry in entries if entry.raw}
        folders = {path.parent for path in used}
        files = self.listing.with_suffix(".npy" if self.from_arrays else ".arw")
        self.notes[UNLABELLED] += sum(path.parent in folders and path not in used for path in files)
        return splits

    def read(self, entry: Entry, notes: Notes) -> Sample:
        if self.from_arrays:
            frame = self._read_array(self.raw_file(entry))
            notes["portraits, whose colours may be mixed in the authors' arrays"] += frame.size[0] > frame.size[1]
            return Sample(frame, keep_inside(scale_to(entry.labels, frame.size, notes), notes))
        frame, size = self._read_original(entry), entry.labels.size
        if all(0 <= outer - inner <= MAX_BORDER and inner for outer, inner in zip(frame.size, size, strict=True)):
            frame = centre_crop(frame, size)  # the labels are always at the JPEG's size, so this is no guess
        sample = align(frame, entry.labels, notes)
        if self.form != "downsampled" or self.readout == "full":
            return sample
        if not self.is_demosaiced:
            return Sample(reduced(sample.frame, self.plane_size(sample.frame.size), self.readout), sample.labels)
        frame = read_out(sample.frame, self.plane_size(sample.frame.size), "blend")
        return Sample(replace(frame, planes=_whole_counts(frame.planes)), sample.labels)

    def plane_size(self, size: Size) -> Size:
        step = 2 if self.form != "downsampled" or self.readout == "full" else 1 if self.from_arrays else SCALE
        return max(1, size[0] // step), max(1, size[1] // step)

    def _prefers_arrays(self) -> bool:
        """Takes the kind of file of which there are more. The originals win a tie: only they give right portraits."""
        originals = self.listing.with_suffix(".arw")
        arrays = [path for path in self.listing.with_suffix(".npy") if ("__" in path.stem) == (self.form == "sliced")]
        if self.form == "original":
            arrays = []
        if self.held:
            return any(part.suffix == ".npy" for part in self.held)
        if not originals and not arrays:
            raise NothingFoundError(
                f"{self.listing.root}: holds no .ARW files, and no .npy files of the {self.form} form; "
                "give the AODRaw folder, or choose another --form"
            )
        return len({path.stem.split("__")[0] for path in arrays}) > len(originals)

    def _entries(self, split: str) -> list[Entry]:
        released = self.from_arrays and self._file(f"{split}_annotations{RELEASED_LABELS[self.form]}", ".json")
        path = released or self._file(f"{split}_annotations", ".json")
        if not path:
            self.notes[f"split {NOT_DOWNLOADED}{split}"] += split not in self.held_splits
            return []
        if self.from_arrays and self.is_sliced and not released:
            raise RawDetError(f"{path.parent}: sliced arrays need {split}_annotations_slice_1280_300.json; add it")
        content = read_coco(path, obey_ignore=not self.protocol.overlooks_ignore_field)
        names = [name for name in content.class_names if name_key(name) not in self.protocol.omitted_classes]
        self.class_names += tuple(name for name in names if name not in self.class_names)
        numbers = [self.class_names.index(name) if name in names else None for name in content.class_names]

        entries, notes = [], content.notes
        for drawn in content.labels:
            labels = renumber(drawn, numbers)
            notes["boxes dropped: the authors' class list lacks theirs"] += len(drawn.boxes) - len(labels.boxes)
            if self.form == "downsampled" and not released:
                labels = _ignore_tiny(labels, notes)
            entries.append(self._entry(labels, in_array_pixels=bool(released)))
        if not any(entry.raw for entry in entries) and split not in self.held_splits:
            self.notes[f"split {NOT_DOWNLOADED}{split}"] += 1
            return []
        self.notes.update(notes)
        return entries

    def _entry(self, labels: Labels, *, in_array_pixels: bool) -> Entry:
        raw = self._file(labels.file_name, ".npy" if self.from_arrays else ".arw")
        # An original and its down-sampled copy have one name, and only their folders differ.
        pictures = [path for path in self.listing.named_like(labels.file_name) if path.suffix.lower() == ".jpg"]
        pictures.sort(key=lambda path: ("downsampl" in "/".join(self.listing.folders(path))) != self.from_arrays)
        labels = replace(labels, file_name=(raw or as_path(labels.file_name)).name)
        if in_array_pixels and raw and self.form == "downsampled":
            labels = replace(labels, size=_array_size(raw))
        return Entry(labels, raw, pictures[0] if pictures else None)

    def _file(self, name: str, suffix: str) -> Path | None:
        return next((path for path in self.listing.named_like(name) if path.suffix.lower() == suffix), None)

    def _read_original(self, entry: Entry) -> RawFrame:
        def read(orientation: int | None) -> RawFrame:
            path, black = self.raw_file(entry), self.options.black_level
            white = WHITE_LEVEL if self.protocol.ignores_levels else None
            return read_raw(path, black_level=black, white_level=white, protocol=self.protocol, orientation=orientation)

        frame, (height, width) = read(_turn_of(entry.picture)), entry.labels.size
        return read(8 if height > width else 1) if lies_across(frame.size, entry.labels.size) else frame

    def _read_array(self, path: Path) -> RawFrame:
        """Slices hold counts as R, G, B, G. Down-sampled arrays hold RGB, with the white level at 255."""
        top = WHITE_LEVEL if self.is_sliced else 255
        frame = read_raw(path, protocol=self.protocol, cfa="RGBG", black_level=0, white_level=top)
        if frame.is_mosaic != self.is_sliced:
            raise RawDetError(f"it is not an array of AODRaw's {self.form} form; download it again")
        black = self.options.black_level
        if black is None:
            black = 0 if self.protocol.ignores_levels else BLACK_LEVEL
        planes = _whole_counts(frame.planes * np.float32(WHITE_LEVEL / top))
        frame = replace(frame, planes=planes, black_level=np.full(4, black, np.float32), white_level=WHITE_LEVEL)
        return frame if self.is_sliced else replace(frame, readout="blend")


def _ignore_tiny(labels: Labels, notes: Notes) -> Labels:
    tiny = (labels.areas < MIN_AREA * SCALE**2) & ~labels.is_crowd
    notes["boxes marked as crowds: under 32² once down-sampled"] += int(tiny.sum())
    return replace(labels, is_crowd=labels.is_crowd | tiny)


def _whole_counts(planes: np.ndarray) -> np.ndarray:
    """Overwrites `planes`."""
    return np.rint(planes, out=planes).clip(0, 2**16 - 1, out=planes).astype(np.uint16)


def _turn_of(picture: Path | None) -> int | None:
    """The JPEG's orientation, where it has one other than upright."""
    if picture is None:
        return None
    try:
        with Image.open(picture) as opened:
            orientation = opened.getexif().get(ExifTags.Base.Orientation)
    except (OSError, Image.DecompressionBombError):
        return None  # the camera file knows its orientation too
    return orientation if orientation in range(2, 9) else None


def _array_size(path: Path) -> Size:
    try:
        *_, height, width = np.lib.format.open_memmap(path, mode="r").shape
    except (ValueError, OSError):
        return UNKNOWN_SIZE  # reading the frame reports it
    return height, width
