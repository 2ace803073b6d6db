"""A reader keeps the dataset that it opened, however often the folder is prepared again meanwhile.

It holds a shared lock on `rawdet.json`. While any is held, `prepare` sets aside the files that it replaces.
"""

import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex
from time import time_ns
from weakref import finalize

from rawdet_hf.data.storage.info import INFO_FILE

REPLACED = ".replaced"


class Reader:
    def __init__(self, folder: Path) -> None:
        """The lock lasts as long as this object. A pickled copy relies on that."""
        self.folder, file = folder, (folder / INFO_FILE).open("rb")
        finalize(self, file.close)
        _lock(file.fileno(), shared=True)
        self._earlier = set(_generations(folder))

    def set_aside(self, name: str) -> Path | None:
        """Where the file has gone, if it was replaced after this reader came."""
        later = (generation / name for generation in _generations(self.folder) if generation not in self._earlier)
        return next(filter(Path.exists, later), None)


def retire(folder: Path, names: Iterable[str]) -> None:
    """Takes `rawdet.json` and then these files out of the folder, and deletes what nobody reads any more."""
    generation = folder / REPLACED / f"{time_ns():020d}-{token_hex(2)}"
    for name in (INFO_FILE, *names):
        if (folder / name).exists():
            (generation / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).rename(generation / name)
    generations = _generations(folder)
    while generations and not _is_read(generations[0] / INFO_FILE):  # a reader of an early one needs the later ones
        shutil.rmtree(generations.pop(0))
    with suppress(OSError):
        (folder / REPLACED).rmdir()


def _generations(folder: Path) -> list[Path]:
    return sorted((folder / REPLACED).glob("*"))


def _is_read(info_file: Path) -> bool:
    try:
        with info_file.open("r+b") as file:
            return not _lock(file.fileno(), shared=False)
    except (FileNotFoundError, PermissionError):
        return False


def _lock(descriptor: int, shared: bool) -> bool:
    """False if others hold it. Where locks are unknown, readers notice a change by their checksums."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
    return True
