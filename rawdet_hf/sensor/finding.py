"""The frames that users name: files, and folders of them."""

from collections.abc import Collection, Sequence
from pathlib import Path

from rawdet_hf.utils.errors import RawDetError


def find_files(inputs: Sequence[Path], suffixes: Collection[str]) -> list[Path]:
    """Files as they are named, and from folders, at any depth, those with one of `suffixes` that are not hidden."""
    found = []
    for path in inputs:
        if not path.is_dir():
            found.append(path)
            continue
        visible = (file for file in path.rglob("*") if not any(p.startswith(".") for p in file.relative_to(path).parts))
        found += sorted(file for file in visible if file.suffix.lower() in suffixes and not file.is_dir())
    if not found:
        remedy = "name a folder of them, or the files"
        if ".jpg" not in suffixes and any(any(path.rglob("*.[Jj][Pp]*[Gg]")) for path in inputs):
            remedy = "JPEG pictures are not RAW data, and need --curve srgb"
        raise RawDetError(f"found no frames in {', '.join(map(str, inputs))}; {remedy}")
    return list(dict.fromkeys(found))
