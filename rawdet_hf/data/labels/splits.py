"""Which split the name of a file or a folder stands for."""

import re
from collections.abc import Iterable

SPLIT_WORDS = {"train": "train", "training": "train", "trainval": "train", "test": "test", "testing": "test"}
SPLIT_WORDS |= dict.fromkeys(("val", "valid", "validation", "eval"), "validation")
SPLITS = ("train", "validation", "test")
_PLAIN_WORDS = re.compile(
    "(image|img|frame|picture|photo|label|ann|annotation|xml|json|set|split|data|dataset|raw|rgb|srgb|coco|voc|v)s?"
)


def split_named(name: str) -> str | None:
    """By any of its words, as in `instances_val2017`."""
    return next((SPLIT_WORDS[word] for word in reversed(_words(name)) if word in SPLIT_WORDS), None)


def folder_splits(folders: Iterable[str]) -> dict[str, str]:
    """`val2017`, `train_images` and `nikon_train` are splits, and so is `test_night` where there is a `train_night`.

    `test_drive_1` and `train_station` are not.
    """
    named = {folder: split for folder in folders if (split := split_named(folder))}
    rests = {
        folder: tuple(word for word in _words(folder) if word not in SPLIT_WORDS and not _PLAIN_WORDS.fullmatch(word))
        for folder in named
    }
    pairs = {(rests[folder], split) for folder, split in named.items()}
    return {
        folder: split
        for folder, split in named.items()
        if not rests[folder]
        or _words(folder)[-1] in SPLIT_WORDS
        or any((rests[folder], other) in pairs for other in SPLITS if other != split)
    }


def is_plainly_a_split(folder: str) -> bool:
    return all(word in SPLIT_WORDS or _PLAIN_WORDS.fullmatch(word) for word in _words(folder))


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())
