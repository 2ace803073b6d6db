"""Frames and boxes of different sizes → the padded tensors that a model takes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rawdet_hf.data.labels.types import clip_boxes, scale_boxes
from rawdet_hf.frontends.batch import PLANE_KINDS, RawBatch, group_id, inside_frames
from rawdet_hf.sensor.bayer import BAYER_ORDERS
from rawdet_hf.sensor.frame import RawFrame
from rawdet_hf.sensor.readouts import READOUTS

# Box counts are padded to a multiple of this, so that a compiled step meets few shapes.
BOX_COUNT_STEP = 16


def batch_frames(frames: Sequence[RawFrame], size_divisor: int, masks: bool = False) -> dict[str, Tensor]:
    """Counts stay integers as narrow as the widest frame's, so that little crosses to the device.

    With `masks`, there is a `pixel_mask` even if no frame is larger than its picture.
    """
    sizes = np.array([frame.input_size for frame in frames])
    picture = _round_up(sizes.max(0), size_divisor)
    height, width = picture.clip(np.max([frame.planes.shape[1:] for frame in frames], 0))
    dtype = np.result_type(*(frame.planes.dtype for frame in frames))
    counts = np.zeros((len(frames), 4, height, width), np.float32 if dtype.kind == "f" else dtype)
    for padded, frame in zip(counts, frames, strict=True):
        padded[:, : frame.planes.shape[1], : frame.planes.shape[2]] = frame.planes
    inputs = {
        "pixel_values": torch.from_numpy(counts),
        "black_level": torch.from_numpy(np.array([frame.black_level for frame in frames], np.float32)),
        "white_level": torch.tensor([float(frame.white_level) for frame in frames]),
        "image_sizes": torch.from_numpy(sizes),
        "sensor_sizes": torch.tensor([frame.distinct_size for frame in frames]),
        "groups": torch.tensor([[group_id(frame.sensor), group_id(frame.time_of_day)] for frame in frames]),
        "readouts": torch.tensor([[READOUTS.index(frame.readout), _plane_kind(frame)] for frame in frames]),
        "colour": torch.from_numpy(np.array([_colour(frame) for frame in frames], np.float32)),
    }
    if masks or any(frame.picture_size for frame in frames):
        inputs["pixel_mask"] = inside_frames(inputs["image_sizes"], picture.tolist())[:, 0]
    return inputs


def _plane_kind(frame: RawFrame) -> int:
    can_demosaic = frame.is_whole and frame.cfa in BAYER_ORDERS and not frame.picture_size and frame.readout != "blend"
    return PLANE_KINDS.index("RGB" if not frame.is_mosaic else frame.cfa if can_demosaic else "quads")


def _colour(frame: RawFrame) -> np.ndarray:
    balance = np.zeros(3) if frame.white_balance is None else frame.white_balance
    return np.vstack([balance, np.eye(3) if frame.colour_matrix is None else frame.colour_matrix])


def raw_batch(frames: Sequence[RawFrame], device: torch.device | str = "cpu") -> RawBatch:
    """What a quantizer takes."""
    inputs = {name: tensor.to(device) for name, tensor in batch_frames(frames, 1).items()}
    return RawBatch(inputs.pop("pixel_values"), **inputs)


def batch_labels(frames: Sequence[RawFrame], boxes: Sequence[np.ndarray], classes: Sequence[np.ndarray]) -> Tensor:
    """B×G×5, from boxes in each frame's full-size pixels to its picture's. Boxes left empty are dropped."""
    labels = np.zeros((len(frames), _round_up(max(1, *map(len, boxes)), BOX_COUNT_STEP), 5), np.float32)
    labels[..., 4] = -1
    for rows, frame, frame_boxes, frame_classes in zip(labels, frames, boxes, classes, strict=True):
        scaled = boxes_on_planes(frame_boxes, frame)
        kept = (scaled[:, 2:] > scaled[:, :2]).all(1)
        rows[: kept.sum()] = np.column_stack([scaled, frame_classes])[kept]
    return torch.from_numpy(labels)


def boxes_on_planes(boxes: np.ndarray, frame: RawFrame) -> np.ndarray:
    """From pixels of the frame's full size to those of its picture in a model, and cut to them."""
    size = frame.input_size
    return clip_boxes(scale_boxes(boxes, frame.size, size), size)


def pinned(inputs: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    """In memory that a GPU copies from without blocking."""
    if device.type != "cuda":
        return inputs
    with torch.cuda.device(device):  # a new thread starts on the first GPU
        return {name: tensor.pin_memory() for name, tensor in inputs.items()}


def _round_up(value: np.ndarray | int, step: int) -> np.ndarray:
    return -(-np.asarray(value) // step) * step
