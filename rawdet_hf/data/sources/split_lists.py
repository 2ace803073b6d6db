"""Text files that list the frames of a split, as PASCAL VOC has them."""

import json
import re
from collections.abc import Set
from functools import partial
from pathlib import Path

from rawdet_hf.data.labels.matching import Matcher, folders_of, shared_start
from rawdet_hf.data.labels.splits import SPLIT_WORDS
from rawdet_hf.data.labels.types import Notes
from rawdet_hf.data.sources.base import Listing
from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import read_bytes


def listed_splits(paths: list[Path], listing: Listing, notes: Notes, held_splits: Set[str]) -> dict[Path, set[str]]:
    """From lists such as ImageSets/Main/train.txt. `trainval` takes only the frames that no other list has."""
    files = [path for path in listing.with_suffix(".txt") if path.stem.lower() in SPLIT_WORDS]
    files = [path for path in files if "main" in listing.folders(path)] or files
    lists = {file: lines for file in files if (lines := _read_lines(file))}
    mentioned = {folder for lines in lists.values() for line in lines for folder in folders_of(line.split()[0])}
    matcher = Matcher(paths, listing.place_of, mentioned)
    splits: dict[Path, set[str]] = {path: set() for path in paths if lists}
    for file in sorted(lists, key=lambda file: file.stem.lower() == "trainval"):
        split, beside = SPLIT_WORDS[file.stem.lower()], listing.folders(file)
        taken = {path for path in paths if splits[path]} if file.stem.lower() == "trainval" else set()
        rank = partial(_nearness, listing, file)
        matches = [matcher.best(_name_in(line, matcher), set(beside) & matcher.folders, rank) for line in lists[file]]
        if not any(matches) and not _is_held(split, held_splits):
            raise RawDetError(f"{file}: no line names a label file, as {lists[file][0]!r:.80} does not; correct it")
        notes["lines of a split's list that name no label file"] += matches.count([])
        for line, best in zip(lists[file], matches, strict=True):
            for path in set(best) - taken:
                splits[path].add(split)
                if len(best) > 1 and len(splits[path]) > 1:
                    raise RawDetError(f"{file}: {line} could be {best[0]} or {best[1]}; put its folder before it")
    return splits


def _is_held(split: str, held_splits: Set[str]) -> bool:
    """Then its label files may have been deleted."""
    return split in held_splits or (split == "validation" and "test" in held_splits)


def _nearness(listing: Listing, file: Path, path: Path) -> tuple[int, int]:
    """Of a list and a label file. A line with no folder means the file that has the fewest."""
    return shared_start(listing.folders(path), listing.folders(file)), -len(path.parts)


def _read_lines(file: Path) -> list[str]:
    content = read_bytes(file)
    return [
        line.strip() for line in content.decode(json.detect_encoding(content), "replace").splitlines() if line.strip()
    ]


def _name_in(line: str, matcher: Matcher[Path]) -> str:
    """A name may be quoted, and other columns may follow it, as in VOC's own `f0  1`."""
    if quoted := re.match(r"""(["'])(.+?)\1""", line):
        return quoted[2]
    if file := re.match(r"(.+?\.[A-Za-z]\w{2,3})[\s,;]", line):
        return file[1]
    cuts = [len(line), *reversed([found.start() for found in re.finditer(r"[\s,;]+", line)])]
    return next(filter(matcher.named, (line[:cut] for cut in cuts)), line)
