"""The fields that our configs add to transformers', which itself checks neither their names nor their types."""

from inspect import get_annotations
from itertools import takewhile
from typing import Any, get_args, get_origin, get_type_hints

import msgspec
from transformers import PreTrainedConfig

from rawdet_hf.utils.errors import RawDetError


def field_types(config_class: type) -> dict[str, Any]:
    ours = list(takewhile(lambda kind: kind is not PreTrainedConfig, config_class.__mro__))
    annotations = {name: hint for kind in reversed(ours) for name, hint in get_annotations(kind).items()}
    return get_type_hints(type("Fields", (), {"__annotations__": annotations}))


def checked_field(name: str, value: Any, hint: Any, file: str = "") -> Any:
    """A flag's value is converted. That of a `file` must have its type already."""
    # msgspec takes no union of a tuple and a list.
    lists = [kind for kind in get_args(hint) if get_origin(kind) is list and value is not None]
    try:
        return msgspec.convert(value, lists[0] if lists else hint, strict=bool(file))
    except (msgspec.ValidationError, TypeError) as error:
        remedy = f"correct it in {file}" if file else f"it takes {hint}"
        raise RawDetError(f"the config field {name} cannot be {value!r:.200} ({error}); {remedy}") from None
