"""What the builder needs from a download, and the listing of its files."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rawdet_hf.data.labels.coco import as_path
from rawdet_hf.data.labels.types import Labels, Notes, Sample, Size
from rawdet_hf.data.options import PrepareOptions
from rawdet_hf.data.storage.info import COCO_AREA_RANGES
from rawdet_hf.sensor.protocols import get_protocol
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import walk

Item = TypeVar("Item")


class Listing:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise RawDetError(f"{root}: no such folder; give the folder that holds the frames and their labels")
        self.root = root
        self.files = list(walk(root))
        self.name_counts = Counter(path.name for path in self.files)
        self._by_stem: dict[tuple[str, str | None], list[Path]] = defaultdict(list)
        for path in self.files:
            for folder in (None, *self.folders(path)[-1:]):
                self._by_stem[path.stem.casefold(), folder].append(path)

    def with_suffix(self, suffix: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() == suffix]

    def named_like(self, file_name: str, folder: str | None = None) -> list[Path]:
        """The files of that name in any letter case and extension, which the name may lack.

        `folder` is the name, in lower case, of the folder that they must lie in.
        """
        name = as_path(file_name.casefold())
        return self._by_stem.get((name.name, folder)) or self._by_stem.get((name.stem, folder), [])

    def folders(self, path: Path) -> tuple[str, ...]:
        """The folders from the root down to a listed file, in lower case."""
        return tuple(part.casefold() for part in path.parts[len(self.root.parts) : -1])


@dataclass(frozen=True)
class Entry:
    """A labelled frame that has not been read yet."""

    labels: Labels  # as drawn
    raw: Path | None  # None where the file is missing
    picture: Path | None


class Source(ABC):
    """Lists its frames when it is made, without opening any."""

    class_names: tuple[str, ...]
    labelling_models: tuple[str, ...] = ()
    area_ranges = COCO_AREA_RANGES
    default_short_side: int | None = 800
    is_demosaiced = False
    is_sliced = False
    is_generated = False
    tiling: tuple[int, int] | None = None
    simulation: dict[str, Any] | None = None  # how the frames were made, if no camera took them

    def __init__(self, options: PrepareOptions) -> None:
        self.options = options
        self.protocol = get_protocol(options.protocol or "calibrated", options.dataset)
        self.listing = Listing(Path(options.source))
        self.notes = Notes()
        splits = self.find_entries()
        self.splits = {name: spread(entries, options.limit) for name, entries in splits.items() if entries}

    @abstractmethod
    def find_entries(self) -> dict[str, list[Entry]]:
        """The frames of each split, in an order that does not depend on the file system. Sets `class_names`."""

    @abstractmethod
    def read(self, entry: Entry, notes: Notes) -> Sample:
        """The frame, and its labels in the pixels of the frame's `size`."""

    def raw_file(self, entry: Entry) -> Path:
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
        return None if self.options.short_side == "full" else self.options.short_side or self.default_short_side


def spread(items: Sequence[Item], limit: int | None) -> list[Item]:
    """`limit` items at even steps, so that a short trial meets every sensor."""
    count = len(items) if limit is None else min(limit, len(items))
    return [items[step * len(items) // count] for step in range(count)]
