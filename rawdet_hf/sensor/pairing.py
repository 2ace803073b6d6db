"""Which sRGB picture shows which frame. Cameras reuse names, so folders decide between namesakes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from pathlib import Path

from rawdet_hf.sensor.reading import PICTURE_SUFFIXES, RAW_SUFFIXES
from rawdet_hf.utils.namesakes import Namesakes, place_of


class Pairing:
    def __init__(self, paths: Iterable[Path]) -> None:
        by_suffix = defaultdict(list)
        for path in paths:
            by_suffix[path.suffix.lower()].append(path)
        self._files = {suffix: Namesakes(files, _place) for suffix, files in by_suffix.items()}

    def picture_of(self, frame: Path, preferred_suffix: str = "") -> Path | None:
        """The nearest picture that is no other frame's. The camera's JPEG comes before an exported PNG or TIFF."""
        suffixes = PICTURE_SUFFIXES - {frame.suffix.lower()}  # a namesake in the frame's own format is another mosaic

        def is_own(picture: Path) -> bool:
            """A frame in another format that is as near is a converted copy."""
            own, rivals = _nearness(picture, frame), set(self._near(picture, RAW_SUFFIXES - suffixes)) - {frame}
            return all((own, rival.suffix != frame.suffix) > (_nearness(picture, rival), False) for rival in rivals)

        def rank(file: Path) -> tuple[object, ...]:
            is_beside, shared = _nearness(file, frame)
            return is_beside, file.suffix.lower() == preferred_suffix, -rawness(file), shared, file

        return next(filter(is_own, sorted(self._near(frame, suffixes), key=rank, reverse=True)), None)

    def _near(self, path: Path, suffixes: Set[str]) -> list[Path]:
        stem, folders = _place(path)
        return [file for suffix in suffixes & self._files.keys() for file in self._files[suffix].near(stem, folders)]


def pair_pictures(paths: Sequence[Path]) -> dict[Path, Path | None]:
    """Each frame, and its picture if it has one. A picture with no frame of its name stands for itself."""
    pairing, kinds = Pairing(paths), defaultdict(set)
    for path in paths:
        kinds[path.stem.casefold()].add(rawness(path))
    frames = (path for path in paths if rawness(path) == max(kinds[path.stem.casefold()]))
    return {path: pairing.picture_of(path) if len(kinds[path.stem.casefold()]) > 1 else None for path in frames}


def rawness(path: Path) -> int:
    """0 for a picture, 2 for a RAW file, and 1 for a PNG or TIFF, which may be either."""
    suffix = path.suffix.lower()
    return (suffix in RAW_SUFFIXES) + (suffix not in PICTURE_SUFFIXES)


def _place(path: Path) -> tuple[str, tuple[str, ...]]:
    """The whole folder counts as one too, since few namesakes can share it."""
    stem, folders = place_of(path.absolute())
    return stem, (*folders, "/".join(folders))


def _nearness(first: Path, second: Path) -> tuple[bool, int]:
    return first.parent == second.parent, len({*_place(first)[1]} & {*_place(second)[1]})
