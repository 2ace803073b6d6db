"""Options are dataclass fields, defined once: they give the Python keywords, the flags and the keys of recipe files."""

import dataclasses
import inspect
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, Self, TypeVar, Union, get_args, get_origin, get_type_hints

import msgspec

from rawdet_hf.utils.errors import RawDetError, unknown_name, worded
from rawdet_hf.utils.kinds import Device, Limit, Loaded, Takes
from rawdet_hf.utils.locks import remove_leftovers

Keywords = ParamSpec("Keywords")
Told = TypeVar("Told", bound="Options")
Result = TypeVar("Result")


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
        for field in dataclasses.fields(cls):
            if is_required(field) and field.name not in values:
                raise RawDetError(f"{flag(field.name)} is required")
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

    def check(self) -> None:
        super().check()
        if self.device and self.device.lower() != "cpu":
            choose_device(self.device)


def choose_device(name: str | None) -> Any:
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name is None:
        return accelerator or torch.device("cpu")
    device = torch.device(name.lower())
    found = accelerator is not None and accelerator.type == device.type
    if device.type != "cpu" and not (found and (device.index or 0) < torch.accelerator.device_count()):
        raise RawDetError(f"this machine has no device {name!r}; leave out --device, or use --device=cpu")
    return device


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
    is_several = isinstance(value, Iterable) and not isinstance(value, str | list | Mapping)
    return tuple(map(_plain, value)) if is_several else value


def _convert(name: str, value: Any, hint: Any) -> Any:
    kinds = alternatives(hint)
    if isinstance(value, Loaded) and str in kinds:
        return value
    if get_origin(kinds[0]) is dict and isinstance(value, list | str):
        pairs = value if isinstance(value, list) else [value]
        value = dict(_key_and_value(name, pair, is_text=get_args(kinds[0])[1] is str) for pair in pairs)
    elif isinstance(value, str) and value.lower() == "none" and NoneType in get_args(hint):
        return "none" if Literal["none"] in kinds else None
    elif get_origin(kinds[0]) is tuple and (value is not None or NoneType not in get_args(hint)):
        entry = get_args(kinds[0])[0]
        value = tuple(_convert(name, _plain(each), entry) for each in _entries(value, alternatives(entry)[0]))
    elif isinstance(value, str) and len(kinds) == 1 and get_origin(kinds[0]) is Literal:
        if value.lower() not in get_args(kinds[0]):
            raise unknown_name(name.replace("_", " "), value, get_args(kinds[0]))
        return value.lower()
    elif isinstance(value, str) and str is not kinds[0] and re.fullmatch(r"\d+|\.\d+", value) and Path not in kinds:
        value = int(value) if value.isdecimal() else float(value)  # msgspec takes neither ".5" nor `int | Literal`
    try:
        return msgspec.convert(value, hint, strict=False, dec_hook=_as_path)
    except msgspec.ValidationError as error:
        raise RawDetError(f"{flag(name)} cannot be {value!r:.200}: {error}") from None


def _entries(value: Any, kind: Any) -> Iterable[Any]:
    """One word may hold several, as "car, bus" and 1080x1920 do. A tuple, or a file's name, is taken as it is."""
    word = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(word, str) and kind is not Path:
        return map(str.strip, re.split("[,xX×]" if kind in (int, float) else ",", word))
    return value if isinstance(value, list | tuple) else [value] * (value is not None)


def _limits(hint: Any) -> Iterator[tuple[type, Limit]]:
    if get_origin(hint) is Annotated:
        yield get_args(hint)
    else:
        yield from (limit for part in get_args(hint) for limit in _limits(part))


def _as_path(_: type, text: Any) -> Path:
    return Path(str(text) if isinstance(text, int) else text).expanduser()


def _key_and_value(name: str, pair: str, is_text: bool) -> tuple[str, Any]:
    key, equals, text = str(pair).partition("=")
    if not equals:
        raise RawDetError(f"{flag(name)} cannot take {pair!r}; write KEY=VALUE")
    try:
        return key, text if is_text else msgspec.yaml.decode(text)
    except msgspec.DecodeError:
        return key, text


def command(options: Callable[Keywords, Told]) -> Callable[[Callable[[Told], Result]], Callable[Keywords, Result]]:
    """The call has the signature of `options`, and its docstring's `Args:` gains the fields that it leaves out."""
    kind: Any = options

    def decorate(run: Callable[[Told], Result]) -> Callable[Keywords, Result]:
        @wraps(run)
        def call(*args: Keywords.args, **keywords: Keywords.kwargs) -> Result:
            given: Any = args[0] if len(args) == 1 and not keywords else None
            if not isinstance(given, kind):
                given = kind.from_values(dict(signature.bind_partial(*args).arguments, **keywords))
            given.check()
            return checked(given)

        @wraps(run)
        def checked(given: Told) -> Result:
            remove_leftovers.cache_clear()
            return run(given)

        signature = _signature(kind).replace(return_annotation=run.__annotations__["return"])
        described, returns, rest = (inspect.getdoc(run) or "").partition("\nReturns:")
        others = [field for field in dataclasses.fields(kind) if f"    {field.name}: " not in described]
        added = "".join(f"    {field.name}: {worded(field.metadata['help'], for_python=True)}\n" for field in others)
        call.__doc__ = described + added + returns + rest
        vars(call).update(__signature__=signature, __wrapped__=checked)
        return call

    return decorate


def _signature(options: type) -> inspect.Signature:
    """With the types that callers may pass."""
    given = {
        name: get_args(hint)[0] if get_origin(hint) is Takes else hint for name, hint in get_type_hints(options).items()
    }
    parameters = inspect.signature(options).parameters.values()
    return inspect.Signature([parameter.replace(annotation=given[parameter.name]) for parameter in parameters])
