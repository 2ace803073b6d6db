"""A dataclass of options, as a command's flags."""

import argparse
import dataclasses
from typing import Any, Literal, get_args, get_origin

from rawdet_hf.utils.errors import worded
from rawdet_hf.utils.options import alternatives, flag, held_types, is_required


def add_flags(parser: argparse.ArgumentParser, options: type) -> None:
    """Flags that were not typed stay out of the namespace, so that a recipe can fill them."""
    for field in dataclasses.fields(options):
        kind, default = alternatives(held_types(options)[field.name])[0], field.default
        typed = " ".join(map(str, default)) if isinstance(default, tuple) else default
        shown = "" if default in (dataclasses.MISSING, None, (), False) else f" (default: {typed})"
        settings: dict[str, Any] = {"help": worded(field.metadata["help"] + shown).replace("%", "%%")}
        if kind is bool:
            settings["action"] = argparse.BooleanOptionalAction
        elif get_origin(kind) is Literal:
            settings["metavar"] = "{" + ",".join(map(str, get_args(kind))) + "}"
        else:
            entry = alternatives(get_args(kind)[0])[0] if get_origin(kind) is tuple else kind
            settings["metavar"] = field.metadata["metavar"] or {int: "N", float: "X", str: "NAME"}.get(entry, "F")
        if get_origin(kind) in (tuple, dict):
            settings["nargs"] = "+"
        if field.metadata["positional"]:
            if not is_required(field):
                settings["nargs"] = "*" if "nargs" in settings else "?"
            parser.add_argument(field.name, default=argparse.SUPPRESS, **settings)
        else:
            parser.add_argument(flag(field.name), required=is_required(field), default=argparse.SUPPRESS, **settings)
