"""Frames and labels as the rows of a prepared dataset, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rawdet_hf.data.labels.types import Labels, xywh_to_corners
from rawdet_hf.data.storage.codec import BlockLayout, ReadBytes, Window, check_planes, decode_planes, encode_planes
from rawdet_hf.frontends.settings import TIMES_OF_DAY
from rawdet_hf.sensor.frame import RawFrame, holds_every_photosite
from rawdet_hf.utils.errors import RawDetError

Row = dict[str, Any]
COLOUR_COLUMNS = ("white_balance", "colour_matrix")


def decode_row(row: Mapping[str, Any]) -> RawFrame:
    """The frame in a row of the `raw` config, as `load_dataset` gives it in any format."""
    if "planes" not in row:
        raise RawDetError('this row holds no sensor counts; load the raw config, as in load_dataset(DATASET, "raw")')
    if not isinstance(row["planes"], bytes):
        raise RawDetError("this is a batch of rows; pass one row at a time, such as rows[0]")
    content = memoryview(row["planes"])
    try:
        check_planes(row["planes"], [int(size) for size in row["block_sizes"]])
        return decode_frame(row, lambda start, stop: content[start:stop])
    except (RuntimeError, ValueError):
        raise RawDetError(
            f"the row of {row['file_name']} is damaged; run `rawdet prepare` again, or download the dataset again"
        ) from None


def decode_frame(row: Mapping[str, Any], read: ReadBytes, window: Window | None = None) -> RawFrame:
    """`read` gives a stretch of the row's `planes`. `window` is in pixels of the planes."""
    shape, block_sizes = ([int(value) for value in row[name]] for name in ("shape", "block_sizes"))
    layout, size = BlockLayout(shape, str(row["dtype"]), block_sizes), (int(row["height"]), int(row["width"]))
    is_recorded = "readout" in row  # format 1 lacks this column, and the next three
    fraction_bits = int(row["fraction_bits"]) if is_recorded else 0
    balance, matrix = ([float(value) for value in row[name]] if is_recorded else [] for name in COLOUR_COLUMNS)
    was_sampled = row["is_mosaic"] and not holds_every_photosite(shape[1:], size, True)
    return RawFrame(
        planes=decode_planes(read, layout, window, row.get("checksums"), fraction_bits),
        black_level=np.array([float(level) for level in row["black_level"]]),
        white_level=float(row["white_level"]),
        size=size,
        is_mosaic=bool(row["is_mosaic"]),
        cfa=str(row["cfa"]),
        protocol=str(row["protocol"]),
        sensor=str(row["sensor"]) if isinstance(row["sensor"], str) else None,
        time_of_day=time_of_day([str(tag) for tag in row["tags"]]),
        white_balance=np.array(balance, np.float32) if balance else None,
        colour_matrix=np.array(matrix, np.float32).reshape(3, 3) if matrix else None,
        readout=str(row["readout"]) if is_recorded else "skip" if was_sampled else "full",
        fraction_bits=fraction_bits,
    )


def time_of_day(tags: list[str] | tuple[str, ...]) -> str | None:
    return next((tag for tag in tags if tag in TIMES_OF_DAY), None)


def frame_columns(frame: RawFrame) -> Row:
    repeats_green = not frame.is_mosaic and np.array_equal(frame.planes[1], frame.planes[2])
    content, layout = encode_planes(frame.planes[[0, 1, 3]] if repeats_green else frame.planes, frame.fraction_bits)
    return {
        "planes": content,
        **layout._asdict(),
        "black_level": [float(level) for level in frame.black_level],
        "white_level": float(frame.white_level),
        "is_mosaic": frame.is_mosaic,
        "cfa": frame.cfa,
        "protocol": frame.protocol,
        "readout": frame.readout,
        "fraction_bits": frame.fraction_bits,
        **{name: [] if (value := getattr(frame, name)) is None else value.ravel().tolist() for name in COLOUR_COLUMNS},
    }


def label_columns(labels: Labels) -> Row:
    corners = labels.boxes.astype(np.float64)
    return {
        "image_id": labels.image_id,
        "file_name": labels.file_name,
        "height": labels.size[0],
        "width": labels.size[1],
        "sensor": labels.sensor,
        "tags": list(labels.tags),
        "objects": {
            "bbox": np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).tolist(),
            "category": labels.classes.tolist(),
            "area": labels.areas.tolist(),
            "iscrowd": labels.is_crowd.astype(int).tolist(),
        },
    }


def read_labels(table: pa.Table) -> list[Labels]:
    """The inverse of `label_columns`, for many rows at once."""
    objects = table["objects"].combine_chunks()
    boxes = xywh_to_corners(objects.field("bbox").flatten().flatten().to_numpy().reshape(-1, 4))
    classes, areas, is_crowd = (
        objects.field(name).flatten().to_numpy().astype(dtype)
        for name, dtype in (("category", np.int64), ("area", np.float64), ("iscrowd", bool))
    )
    ends = objects.field("category").value_lengths().to_numpy().cumsum().tolist()
    rows = table.select(["image_id", "file_name", "height", "width", "sensor", "tags"]).to_pylist()
    return [
        Labels(
            row["image_id"], row["file_name"], (row["height"], row["width"]), row["sensor"], tuple(row["tags"]),
            boxes[start:end], classes[start:end], areas[start:end], is_crowd[start:end],
        )
        for row, start, end in zip(rows, [0, *ends], ends, strict=False)
    ]  # fmt: skip
