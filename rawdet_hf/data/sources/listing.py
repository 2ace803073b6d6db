"""The files under a source folder. Names from label files are only ever looked up here, so none can lead outside."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from rawdet_hf.data.labels.coco import as_path
from rawdet_hf.utils.errors import RawDetError


class Listing:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise RawDetError(f"{root}: no such folder; give the folder that holds the frames and their labels")
        self.root = root
        self.files = list(_walk(root, ()))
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


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in above:  # a link back to a folder that is being listed
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found"):
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*above, real))
        elif entry.is_file():
            yield folder / entry.name
