"""Files of one name, told apart by their folders. Sequences repeat their frames' names in thousands of them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import PurePath
from typing import Generic, TypeVar

Item = TypeVar("Item")
FEW = 16


class Namesakes(Generic[Item]):
    def __init__(self, items: Iterable[Item], place_of: Callable[[Item], tuple[str, Collection[str]]]) -> None:
        """`place_of` gives an item's stem and its folders, in lower case."""
        self._items: dict[tuple[str, str | None], list[Item]] = defaultdict(list)
        for item in items:
            stem, folders = place_of(item)
            for folder in (None, *set(folders)):
                self._items[stem, folder].append(item)

    def named(self, stem: str) -> list[Item]:
        return self._items.get((stem, None), [])

    def near(self, stem: str, folders: Iterable[str]) -> list[Item]:
        """All of that stem where they are few. Otherwise those in the most telling of `folders`, if any is."""
        if len(self.named(stem)) <= FEW:
            return self.named(stem)
        lists = [self._items[stem, folder] for folder in sorted(folders) if (stem, folder) in self._items]
        lists = [items for items in lists if len(items) < len(self.named(stem))]
        most = max(FEW, min(map(len, lists), default=0))
        return list(dict.fromkeys(item for items in lists if len(items) <= most for item in items))


def place_of(path: PurePath) -> tuple[str, tuple[str, ...]]:
    return path.stem.casefold(), tuple(part.casefold() for part in path.parts[:-1])
