"""Reading users' files, and writing so that a failure leaves nothing half-written."""

import csv
import errno
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from rawdet_hf.utils.errors import RawDetError
from rawdet_hf.utils.locks import scratch

MAX_TEXT_BYTES = 2 << 30
MARK = "rawdet-hf"  # in the pictures that we write
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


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
    with naming_full_disk(target), scratch(target.parent) as folder:
        yield folder / target.name
        (folder / target.name).replace(target)


@contextmanager
def naming_full_disk(target: Path) -> Iterator[None]:
    """PyTorch and safetensors raise errors of their own, with the system's behind them or in their words."""
    try:
        yield
    except Exception as error:
        words = f"{error} {error.__context__}"
        if isinstance(error, RawDetError) or not any(os.strerror(number) in words for number in _NO_ROOM):
            raise
        raise RawDetError(f"cannot write {target}: the disk is full; make room, then run this again") from None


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
        if not hasattr(picture, "savefig"):
            picture.save(partial, comment=MARK, **options)
        else:
            picture.savefig(partial, **options, **({"metadata": {"Comment": MARK}} if target.suffix == ".png" else {}))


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


def check_same_settings(
    folder: Path, kind: str, stored: Mapping[str, Any], wanted: Mapping[str, Any], remedy: str = "repeat its settings"
) -> None:
    """A folder resumes only under the settings that it records."""
    for name, value in wanted.items():
        if stored.get(name, value) != value:
            raise RawDetError(
                f"{folder} holds a {kind} with {name} = {stored[name]}, not {value}; "
                f"{remedy} to resume it, or choose another --out"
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
