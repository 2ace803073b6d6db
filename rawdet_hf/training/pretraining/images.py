"""Sets of sRGB pictures, with or without classes: a folder, or a dataset on the Hub."""

import os
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from rawdet_hf.data.labels.splits import split_named
from rawdet_hf.data.sources.base import Listing, spread
from rawdet_hf.data.storage.info import INFO_FILE
from rawdet_hf.hub.connection import why_not_fetched
from rawdet_hf.sensor.reading import PICTURE_SUFFIXES
from rawdet_hf.utils.errors import RawDetError

NO_CLASS = -1
HELD_OUT_SHARE, MAX_HELD_OUT = 0.2, 2000  # of a set that has no validation split
SHUFFLE_BUFFER = 5000
_SAMPLED_BYTES = 1 << 16


class Picture(NamedTuple):
    source: Path | bytes  # not decoded yet
    label: int
    name: str


@dataclass(frozen=True)
class PictureSet:
    class_names: tuple[str, ...]  # empty where there are no labels
    train: "Sequence[Picture] | PictureStream"
    held_out: "Sequence[Picture] | PictureStream"
    size: int | None  # of `train`; a stream may not tell
    fingerprint: str  # says in words which pictures these are

    def checksum(self, part: str) -> str:
        """Of `train` or `held_out`. Reading all would take hours, so most files count by their size."""
        pictures = getattr(self, part)
        if isinstance(pictures, _Rows):
            splits, rows = pictures.rows.info.splits or {}, getattr(pictures.rows, "num_rows", None)
            return f"{_checksum(f'{name} {split.num_bytes} {rows}' for name, split in splits.items()):08x}"
        sizes = (f"{name} {label} {file.stat().st_size}" for file, label, name in pictures)
        return f"{_checksum(chain(sizes, (_middle_of(file) for file, _, _ in spread(pictures, MAX_HELD_OUT)))):08x}"


@dataclass(frozen=True)
class _Rows:
    rows: Any  # of `datasets`, with the picture column left undecoded
    picture_column: str
    label_column: str | None

    def _picture(self, row: dict[str, Any]) -> Picture:
        cell, label = row[self.picture_column] or {}, row[self.label_column] if self.label_column else None
        source = cell.get("bytes") or Path(cell.get("path") or "")
        return Picture(source, NO_CLASS if label is None else label, Path(cell.get("path") or "a picture").name)


class PictureTable(_Rows, Sequence[Picture]):
    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self._picture(self.rows[index])


class PictureStream(_Rows):
    def __iter__(self) -> Iterator[Picture]:
        with _explained():
            yield from map(self._picture, self.rows)

    def shuffled(self, seed: int, rank: int, processes: int) -> Iterator[Picture]:
        """This process's share, in a new order each time round, without end."""
        from datasets.distributed import split_dataset_by_node

        with _explained():
            rows = self.rows.reshard() if self.rows.num_shards < processes else self.rows  # into row groups
            # `split_dataset_by_node` alone has every process read every shard, unless their number divides evenly.
            shares = min(rows.num_shards, processes)
            turn, share = divmod(rank, shares)
            rows = rows.shard(shares, share, contiguous=False).shuffle(seed=seed, buffer_size=SHUFFLE_BUFFER)
            rows = split_dataset_by_node(rows, turn, len(range(share, processes, shares)))
            while True:
                count = 0
                for row in rows:
                    count += 1
                    yield self._picture(row)
                if not count:
                    raise RawDetError("the stream has too few pictures to train on; leave out --streaming")
                rows.set_epoch(rows.epoch + 1)


@contextmanager
def _explained() -> Iterator[None]:
    """`datasets` has retried a lost connection by then."""
    try:
        yield
    except RawDetError:
        raise
    except Exception as error:  # of the HTTP library, or of whichever library reads the set's format
        cause = why_not_fetched(error) or f"{' '.join(str(error).split())}; check the set's files and `hf auth login`"
        raise RawDetError(f"the stream of pictures broke off: {cause}") from None


def check_pictures(source: str) -> None:
    if (Path(source) / INFO_FILE).is_file():
        raise RawDetError(f"{source} is a prepared detection dataset; a backbone takes a folder of plain sRGB pictures")
    if Path(source).is_file() or not (Path(source).is_dir() or re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source)):
        raise RawDetError(f"{source}: no such folder; give a folder of pictures, or a Hub id like ILSVRC/imagenet-1k")


def open_pictures(source: str, streaming: bool = False, limit: int | None = None) -> PictureSet:
    """`limit` applies to the training pictures. Which ones are held out follows from the set alone."""
    check_pictures(source)
    if Path(source).is_dir() and not (listing := Listing(Path(source))).with_suffix(".parquet"):
        return _open_folder(listing, limit)
    return _open_dataset(source, streaming, limit)


def _open_folder(listing: Listing, limit: int | None) -> PictureSet:
    files = [path for path in listing.files if path.suffix.lower() in PICTURE_SUFFIXES]
    if not files:
        raise RawDetError(f"{listing.root} holds no pictures; give a folder of JPEG or PNG files")
    root = Path(os.path.commonpath([path.parent for path in files]))
    parts = {path: path.relative_to(root).parts for path in files}
    splits = {top: split_named(top) for top in {names[0] if len(names) > 1 else "" for names in parts.values()}}
    # A class may be called "train" too, so folders are splits only if all of them are.
    has_splits = all(splits.values()) and "train" in splits.values() and len(set(splits.values())) > 1
    if has_splits:
        held = "validation" if "validation" in splits.values() else "test"
        train, held_out = ([path for path in files if splits[parts[path][0]] == split] for split in ("train", held))
    elif split_named(root.resolve().name) in ("validation", "test"):
        train, held_out = [], files
    else:
        by_chance = sorted(files, key=lambda path: _checksum([path.relative_to(root).as_posix()]))
        count = _held_out_count(len(files))
        train, held_out = sorted(by_chance[count:]), by_chance[:count]

    depth = int(has_splits)
    folders = {path: names[depth] if len(names) > depth + 1 else None for path, names in parts.items()}
    found = {folders[path] for path in train or held_out}
    class_names = tuple(sorted(map(str, found | {folders[path] for path in held_out if folders[path]})))
    if None in found or len(class_names) < 2:
        class_names = ()
    labels: dict[str | None, int] = {name: index for index, name in enumerate(class_names)}
    training, held_back = (
        [Picture(path, labels.get(folders[path], NO_CLASS), "/".join(parts[path])) for path in paths]
        for paths in (spread(train, limit), held_out)
    )
    fingerprint = f"{len(training)} pictures, checksum {_checksum(picture.name for picture in training):08x}"
    return PictureSet(class_names, training, held_back, len(training), fingerprint)


def _open_dataset(source: str, streaming: bool, limit: int | None) -> PictureSet:
    import datasets

    try:
        splits = datasets.load_dataset(source, streaming=streaming)
    except Exception as error:  # the HTTP library, and so its errors, differ between releases of huggingface_hub
        if cause := why_not_fetched(error):
            raise RawDetError(f"{source}: no folder of pictures, and it cannot be fetched: {cause}") from None
        raise RawDetError(
            f"{source}: no folder of pictures, and `datasets` cannot load it ({type(error).__name__}); "
            "check the name, the connection and, for a gated set such as ImageNet, `hf auth login`"
        ) from None
    features = (splits["train"].features or {}) if "train" in splits else {}
    column, label_column = (
        next((name for name, feature in features.items() if isinstance(feature, kind)), None)
        for kind in (datasets.Image, datasets.ClassLabel)
    )
    if column is None or "objects" in features:
        raise RawDetError(f"{source} has no train split of plain pictures; give a set such as ILSVRC/imagenet-1k")
    splits = {name: rows.cast_column(column, datasets.Image(decode=False)) for name, rows in splits.items()}
    train, stated = splits["train"], (splits["train"].info.splits or {}).get("train")
    size = (stated and stated.num_examples) or None if streaming else len(train)
    held_out = next((splits[name] for name in ("validation", "valid", "val", "test") if name in splits), None)
    if held_out is None:
        if streaming:
            raise RawDetError(f"{source} has no validation split, and a stream has no even sample; drop --streaming")
        parted = train.train_test_split(_held_out_count(len(train)), seed=0)
        train, held_out, size = parted["train"], parted["test"], len(parted["train"])
    if limit is not None:
        train = train.take(limit) if streaming else train.select(spread(range(len(train)), limit))
        size = min(limit, size or limit)
    kind = PictureStream if streaming else PictureTable
    class_names = tuple(features[label_column].names) if label_column else ()
    fingerprint = f"{size or 'a stream of'} pictures, class checksum {_checksum(class_names):08x}"
    return PictureSet(
        class_names, kind(train, column, label_column), kind(held_out, column, label_column), size, fingerprint
    )


def _middle_of(file: Path) -> str:
    with file.open("rb") as opened:
        opened.seek(max(0, file.stat().st_size - _SAMPLED_BYTES) // 2)
        return str(zlib.crc32(opened.read(_SAMPLED_BYTES)))


def _held_out_count(pictures: int) -> int:
    return min(MAX_HELD_OUT, max(1, round(HELD_OUT_SHARE * pictures)))


def _checksum(names: Iterable[str]) -> int:
    return zlib.crc32("\n".join(names).encode(errors="replace"))
