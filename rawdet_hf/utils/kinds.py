"""The kinds of value that options take: what a caller may give, what the field then holds, and its limits."""

import math
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Generic, NamedTuple, Protocol, Self, TypeVar

Given = TypeVar("Given")
Held = TypeVar("Held")


class Takes(Generic[Given, Held]):
    """The type of a field that is given one thing and holds another. Type checkers read it as a descriptor."""

    def __get__(self, options: object, owner: type) -> Held:
        raise NotImplementedError

    def __set__(self, options: object, value: Given) -> None: ...


class Limit(NamedTuple):
    """Annotates a type with the values that it allows."""

    allows: Callable[[Any], Any]
    remedy: str


class Model(Protocol):
    def state_dict(self) -> Any: ...


class Loaded(str):
    """A name for a model that the caller holds, with the model itself. It goes wherever a name does."""

    model: Any

    def __new__(cls, name: str, model: Any = None) -> Self:
        loaded = super().__new__(cls, name)
        loaded.model = model
        return loaded


def between(low: float, high: float) -> Limit:
    return Limit(lambda value: low <= value <= high, f"choose from {low} to {high}")


_NOT_NEGATIVE = Limit(lambda value: 0 <= value < math.inf, "choose 0 or more")
_DEVICES = re.compile(r"(cpu|cuda|mps|xpu|hpu|mtia)(:\d+)?", re.IGNORECASE)

Count = Annotated[int, Limit(lambda value: value >= 1, "choose 1 or more")]
Whole = Annotated[int, _NOT_NEGATIVE]
Positive = Annotated[float, Limit(lambda value: 0 < value < math.inf, "choose a number above 0")]
Weight = Annotated[float, _NOT_NEGATIVE]
Share = Annotated[float, between(0, 1)]
Device = Annotated[str, Limit(_DEVICES.fullmatch, "use a name such as cpu, cuda or cuda:1")]
RepoId = Annotated[str, Limit(re.compile(r"([\w.-]+/)?[\w.-]+").fullmatch, "write a name like you/my-model")]
Several = Takes[Held | Iterable[Held], tuple[Held, ...]]
HeightAndWidth = Takes[Iterable[int] | None, tuple[Count, Count] | None]
PathLike = str | os.PathLike[str]
File = Takes[PathLike, Path]
OptionalFile = Takes[PathLike | None, Path | None]
Files = Takes[PathLike | Iterable[PathLike], tuple[Path, ...]]
Name = Takes[PathLike, str]  # a folder, a file or a Hub id
ModelName = Takes[PathLike | Model, str]
OptionalModel = Takes[PathLike | Model | None, str | None]
