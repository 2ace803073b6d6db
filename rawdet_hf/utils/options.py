"""Options are dataclass fields, defined once: they give the Python keywords, the flags and the keys of recipe files."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin, get_type_hints

import msgspec

from rawdet_hf.utils.errors import RawDetError, unknown_name
from rawdet_hf.utils.kinds import Device, Limit, Loaded, Takes


def option(default: Any, help: str, *, positional: bool = False, metavar: str | None = None) -> Any:
    """A dataclass field that is also a flag. With `dataclasses.MISSING` as its default it is required."""
    metadata = {"help": help, "positional": positional, "metavar": metavar}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is field.default_factory is dataclasses.MISSING


@dataclasses.dataclass(kw_only=True)
class Options:
    """Converts what it is given, and refuses a value that is outside its type or its `Limit`."""

    def __post_init__(self) -> None:
        vars(self).update(convert_values(type(self), vars(self)))

    @classmethod
    def from_values(cls, values: Mapping[str, Any]) -> Self:
        """From typed words, keywords or a file's values."""
        values = convert_values(cls, values)
        if missing := [
            field.name for field in dataclasses.fields(cls) if is_required(field) and field.name not in values
        ]:
            raise RawDetError(f"{flag(missing[0])} is required")
        return cls(**values)

    def check(self) -> None:
        """Refuses what the files show to be wrong. It runs before the seconds that importing torch takes."""

    def values_of(self, options: type) -> dict[str, Any]:
        """Those of the fields that one of its base classes defines."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(options)}


@dataclasses.dataclass(kw_only=True)
class DeviceOptions(Options):
    device: Takes[Any, Device | None] = option(None, "cpu, cuda, cuda:1, … (default: the accelerator, if there is one)")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = option("auto", "auto is the fastest that the hardware has")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@cache
def held_types(options: type) -> dict[str, Any]:
    hints = get_type_hints(options, include_extras=True)
    hints = {name: get_args(hint)[1] if get_origin(hint) is Takes else hint for name, hint in hints.items()}
    return {field.name: hints[field.name] for field in dataclasses.fields(options)}


def alternatives(hint: Any) -> list[Any]:
    """Without None, and without their limits."""
    kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return [get_args(kind)[0] if get_origin(kind) is Annotated else kind for kind in kinds if kind is not NoneType]


def convert_values(options: type, values: Mapping[str, Any]) -> dict[str, Any]:
    hints, converted = held_types(options), {}
    for key, given in values.items():
        name = str(key).lower().replace("-", "_")
        if name not in hints:
            raise unknown_name("option", str(key), hints)
        converted[name] = value = _convert(name, _plain(given), hints[name])
        for kind, limit in _limits(hints[name]):
            for entry in value if isinstance(value, tuple) else [value]:
                if isinstance(entry, kind) and not limit.allows(entry):
                    raise RawDetError(f"{flag(name)} cannot be {entry}; {limit.remedy}")
    return converted


def _plain(value: Any) -> Any:
    """What Python callers pass, as the strings, numbers and lists that a file would hold."""
    if hasattr(value, "state_dict"):
        return Loaded(f"{Path(getattr(value, 'name_or_path', '')).name or type(value).__name__} (loaded)", value)
    if isinstance(value, os.PathLike) or type(value).__name__ == "device":
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return (
        tuple(map(_plain, value))
        if isinstance(value, Iterable) and not isinstance(value, str | list | Mapping)
        else value
    )


def _convert(name: str, value: Any, hint: Any) -> Any:
    kinds = alternatives(hint)
    entry = alternatives(get_args(kinds[0])[0])[0] if get_origin(kinds[0]) is tuple else None
    if isinstance(value, Loaded) and str in kinds:
        return value
    if get_origin(kinds[0]) is dict and isinstance(value, list | str):
        pairs = value if isinstance(value, list) else [value]
        value = dict(_key_and_value(name, pair, is_text=get_args(kinds[0])[1] is str) for pair in pairs)
    if entry and isinstance(value, list):
        value = _plain(value[0] if len(value) == 1 else tuple(value))
    if entry in (int, float, str) and isinstance(value, str):
        value = tuple(word.strip() for word in re.split("," if entry is str else "[,xX×]", value))  # 1080x1920
    if float in (entry, *kinds):
        value = tuple(map(_with_leading_zero, value)) if isinstance(value, tuple) else _with_leading_zero(value)
    if isinstance(value, str):
        if value.lower() == "none" and NoneType in get_args(hint):
            return "none" if Literal["none"] in kinds else None
        if len(kinds) == 1 and get_origin(kinds[0]) is Literal:
            if value.lower() not in get_args(kinds[0]):
                raise unknown_name(name.replace("_", " "), value, get_args(kinds[0]))
            return value.lower()
        if len(kinds) > 1 and value.isdecimal():  # such as `int | Literal["full"]`
            value = int(value)
    if entry and not isinstance(value, tuple | None):
        value = (value,)
    try:
        return msgspec.convert(value, hint, strict=False, dec_hook=_as_path)
    except msgspec.ValidationError as error:
        raise RawDetError(f"{flag(name)} cannot be {value!r:.200}: {error}") from None


def _limits(hint: Any) -> Iterator[tuple[type, Limit]]:
    if get_origin(hint) is Annotated:
        yield get_args(hint)
    else:
        yield from (limit for part in get_args(hint) for limit in _limits(part))


def _as_path(_: type, text: Any) -> Path:
    return Path(str(text) if isinstance(text, int) else text).expanduser()


def _with_leading_zero(value: Any) -> Any:
    """msgspec reads numbers as JSON does, which has no ".5"."""
    return f"0{value}" if isinstance(value, str) and value.startswith(".") else value


def _key_and_value(name: str, pair: str, is_text: bool) -> tuple[str, Any]:
    key, equals, text = str(pair).partition("=")
    if not equals:
        raise RawDetError(f"{flag(name)} cannot take {pair!r}; write KEY=VALUE")
    try:
        return key, text if is_text else msgspec.yaml.decode(text)
    except msgspec.DecodeError:
        return key, text
