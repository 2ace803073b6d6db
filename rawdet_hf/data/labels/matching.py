"""Which file a name in a label file means. Its folders may be another machine's, but not another frame's."""

import re
from collections.abc import Callable, Collection, Iterable, Set
from itertools import takewhile
from typing import Any, Generic

from rawdet_hf.data.labels.coco import as_path
from rawdet_hf.utils.namesakes import Item, Namesakes


class Matcher(Generic[Item]):
    def __init__(
        self, items: Collection[Item], place_of: Callable[[Item], tuple[str, Collection[str]]], mentioned: Iterable[str]
    ) -> None:
        """`mentioned` are the folders that any of the labels name. All names are in lower case."""
        self._place_of, self._namesakes, self._mentioned = place_of, Namesakes(items, place_of), set(mentioned)
        self.folders = {folder for item in items for folder in place_of(item)[1]}

    def named(self, name: str) -> list[Item]:
        return self._namesakes.named(self._stem(name))

    def best(self, name: str, context: Set[str] = frozenset(), rank: Callable[[Item], Any] = lambda _: 0) -> list[Item]:
        """Those whose folders agree best with `name`, and then those of the highest `rank`.

        `context` holds more folders that tell where it lies, such as its label file's.
        """
        stem, named = self._stem(name), folders_of(name)
        wanted = {*named, *context}
        near = self._namesakes.near(stem, wanted) or self.named(name)
        ranks = {}
        for item in near:
            own = set(self._place_of(item)[1])
            if own == {*named} or not self._is_elsewhere(own, wanted, {*named} or wanted):
                ranks[item] = len(own & {*named}), bool(own & {*named[-1:]}), rank(item)
        highest = max(ranks.values(), default=None)
        return [item for item in ranks if ranks[item] == highest]

    def _stem(self, name: str) -> str:
        """A name may lack its extension, and hold a dot all the same."""
        path = as_path(name.casefold())
        return path.name if self._namesakes.named(path.name) else path.stem

    def _is_elsewhere(self, own: set[str], wanted: set[str], required: set[str]) -> bool:
        """The labels name a folder that exists and is not the item's, or its own stands where theirs would."""
        missing, others = wanted - own, own - wanted
        differ_by_number = {*map(_without_numbers, missing)} & {*map(_without_numbers, others)}
        return bool((required - own) & self.folders or (missing and others & self._mentioned) or differ_by_number)


def folders_of(name: str) -> tuple[str, ...]:
    return tuple(part for part in as_path(name.casefold()).parent.parts if part not in ("/", ".."))


def _without_numbers(folder: str) -> str:
    """Folders of digits alone, such as dates, are alike only at one length."""
    return re.sub(r"\d" if folder.isdecimal() else r"\d+", "0", folder)


def shared_start(first: Iterable[str], second: Iterable[str]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))
