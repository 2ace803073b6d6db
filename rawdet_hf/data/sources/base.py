"""What the builder needs from a download, and the listing of its files."""

import zlib
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rawdet_hf.data.labels.coco import as_path
from rawdet_hf.data.labels.types import Labels, Notes, Sample, Size
from rawdet_hf.data.options import PrepareOptions
from rawdet_hf.data.storage.held import HeldFrame
from rawdet_hf.data.storage.info import COCO_AREA_RANGES, DatasetInfo, dataset_readout
from rawdet_hf.data.storage.shards import Origin
from rawdet_hf.sensor.protocols import get_protocol
from rawdet_hf.sensor.readouts import Readout
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import walk

Item = TypeVar("Item")
UNLABELLED = "frames left out: not in the labels"
NOT_DOWNLOADED = "not downloaded: "


class NothingFoundError(RawDetError):
    """The source holds no frames, as when its download was deleted."""


class Listing:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise NothingFoundError(f"{root}: no such folder; give the folder that holds the frames and their labels")
        self.root = root
        self.files = list(walk(root))
        self.name_counts = Counter(path.name for path in self.files)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in self.files:
            self._by_stem[path.stem.casefold()].append(path)

    def with_suffix(self, suffix: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() == suffix]

    def named_like(self, file_name: str) -> list[Path]:
        """The files of that name in any letter case and extension, which the name may lack."""
        name = as_path(file_name.casefold())
        return self._by_stem.get(name.name) or self._by_stem.get(name.stem, [])

    def place_of(self, path: Path) -> tuple[str, tuple[str, ...]]:
        return path.stem.casefold(), self.folders(path)

    def relative(self, path: Path) -> str:
        return "/".join(path.parts[len(self.root.parts) :])

    def folders(self, path: Path) -> tuple[str, ...]:
        """The folders from the root down to a listed file, in lower case."""
        return tuple(part.casefold() for part in path.parts[len(self.root.parts) : -1])


@dataclass(frozen=True)
class Entry:
    """A labelled frame that has not been read yet."""

    labels: Labels  # as drawn
    raw: Path | None  # None where the file is missing
    picture: Path | None
    origin: Origin | None = None
    held: HeldFrame | None = None  # what the folder has of it already
    stranger: Path | None = None  # a file of its name that is another frame's, where its own is missing


class Part(NamedTuple):
    """Frames of one kind that are prepared already, and whose files may therefore be gone."""

    split: str
    sensor: str | None
    suffix: str


class Source(ABC):
    """Lists its frames when it is made, without opening any."""

    class_names: tuple[str, ...]
    labelling_models: tuple[str, ...] = ()
    area_ranges = COCO_AREA_RANGES
    default_short_side: int | None = 800
    is_demosaiced = False
    is_sliced = False
    is_generated = False
    states_ids = False  # its label files give the frames' ids, as against numbering them by their order
    tiling: tuple[int, int] | None = None
    simulation: dict[str, Any] | None = None  # how the frames were made, if no camera took them

    def __init__(self, options: PrepareOptions, held: Collection[Part] = ()) -> None:
        self.options, self.held, self.held_splits = options, held, {part.split for part in held}
        self.protocol = get_protocol(options.protocol or "calibrated", options.dataset)
        self.listing = Listing(Path(options.source))
        self.notes = Notes()
        self.listed = {
            name: list(map(self._traced, entries)) for name, entries in self.find_entries().items() if entries
        }
        if not self.listed:
            raise NothingFoundError(
                f"{options.source}: its label files list no frames; check that they are the right ones"
            )
        self.splits = {name: self.choose(entries, options.most_frames) for name, entries in self.listed.items()}

    def choose(self, entries: Sequence[Entry], limit: int | None, start: int = 0) -> list[Entry]:
        """`start` frames come before these."""
        return spread(entries, limit)

    def _traced(self, entry: Entry) -> Entry:
        labels, path = entry.labels, self.listing.relative(entry.raw) if entry.raw else ""
        names = [self.class_names[number] if number >= 0 else "" for number in labels.classes.tolist()]
        drawn = labels.sensor, labels.tags, names, labels.boxes.tobytes(), labels.is_crowd.tobytes()
        parts = path, (version_of(entry.raw), labels.size), (*drawn, labels.areas.tobytes())
        return replace(entry, origin=Origin(*map(key_of, parts)))

    @abstractmethod
    def find_entries(self) -> dict[str, list[Entry]]:
        """The frames of each split, in an order that does not depend on the file system. Sets `class_names`."""

    @abstractmethod
    def read(self, entry: Entry, notes: Notes) -> Sample:
        """The frame, and its labels in the pixels of the frame's `size`."""

    def raw_file(self, entry: Entry) -> Path:
        if entry.raw is None and entry.stranger:
            raise RawDetError(
                f"it is labelled, but there is no RAW file of that name where its labels place it; add the file, "
                f"or if it is {entry.stranger}, write that path in the labels"
            )
        if entry.raw is None:
            raise RawDetError(f"it is labelled, but {self.listing.root} has no RAW file of that name; add the file")
        return entry.raw

    def may_render(self, entry: Entry) -> bool:
        """Whether a rendering of the frame can stand in for a missing sRGB picture."""
        return False

    def plane_size(self, size: Size) -> Size:
        """The size of the planes that `read` gives for labels drawn at `size`, to estimate disk use."""
        return size[0] // 2, size[1] // 2

    @property
    def short_side(self) -> int | None:
        if self.options.short_side == "full" or self.readout == "full":
            return None
        return self.options.short_side or self.default_short_side

    @property
    def readout(self) -> Readout:
        return self.options.readout or dataset_readout(self.options.dataset, self.protocol.name)


class AbsentSource(Source):
    """Lists nothing, and is otherwise as the source of a dataset was."""

    def __init__(self, options: PrepareOptions, info: DatasetInfo) -> None:
        self.options, self.protocol = options, get_protocol(info.protocol, info.name)
        self.listed, self.splits = {}, {}
        self.notes = Notes({note: count for note, count in info.notes.items() if NOT_DOWNLOADED in note})
        self.default_short_side = None if info.name == "aodraw" else self.default_short_side
        for name in (
            "class_names",
            "area_ranges",
            "is_demosaiced",
            "is_sliced",
            "is_generated",
            "tiling",
            "simulation",
        ):
            setattr(self, name, getattr(info, name))

    def find_entries(self) -> dict[str, list[Entry]]:
        return {}

    def read(self, entry: Entry, notes: Notes) -> Sample:
        raise RawDetError("its file is gone; put it back")

    def may_render(self, entry: Entry) -> bool:
        return self.options.dataset in ("coco", "voc") or (self.options.dataset, entry.labels.sensor) == (
            "rawdet7",
            "RAOD",
        )


def version_of(path: Path | None) -> tuple[int, int] | None:
    status = path and path.stat()
    return (status.st_size, status.st_mtime_ns) if status else None


def key_of(value: object) -> int:
    return zlib.crc32(ascii(value).encode())


def spread(items: Sequence[Item], limit: int | None) -> list[Item]:
    """`limit` items at even steps, so that a short trial meets every sensor."""
    count = len(items) if limit is None else min(limit, len(items))
    return [items[step * len(items) // count] for step in range(count)]
