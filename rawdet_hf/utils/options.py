"""Options are dataclass fields, defined once: they give the Python keywords, the flags and the keys of recipe files."""

import argparse
import dataclasses
import math
import re
from collections.abc import Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from rawdet_hf.utils.errors import RawDetError, unknown_name

Options = TypeVar("Options")


def option(default: Any, help: str, *, positional: bool = False, metavar: str | None = None) -> Any:
    """A dataclass field that is also a flag. With `dataclasses.MISSING` as its default it is required."""
    metadata = {"help": help, "positional": positional, "metavar": metavar}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def add_flags(parser: argparse.ArgumentParser, options: type) -> None:
    """Flags that were not typed stay out of the namespace, so that other sources can fill them."""
    hints = get_type_hints(options)
    for field in dataclasses.fields(options):
        kinds = _alternatives(hints[field.name])
        required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        shown = (
            "" if field.default in (dataclasses.MISSING, None, (), False) else f" (default: {_as_typed(field.default)})"
        )
        settings: dict[str, Any] = {"help": (field.metadata["help"] + shown).replace("%", "%%")}
        if kinds == [bool]:
            settings["action"] = argparse.BooleanOptionalAction
        elif get_origin(kinds[0]) is Literal:
            settings["metavar"] = "{" + ",".join(map(str, get_args(kinds[0]))) + "}"
        else:
            settings["metavar"] = field.metadata["metavar"]
        if get_origin(kinds[0]) in (tuple, dict):
            settings["nargs"] = "+"
        if field.metadata["positional"]:
            if not required:
                settings["nargs"] = "*" if "nargs" in settings else "?"
            parser.add_argument(field.name, default=argparse.SUPPRESS, **settings)
        else:
            flag = "--" + field.name.replace("_", "-")
            parser.add_argument(flag, required=required, default=argparse.SUPPRESS, **settings)


def from_values(options: type[Options], values: Mapping[str, Any]) -> Options:
    """Builds the dataclass from typed words or a file's values, and names any that does not fit."""
    return options(**convert_values(options, values))


def convert_values(options: type, values: Mapping[str, Any]) -> dict[str, Any]:
    hints = get_type_hints(options)
    converted = {}
    for key, value in values.items():
        name = str(key).lower().replace("-", "_")
        if name not in hints:
            raise unknown_name("option", str(key), hints)
        converted[name] = _convert(name, value, hints[name])
    return converted


def _convert(name: str, value: Any, hint: Any) -> Any:
    kinds = _alternatives(hint)
    if get_origin(kinds[0]) is dict and isinstance(value, list):
        value = dict(_key_and_value(name, pair, is_text=get_args(kinds[0])[1] is str) for pair in value)
    if get_origin(kinds[0]) is tuple and isinstance(value, list) and len(value) == 1:
        value = value[0]
    if get_origin(kinds[0]) is tuple and isinstance(value, str) and get_args(kinds[0])[0] in (int, float):
        value = re.split(r"[,x×]", value.lower())  # 1080x1920
    if hint == tuple[str, ...] and isinstance(value, str):
        value = [word.strip() for word in value.split(",")]
    if float in kinds or hint == tuple[float, ...]:
        value = [*map(_with_leading_zero, value)] if isinstance(value, list) else _with_leading_zero(value)
    if isinstance(value, Path):
        value = str(value)
    if isinstance(value, str):
        if value.lower() == "none" and NoneType in get_args(hint):
            return "none" if Literal["none"] in kinds else None
        if len(kinds) == 1 and get_origin(kinds[0]) is Literal:
            if value.lower() not in get_args(kinds[0]):
                raise unknown_name(name.replace("_", " "), value, get_args(kinds[0]))
            return value.lower()
        if len(kinds) > 1 and value.isdecimal():  # such as `int | Literal["full"]`
            value = int(value)
    if get_origin(kinds[0]) is tuple and not isinstance(value, list | tuple | None):
        value = [value]
    try:
        return msgspec.convert(value, hint, strict=False, dec_hook=lambda _, text: Path(str(text)).expanduser())
    except msgspec.ValidationError as error:
        raise RawDetError(f"--{name.replace('_', '-')} cannot be {value!r}: {error}") from None


def _with_leading_zero(value: Any) -> Any:
    """msgspec reads numbers as JSON does, which has no ".5"."""
    return f"0{value}" if isinstance(value, str) and value.startswith(".") else value


def _key_and_value(name: str, pair: str, is_text: bool) -> tuple[str, Any]:
    key, equals, text = str(pair).partition("=")
    if not equals:
        raise RawDetError(f"--{name.replace('_', '-')} cannot take {pair!r}; write KEY=VALUE")
    try:
        return key, text if is_text else msgspec.yaml.decode(text)
    except msgspec.DecodeError:
        return key, text


def _alternatives(hint: Any) -> list[Any]:
    kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    return [kind for kind in kinds if kind is not NoneType]


def _as_typed(value: Any) -> str:
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceOptions:
    device: str | None = option(None, "cpu, cuda, cuda:1, … (default: the accelerator, if there is one)")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = option("auto", "auto is the fastest that the hardware has")


def require_positive(options: Any, *names: str) -> None:
    for name in names:
        if (value := getattr(options, name)) is not None and not 0 < value < math.inf:
            raise RawDetError(f"--{name.replace('_', '-')} cannot be {value}; choose a number above 0")
