"""A command replaces only what an earlier run of that command wrote."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.files import check_writable, read_bytes, read_json

_IS_RESULT_OF: dict[str, Callable[[Any], bool]] = {
    "detect": lambda value: isinstance(value, list) and all({"file", "detections"} <= row.keys() for row in value),
    "evaluate": lambda value: "model" in value["settings"] and bool(value.keys() & {"AP", "agreement"}),
    "sweep": lambda value: all({"AP", "settings"} <= cell.keys() for cell in value.values()),
    "describe": lambda value: all({"described", "unseen"} <= variant.keys() for variant in value.values()),
    "stats": lambda value: "images_by_box_count" in value,
    "annotate": lambda value: "frames_only_in_old" in value,
}


def check_json_target(target: Path | None, command: str) -> None:
    """Taken for a switch, as in `--json *.NEF`, the flag would name a user's first frame."""
    check_writable(target)
    if target is not None and _holds_something(target):
        try:
            is_ours = _IS_RESULT_OF[command](read_json(target))
        except (RawDetError, AttributeError, KeyError, TypeError):
            is_ours = False
        if not is_ours:
            raise _refusal(target, command)


def check_target(target: Path | None, command: str, *marks: str) -> None:
    """`marks` are in every such file that the command writes."""
    check_writable(target)
    if target is not None and _holds_something(target):
        content = read_bytes(target)
        if not all(mark.encode() in content for mark in marks):
            raise _refusal(target, command)


def _holds_something(target: Path) -> bool:
    return target.exists() and target.stat().st_size > 0


def _refusal(target: Path, command: str) -> RawDetError:
    return RawDetError(f"{target} exists and is no earlier result of `rawdet {command}`; move it, or write elsewhere")
