"""The `datasets` builder: a download's frames as the rows of each config."""

import hashlib
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import datasets
import msgspec
import numpy as np
from datasets import ClassLabel, Features, List, Value
from imagecodecs import PNG, png_encode
from PIL import Image

from rawdet_hf.data.build.quantized import UNQUANTIZED, FrameQuantizer, StoredQuantizer, config_name, stored_quantizer
from rawdet_hf.data.labels.alignment import fit_labels
from rawdet_hf.data.labels.types import Labels, Notes, Sample, rescale, xywh_to_corners
from rawdet_hf.data.options import PrepareOptions
from rawdet_hf.data.sources.aodraw import AodRawSource
from rawdet_hf.data.sources.base import Entry, Source, version_of
from rawdet_hf.data.sources.custom import CocoSource, VocSource
from rawdet_hf.data.sources.rawdet7 import RawDet7Source
from rawdet_hf.data.storage.info import LATER_COLUMNS, ROW_VERSION
from rawdet_hf.data.storage.rows import Row, decode_row, frame_columns, label_columns, time_of_day
from rawdet_hf.sensor.formats.stripping import without_metadata
from rawdet_hf.sensor.reading import read_picture
from rawdet_hf.sensor.readouts import reduced
from rawdet_hf.sensor.rendering import render
from rawdet_hf.sensor.resizing import fitted_size, resize_frame
from rawdet_hf.utils.errors import RawDetError

SOURCES: dict[str, Callable[..., Source]] = {
    "rawdet7": RawDet7Source, "aodraw": AodRawSource, "coco": CocoSource, "voc": VocSource,
}  # fmt: skip
CONFIG_VERSIONS = {"srgb": 2}  # raised when the rows that a config has are no longer good enough


@dataclass
class RawDatasetConfig(datasets.BuilderConfig):
    inputs: str = ""  # keys the cache of `download_and_prepare` on the files and options


class RawDatasetBuilder(datasets.GeneratorBasedBuilder):
    """As a stock builder it serves the first of `options.configs`; `prepare` takes them all from one decoding.

    `kept` replaces what `options` says about those quantized configs.
    """

    BUILDER_CONFIG_CLASS = RawDatasetConfig
    DEFAULT_WRITER_BATCH_SIZE = 1

    def __init__(
        self,
        options: PrepareOptions,
        kept: Mapping[str, StoredQuantizer] | None = None,
        source: Source | None = None,
        row_version: int = ROW_VERSION,
        **kwargs: Any,
    ) -> None:
        self.row_version = row_version
        self.configs = tuple(dict.fromkeys(config_name(name) for name in options.configs or ("raw",)))
        protocol, log_range = options.protocol or "calibrated", options.log_range or "sensor"
        self.kept = kept or {}
        self.stored = {
            name: self.kept.get(name) or stored_quantizer(name, options.gamma, log_range, protocol)
            for name in self.configs
            if name not in UNQUANTIZED
        }
        self.source = source or SOURCES[options.dataset](replace(options, configs=self.configs))
        self.quantizers = {name: FrameQuantizer(stored) for name, stored in self.stored.items()}
        inputs = self.fingerprint(self.configs[0], [entry for split in self.source.splits.values() for entry in split])
        super().__init__(dataset_name=options.dataset, config_name=self.configs[0], inputs=inputs, **kwargs)

    def features(self, config: str) -> Features:
        """Stock features only, so that loading needs no import of ours."""
        counts = {
            "planes": Value("binary"),
            "shape": List(Value("int32")),
            "dtype": Value("string"),
            "block_sizes": List(Value("int32")),
            "black_level": List(Value("float64")),
            "white_level": Value("float64"),
            "is_mosaic": Value("bool"),
            "cfa": Value("string"),
            "protocol": Value("string"),
            "readout": Value("string"),
            "fraction_bits": Value("int32"),
            "white_balance": List(Value("float64")),
            "colour_matrix": List(Value("float64")),
        }
        counts = {name: kind for name, kind in counts.items() if self.row_version > 1 or name not in LATER_COLUMNS}
        labels = {
            "image_id": Value("int64"),
            "file_name": Value("string"),
            "height": Value("int32"),
            "width": Value("int32"),
            "sensor": Value("string"),
            "tags": List(Value("string")),
            "objects": {
                "bbox": List(List(Value("float64"), length=4)),
                "category": List(ClassLabel(names=list(self.source.class_names))),
                "area": List(Value("float64")),
                "iscrowd": List(Value("int64")),
            },
        }
        return Features((counts if config == "raw" else {"image": datasets.Image()}) | labels)

    def read_sample(self, entry: Entry, notes: Notes) -> Sample:
        """The frame at the size at which it is stored."""
        if entry.raw is None and entry.held:
            if "raw" not in entry.held.places:
                raise RawDetError(
                    "its file is gone, and its counts are damaged or were never stored; put the file back"
                )
            return stored_sample(entry.held.row("raw"), entry)
        sample, short_side = self.source.read(entry, notes), self.source.short_side
        frame = replace(sample.frame, sensor=sample.labels.sensor, time_of_day=time_of_day(sample.labels.tags))
        if self.row_version == 1:  # its rows cannot hold them
            frame = replace(frame, white_balance=None, colour_matrix=None)
        if short_side is not None and short_side < min(frame.planes.shape[1:]):
            size = fitted_size(frame.planes.shape[1:], short_side)
            if self.source.is_demosaiced:  # sampled, as its earlier frames in a folder of format 1 were
                frame = replace(resize_frame(frame, size), readout="blend")
            else:
                frame = reduced(frame, size, self.source.readout)
        return Sample(frame, sample.labels)

    def make_row(self, config: str, entry: Entry, get_sample: Callable[[], Sample], notes: Notes) -> Row:
        """`get_sample` is called only if the config needs the frame."""
        if config == "raw":
            sample = get_sample()
            return frame_columns(sample.frame) | label_columns(sample.labels)
        held = entry.held.places if entry.held else {}
        if config != "srgb":
            if entry.held and entry.raw is None and "raw" not in held and config in held and config in self.kept:
                return _renamed(entry.held.row(config), entry)
            sample = get_sample()
            codes = self.quantizers[config](sample.frame)
            content = png_encode(codes, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.SUB)
            return _picture_row(bytes(content), rescale(sample.labels, codes.shape[:2]))
        if entry.picture is not None:
            size = read_picture(entry.picture).size  # decoded in full, so that damage shows now and not in training
            return _picture_row(without_metadata(entry.picture.read_bytes()), fit_labels(entry.labels, size, notes))
        if entry.held and config in held:
            row = entry.held.row(config)
            content, size = without_metadata(row["image"]["bytes"]), (row["height"], row["width"])
            if entry.raw is None:
                return _renamed(row, entry) | {"image": {"bytes": content, "path": None}}
            if not (self.source.may_render(entry) and size == get_sample().frame.planes.shape[1:]):  # a rendering
                return _picture_row(content, fit_labels(entry.labels, size, notes))
        if not self.source.may_render(entry):
            raise RawDetError("its sRGB picture is missing; download the pictures, or leave srgb out of --configs")
        sample = get_sample()
        picture = render(sample.frame)
        notes["pictures rendered from the RAW frame"] += 1
        return _picture_row(_as_jpeg(picture), rescale(sample.labels, picture.shape[:2]))

    def fingerprint(self, config: str, entries: Sequence[Entry]) -> str:
        """Changes with anything that the rows of these entries are made from."""
        source, options = self.source, self.source.options
        settings = (
            CONFIG_VERSIONS.get(config, 1), config, self.stored.get(config), source.protocol.name, source.short_side,
            source.class_names, source.is_demosaiced, options.shape, options.cfa, options.black_level,
            options.white_level, source.simulation,
        )  # fmt: skip
        digest = hashlib.sha256(msgspec.json.encode(settings))
        if self.row_version > 1:  # the shards of a folder of format 1 stay up to date
            digest.update(f"{self.row_version} {source.readout} {options.form or 'downsampled'}".encode())
        for entry in entries:
            files = [entry.raw, entry.picture] if config == "srgb" else [entry.raw]
            digest.update(msgspec.msgpack.encode([label_columns(entry.labels), *map(version_of, files)]))
            if entry.held and entry.raw is None:
                digest.update(
                    repr([shard.receipt.row_checksums[row] for shard, row in entry.held.places.values()]).encode()
                )
        return digest.hexdigest()[:32]

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(features=self.features(self.configs[0]))

    def _split_generators(self, dl_manager: datasets.DownloadManager) -> list[datasets.SplitGenerator]:
        return [datasets.SplitGenerator(name, {"entries": entries}) for name, entries in self.source.splits.items()]

    def _generate_examples(self, entries: list[Entry]) -> Iterator[tuple[int, Row]]:
        for entry in entries:
            get_sample = partial(self.read_sample, entry, Notes())
            yield entry.labels.image_id, self.make_row(self.configs[0], entry, get_sample, Notes())


def stored_sample(row: Row, entry: Entry) -> Sample:
    """From a row of the `raw` config."""
    objects, size = row["objects"], (row["height"], row["width"])
    boxes = xywh_to_corners(np.reshape(objects["bbox"], (-1, 4)))
    classes, is_crowd = np.array(objects["category"], np.int64), np.array(objects["iscrowd"], bool)
    labels = replace(
        entry.labels, size=size, boxes=boxes, classes=classes, areas=np.array(objects["area"]), is_crowd=is_crowd
    )
    return Sample(decode_row(row), labels)


def _renamed(row: Row, entry: Entry) -> Row:
    return row | {"image_id": entry.labels.image_id}


def _picture_row(content: bytes, labels: Labels) -> Row:
    return {"image": {"bytes": content, "path": None}} | label_columns(labels)


def _as_jpeg(picture: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()
