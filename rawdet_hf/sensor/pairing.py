"""Which sRGB picture shows which frame. Cameras reuse names, so folders decide between namesakes."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rawdet_hf.sensor.reading import PICTURE_SUFFIXES, RAW_SUFFIXES


def pair_pictures(paths: Sequence[Path]) -> dict[Path, Path | None]:
    """Each frame, and its picture if it has one. A picture with no frame of its name stands for itself."""
    namesakes = defaultdict(list)
    for path in paths:
        namesakes[path.stem.casefold()].append(path)
    pictures: dict[Path, Path | None] = {}
    for files in namesakes.values():
        rawest = max(map(rawness, files))
        frames = [file for file in files if rawness(file) == rawest]
        pictures |= {frame: picture_of(frame, files) if frames != files else None for frame in frames}
    return {path: pictures[path] for path in paths if path in pictures}


def picture_of(frame: Path, namesakes: Sequence[Path], preferred_suffix: str = "") -> Path | None:
    """The nearest picture that belongs to no other frame. The camera's JPEG comes before an exported PNG or TIFF."""
    suffixes = PICTURE_SUFFIXES - {frame.suffix.lower()}  # a namesake in the frame's own format is another mosaic
    pictures = [file for file in namesakes if file.suffix.lower() in suffixes]
    rivals = [file for file in namesakes if file.suffix.lower() in RAW_SUFFIXES - suffixes and file != frame]

    def is_own(picture: Path) -> bool:
        """A frame in another format that is as near is a converted copy."""
        own = _nearness(picture, frame)
        return all((own, rival.suffix != frame.suffix) > (_nearness(picture, rival), False) for rival in rivals)

    pictures.sort(key=lambda file: (file.suffix.lower() == preferred_suffix, -rawness(file), _nearness(file, frame)))
    return next(filter(is_own, reversed(pictures)), None)


def rawness(path: Path) -> int:
    """0 for a picture, 2 for a RAW file, and 1 for a PNG or TIFF, which may be either."""
    suffix = path.suffix.lower()
    return (suffix in RAW_SUFFIXES) + (suffix not in PICTURE_SUFFIXES)


def _nearness(first: Path, second: Path) -> tuple[bool, int]:
    folders = [{part.casefold() for part in path.absolute().parent.parts} for path in (first, second)]
    return first.parent == second.parent, len(folders[0] & folders[1])
