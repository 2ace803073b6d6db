"""The files of a prepared dataset, in a folder or on the Hub."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from rawdet_hf.data.storage.info import INFO_FILE, DatasetInfo, parse_info
from rawdet_hf.data.storage.readers import Reader
from rawdet_hf.utils.errors import RawDetError

UNFINISHED = ".unfinished"


class MissingFileError(RawDetError):
    """The dataset lacks the file, as against holding one that cannot be had."""


@dataclass(frozen=True)
class Store:
    """It can be pickled and forked."""

    name: str  # as the user gave it
    root: str
    reader: Reader | None = None

    def read(self, path: str, start: int = 0, stop: int | None = None) -> memoryview:
        try:
            # Arrow reuses its buffers, and fresh pages would cost more than the read.
            with self._open(path) as file:
                file.seek(start)
                content = memoryview(file.read_buffer(None if stop is None else stop - start)).cast("B")
        except FileNotFoundError:
            raise MissingFileError(f"{self.name}: {path} is missing; {self.remedy()}") from None
        if stop is not None and len(content) < stop - start:
            raise RawDetError(f"{self.name}: {path} is cut short; {self.remedy()}")
        return content

    def read_info(self) -> DatasetInfo:
        return parse_info(bytes(self.read(INFO_FILE)), self.name)

    def remedy(self) -> str:
        """For a file that is not whole."""
        return "run `rawdet prepare` again"

    def remedy_for_config(self, config: str, command: str) -> str:
        return f"add it with `{command} SOURCE --out {self.name} --configs {config}`"

    def _open(self, path: str) -> pa.OSFile:
        """What was set aside is looked for last, since `prepare` may set it aside at any moment."""
        file = None
        with suppress(FileNotFoundError):
            file = pa.OSFile(str(self._located(path)))
        if earlier := self.reader and self.reader.set_aside(path):
            return pa.OSFile(str(earlier))
        if file is None:
            raise FileNotFoundError(path)
        return file

    def _located(self, path: str) -> Path:
        return Path(self.root, path)


def open_store(source: str | Path) -> Store:
    folder, name = Path(source).expanduser(), Path(source).as_posix()
    if (folder / INFO_FILE).is_file():
        return Store(name, str(folder.resolve()), Reader(folder.resolve()))
    if (folder / UNFINISHED).is_dir():
        raise RawDetError(f"{name}: `rawdet prepare` did not finish; run the same command again to resume it")
    if folder.exists():
        raise RawDetError(f"{name}: not a prepared dataset, as it has no {INFO_FILE}; make one with `rawdet prepare`")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise RawDetError(f"{name}: no such folder; give one that `rawdet prepare` wrote, or a Hub id like you/rawdet7")
    from rawdet_hf.data.storage.hub_store import open_on_hub  # a folder need not wait for huggingface_hub

    return open_on_hub(name)
