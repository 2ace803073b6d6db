"""Random access to a prepared dataset, in a folder or on the Hub."""

import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64

from rawdet_hf.data.labels.relabelling import relabel
from rawdet_hf.data.labels.types import Labels, Sample
from rawdet_hf.data.slicing import cut_tiles
from rawdet_hf.data.sources.base import spread
from rawdet_hf.data.sources.rawdet7 import SUBSET_NAMED
from rawdet_hf.data.storage.codec import ReadBytes, checksum
from rawdet_hf.data.storage.info import LATER_COLUMNS, DatasetInfo, index_path, shard_path
from rawdet_hf.data.storage.rows import Row, decode_frame, read_labels, time_of_day
from rawdet_hf.data.storage.store import Store, open_store
from rawdet_hf.sensor.frame import RawFrame, holds_every_photosite
from rawdet_hf.sensor.protocols import get_protocol
from rawdet_hf.sensor.reading import read_picture
from rawdet_hf.sensor.readouts import Planes, can_give, lacks_readout
from rawdet_hf.sensor.resizing import crop_frame
from rawdet_hf.utils.errors import RawDetError, unknown_name

_PIXEL_COLUMNS = ("checksums", "shape", "dtype", "black_level", "white_level", "is_mosaic", "cfa", *LATER_COLUMNS)


@dataclass(frozen=True, eq=False, repr=False)
class FrameDataset:
    """Map-style. It holds labels and positions only, so it can be pickled and forked."""

    info: DatasetInfo
    split: str
    config: str
    labels: Sequence[Labels]
    _store: Store
    _index: pa.Table
    _places: np.ndarray  # N×3: each sample's row in the index, and its top and left in that frame

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, position: int) -> Sample:
        labels, (number, top, left) = self.labels[position], self._places[position].tolist()
        row = self._index.slice(number, 1).to_pylist()[0]
        shard = shard_path(self.config, self.split, row["shard"])

        def read(start: int, stop: int) -> memoryview:
            return self._store.read(shard, row["start"] + start, row["start"] + stop)

        try:
            frame = self._decode(row, read, top, left, *labels.size)
        except RawDetError:
            raise
        except (RuntimeError, ValueError):
            if self._store.read_info().config_hashes != self.info.config_hashes:
                raise RawDetError(f"{self._store.name} was prepared again after it was opened; open it again") from None
            place = f"{self._store.name}: {shard} is damaged at {labels.file_name}"
            raise RawDetError(f"{place}; {self._store.remedy()}") from None
        return Sample(
            replace(frame, size=labels.size, sensor=labels.sensor, time_of_day=time_of_day(labels.tags)), labels
        )

    def checksum(self, by_config: bool = False) -> str:
        """Of all that a score depends on: these samples' pixels and labels, wherever they have moved.

        Format 1 knows its pixels only `by_config`, which also changes with frames that are not among these.
        """
        info, rows = self.info, self._index.take(self._places[:, 0])
        digest = xxh3_64(repr((info.protocol, info.class_names, info.area_ranges, self.config)).encode())
        if by_config or "checksums" not in rows.column_names:
            digest.update(info.config_hashes[self.config].encode())
        else:
            columns = [name for name in rows.column_names if name in _PIXEL_COLUMNS]
            digest.update(msgspec.msgpack.encode(rows.select(columns).to_pydict()))
        digest.update(self._places[:, 1:].tobytes())
        for frame in self.labels:
            digest.update(repr((frame.size, frame.sensor, frame.tags)).encode())
            digest.update(
                b"".join(part.tobytes() for part in (frame.boxes, frame.classes, frame.areas, frame.is_crowd))
            )
        return digest.hexdigest()

    def checksums(self) -> list[str]:
        """Either vouches for them, so a result outlasts both the upgrade from format 1 and frames added elsewhere."""
        return list(dict.fromkeys([self.checksum(), self.checksum(by_config=True)]))

    def levels(self) -> dict[str, set[tuple[float, ...]]]:
        """For each sensor, or "" where none is named: its frames' four black levels and their white level."""
        found = defaultdict(set)
        if self.config == "raw":
            for row in (
                self._index.take(self._places[:, 0]).select(["sensor", "black_level", "white_level"]).to_pylist()
            ):
                found[row["sensor"] or ""].add((*row["black_level"], row["white_level"]))
        return dict(found)

    def stored_planes(self) -> list[Planes]:
        """What each sample holds, known without decoding it."""
        if self.config == "srgb":
            return [Planes(labels.size, False, True, 255) for labels in self.labels]
        rows = self._index.take(self._places[:, 0]).select(["shape", "height", "width", "is_mosaic", "white_level"])
        found = []
        for row, labels in zip(rows.to_pylist(), self.labels, strict=True):
            planes, size = row["shape"][1:], (row["height"], row["width"])
            share = tuple(side * part // whole for side, part, whole in zip(planes, labels.size, size, strict=True))
            is_whole = holds_every_photosite(planes, size, row["is_mosaic"]) and not self.info.is_demosaiced
            found.append(Planes(share, row["is_mosaic"], is_whole, row["white_level"]))
        return found

    def gives(self, readout: str) -> bool:
        if self.config != "raw" or can_give(self.info.readout, readout):
            return True
        is_pair_of_format_1 = self.info.row_version == 1 and readout == "skip"  # whose models sampled any data
        return is_pair_of_format_1 or all(planes.is_whole for planes in self.stored_planes())

    def check_gives(self, readout: str) -> None:
        if not self.gives(readout):
            raise lacks_readout(self._store.name, self.info.readout, readout, f"{self.info.command} SOURCE")

    def fingerprint(self) -> str:
        """Says in words which frames and boxes these are."""
        checksum = zlib.crc32(repr((self.info.protocol, self.info.class_names)).encode())
        for frame in self.labels:
            checksum = zlib.crc32(frame.file_name.encode() + frame.boxes.tobytes() + frame.classes.tobytes(), checksum)
        return f"{len(self)} frames of {self.info.name}, checksum {checksum:08x}"

    def subset(self, indices: Iterable[int]) -> "FrameDataset":
        chosen = [int(index) for index in indices]
        return replace(self, labels=[self.labels[index] for index in chosen], _places=self._places[chosen])

    def _decode(self, row: Row, read: ReadBytes, top: int, left: int, height: int, width: int) -> RawFrame:
        if self.config == "srgb":
            content = read(0, row["stop"] - row["start"])
            if "checksums" in row and row["checksums"] != [checksum(content)]:
                raise ValueError("the picture does not fit its checksum")
            frame = read_picture(bytes(content), protocol=self.info.protocol)
        elif self.info.tiling and [row["height"] // 2, row["width"] // 2] == row["shape"][1:]:
            return decode_frame(row, read, (top // 2, left // 2, (top + height) // 2, (left + width) // 2))
        else:
            frame = decode_frame(row, read)
        return crop_frame(frame, top, left, height, width) if self.info.tiling else frame


def open_dataset(
    source: str | Path,
    split: str,
    *,
    config: str = "raw",
    sensors: Sequence[str] = (),
    limit: int | None = None,
    labels: Path | None = None,
    class_map: Mapping[str, str] | None = None,
    whole_frames: bool = False,
) -> FrameDataset:
    """Opens one split of a folder that `rawdet prepare` wrote, or of its copy on the Hub.

    From the Hub, a shard is fetched into huggingface_hub's cache when one of its frames is first read.

    Args:
        config: "raw" or "srgb".
        sensors: Keeps only these sensors' frames. RAWDet-7's short names, such as "nikon", count too.
        limit: Keeps this many samples, at even steps through the split.
        labels: A COCO file to use in place of the dataset's labels. Frames that it does not name are left out.
        class_map: Renames that file's classes; one renamed to "" is dropped.
        whole_frames: Gives a sliced dataset's frames uncut.
    """
    store, info, wanted = check_choice(source, split, sensors, labels, class_map)
    if config not in ("raw", "srgb"):
        raise RawDetError(f"cannot open the {config} config; open raw and quantize it, or use `load_dataset`")
    if config not in info.configs:
        raise RawDetError(f"{store.name} has no {config} config; {store.remedy_for_config(config, info.command)}")
    if limit is not None and limit < 1:
        raise RawDetError(f"--limit cannot be {limit}; choose 1 or more")
    if whole_frames and info.is_sliced:
        if not info.tiling:
            raise RawDetError(f"{store.name} holds slices only; leave out --tile, or prepare it from the camera files")
        info = replace(info, tiling=None, is_sliced=False)
    if config == "srgb" and (photosites := (info.simulation or {}).get("photosites")):  # its pictures were not enlarged
        info = replace(info, area_ranges=(info.area_ranges[0] / photosites**2, info.area_ranges[1] / photosites**2))
    index = _read_index(store, config, split)
    frames = dict(enumerate(read_labels(index)))
    if labels is not None:
        others = {name: read_labels(_read_index(store, config, name)) for name in info.splits if name != split}
        frames, info = relabel({**others, split: list(frames.values())}, split, info, Path(labels), class_map or {})
    if sensors:
        frames = {number: frame for number, frame in frames.items() if frame.sensor in wanted}
    samples = _tiles(frames, info, split) if info.tiling else [((number, 0, 0), frames[number]) for number in frames]
    if not samples:
        raise RawDetError(f"{store.name}: nothing is left of the {split} split; choose other sensors or labels")
    places, kept = zip(*spread(samples, limit), strict=True)
    return FrameDataset(info, split, config, kept, store, index.drop_columns("objects"), np.array(places))


def _read_index(store: Store, config: str, split: str) -> pa.Table:
    content = pa.BufferReader(store.read(index_path(config, split)))
    try:
        return pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
    except (pa.ArrowException, OSError, ValueError):
        raise RawDetError(f"{store.name}: its index is damaged; {store.remedy()}") from None


def check_choice(
    source: str | Path, split: str, sensors: Sequence[str], labels: Path | None, class_map: Mapping[str, str] | None
) -> tuple[Store, DatasetInfo, set[str]]:
    """What can be refused without reading the index. Gives the sensors by their full names."""
    store = open_store(source)
    info = store.read_info()
    if split not in info.splits:
        raise RawDetError(
            f"{store.name} has no {split} split, only {', '.join(info.splits)}; "
            f"add labels with `{split}` in their file's name and run `rawdet prepare` again"
        )
    if class_map and labels is None:
        raise RawDetError("a class map renames the classes of another label file; give that file with --labels")
    if labels is not None and not Path(labels).is_file():
        raise RawDetError(f"{labels}: no such file; check the path")
    return store, info, {_sensor_named(name, info) for name in sensors}


def _sensor_named(name: str, info: DatasetInfo) -> str:
    known = {sensor.casefold(): sensor for sensor in info.sensors}
    known = {key: subset.folder for key, subset in SUBSET_NAMED.items() if subset.folder in info.sensors} | known
    if not known:
        raise RawDetError(f"this {info.name} dataset records no sensors, so it has no {name!r}; leave the option out")
    if name.casefold() not in known:
        raise unknown_name("sensor", name, known)
    return known[name.casefold()]


def _tiles(frames: dict[int, Labels], info: DatasetInfo, split: str) -> list[tuple[tuple[int, int, int], Labels]]:
    """Training skips tiles with nothing to learn from. Scoring keeps them, since a false detection there counts."""
    assert info.tiling is not None
    protocol = get_protocol(info.protocol, info.name)
    keeps_empty = split != "train" and not protocol.drops_empty_frames
    tiles = [
        ((number, top, left), tile)
        for number, frame in frames.items()
        for top, left, tile in cut_tiles(frame, *info.tiling, whole_pixels=protocol.truncates_tile_boxes)
        if keeps_empty or not tile.is_crowd.all()
    ]
    return [(place, replace(tile, image_id=image_id)) for image_id, (place, tile) in enumerate(tiles)]
