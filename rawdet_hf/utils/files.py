"""Reading users' files, and writing so that a failure leaves nothing half-written."""

import csv
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import Any

import msgspec

from rawdet_hf.utils.errors import RawDetError

MAX_TEXT_BYTES = 2 << 30


def read_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise RawDetError(f"{path}: no such file; check the path")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise RawDetError(f"{path}: such a file can hold {MAX_TEXT_BYTES >> 30} GiB at most; split it")
    return path.read_bytes()


def read_json(path: Path, kind: type = object) -> Any:
    content = read_bytes(path)
    try:
        return msgspec.convert(json.loads(content), kind)
    except (ValueError, RecursionError) as error:
        raise RawDetError(f"{path}: not valid JSON ({error}); repair it, or write it again as UTF-8") from None


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path to write a file or a new folder to; it becomes `target` only if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{token_hex(4)}-{target.name}")  # process ids repeat between machines
    try:
        yield partial
        partial.replace(target)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def write_file(target: Path, content: str | bytes) -> None:
    with staged(target) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(target: Path, value: Any) -> None:
    write_file(target, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def write_csv(target: Path, rows: Iterable[Iterable[Any]], encoding: str = "utf-8") -> None:
    with staged(target) as partial, partial.open("w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows(rows)


def write_picture(target: Path, picture: Any, **options: Any) -> None:
    """A Matplotlib figure or a Pillow image. `options` are those of its own method."""
    with staged(target) as partial:
        (getattr(picture, "savefig", None) or picture.save)(partial, **options)


def check_writable(target: Path | None, *suffixes: str) -> None:
    """Refuses before the work a result file that could not be written after it."""
    if target is None:
        return
    if suffixes and target.suffix.lower() not in suffixes:
        raise RawDetError(f"cannot tell what to write to {target}; name a file that ends in {' or '.join(suffixes)}")
    folder = next(parent for parent in target.absolute().parents if parent.exists())
    if target.is_dir():
        raise RawDetError(f"{target} is a folder; name a file")
    if target.exists() and not target.is_file():
        raise RawDetError(f"{target} is a device or a pipe, which writing would replace; name an ordinary file")
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise RawDetError(f"cannot write {target}: {folder} is not a writable folder; choose another place")


def check_json_target(target: Path | None) -> None:
    """Taken for a switch, as in `--json *.NEF`, the flag would name a user's first frame."""
    check_writable(target)
    if target is not None and target.exists():
        try:
            json.loads(target.read_bytes() or b"{}")
        except ValueError:
            raise RawDetError(f"{target} is not JSON, and --json would overwrite it; name a new file") from None


def check_same_settings(folder: Path, kind: str, stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    """A folder resumes only under the settings that it records."""
    for name, value in wanted.items():
        if stored.get(name, value) != value:
            raise RawDetError(
                f"{folder} holds a {kind} with {name} = {stored[name]}, not {value}; "
                "repeat its settings to resume it, or choose another --out"
            )


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """The files that are not hidden, at any depth and through links, in the order of their names."""
    if (real := folder.resolve()) in above:  # a link back to a folder that is being listed
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "lost+found"):
            continue
        if entry.is_dir():
            yield from walk(folder / entry.name, (*above, real))
        elif entry.is_file():
            yield folder / entry.name
