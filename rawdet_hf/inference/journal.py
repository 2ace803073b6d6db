"""What a long command has found so far, kept on disk until it ends, so that the same command goes on from there."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from rawdet_hf.data.sources.base import key_of, version_of
from rawdet_hf.utils.errors import say
from rawdet_hf.utils.files import naming_full_disk
from rawdet_hf.utils.locks import claimed_file


class Journal:
    """One JSON line for each file. It counts while the settings and that file are as they were."""

    def __init__(self, settings: object, file: TextIO | None = None) -> None:
        self._settings, self._file, self._done = key_of(settings), file, {}
        for line in file or ():
            with suppress(ValueError):  # a kill may have cut the last one
                key, self._done[key] = json.loads(line)

    def get(self, *files: Path) -> Any:
        return self._done.get(self._key(files)) if self._done else None

    def add(self, value: object, *files: Path) -> None:
        if self._file:
            print("\n" + json.dumps([self._key(files), value]), end="", file=self._file, flush=True)

    def _key(self, files: tuple[Path, ...]) -> str:
        return ascii([self._settings, *((str(file), file.exists() and version_of(file)) for file in files)])


@contextmanager
def open_journal(output: Path | None, settings: object) -> Iterator[Journal]:
    """It lies beside `output`, which no other command may write meanwhile. With no output, nothing is kept."""
    if output is None:
        yield Journal(settings)
        return
    path = output.with_name(f".rawdet-progress-{key_of(output.name):08x}")
    with claimed_file(output), naming_full_disk(output):
        try:
            with path.open("a+", encoding="ascii", errors="replace") as file:
                file.seek(0)
                yield Journal(settings, file)
        except BaseException:
            if path.exists() and path.stat().st_size:
                say("Stopped. The same command goes on from here.")
            else:
                path.unlink(missing_ok=True)
            raise
        path.unlink()
