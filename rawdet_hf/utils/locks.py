"""One writer to a folder, and scratch folders that a later command removes if theirs was killed."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from secrets import token_hex
from zlib import crc32

from filelock import FileLock, Timeout

from rawdet_hf.utils.errors import RawDetError

LOCK = ".rawdet-lock"
SCRATCH = ".partial-"


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Makes the folder if need be, and removes it again if nothing was written. A kill releases the lock."""
    with _made(folder), _locked(folder / LOCK, folder):
        remove_leftovers.__wrapped__(folder)
        yield


@contextmanager
def claimed_file(file: Path) -> Iterator[None]:
    with _made(file.parent), _locked(file.with_name(f"{LOCK}-{crc32(os.fsencode(file.name)):08x}"), file):
        yield


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        for path in made:
            with suppress(OSError):
                path.rmdir()


@contextmanager
def _locked(lock_file: Path, output: Path) -> Iterator[None]:
    lock = FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise RawDetError(f"{output}: another command is writing there; wait for it, or choose another place") from None
    try:
        yield
    finally:
        with suppress(OSError):
            lock_file.unlink()
        lock.release()


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """An empty folder on the disk of `parent`, for the length of the block."""
    remove_leftovers(parent)
    folder = parent / f"{SCRATCH}{token_hex(4)}"  # process ids repeat between machines
    folder.mkdir(parents=True)
    try:
        with FileLock(folder / LOCK):
            (folder / "files").mkdir()
            yield folder / "files"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@cache
def remove_leftovers(folder: Path) -> None:
    """Once in each command, since a folder of drawings may hold a million files."""
    for leftover in folder.glob(f"{SCRATCH}*"):
        with suppress(OSError):  # such as the time-out, where its command is still running
            if leftover.is_dir():
                with FileLock(leftover / LOCK, blocking=False):
                    shutil.rmtree(leftover)
            else:
                leftover.unlink()
