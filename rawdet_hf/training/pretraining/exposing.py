"""Crops of sRGB pictures as the batch that a student's quantizer takes: exposed, and read out on their device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rawdet_hf.frontends.batch import PLANE_KINDS, RawBatch
from rawdet_hf.frontends.geometry import averaged
from rawdet_hf.sensor.demosaic import interpolate
from rawdet_hf.sensor.exposures import FULL_SCALE, Exposures
from rawdet_hf.sensor.readouts import READOUTS, Planes, code_count, code_depth
from rawdet_hf.sensor.unprocessing import draw_capture, enlarged, unprocess


def picture_batch(pictures: Tensor) -> RawBatch:
    """B×3×H×W sRGB in 0–1, for a teacher."""
    return _whole_frames(torch.cat([pictures[:, :2], pictures[:, 1:]], 1), 1, pictures.shape[2:])


def exposed(pictures: Tensor, exposures: Exposures, config: Any, generator: torch.Generator | None = None) -> RawBatch:
    """B×3×H×W sRGB in 0–1, of even size → 16-bit counts, as the processor of a backbone with `config` gives them."""
    capture, size = draw_capture(len(pictures), exposures, pictures.device, generator), pictures.shape[2:]
    cfa = "RGGB" if config.demosaic else None
    planes = unprocess(enlarged(pictures, config.photosites), capture, cfa=cfa, generator=generator)
    batch = read_out_planes(planes, size, config.readout) if cfa else _whole_frames(planes, FULL_SCALE, size)
    return batch._replace(colour=capture.stated_colour())


def read_out_planes(planes: Tensor, size: Sequence[int], readout: str) -> RawBatch:
    """`read_out` and the collator, for B×4×h×w planes of RGGB mosaics."""
    read, is_larger = planes.shape[2:], planes.shape[2] > size[0]
    kind = "RGB" if readout == "blend" else "quads" if is_larger else "RGGB"
    if readout == "blend":
        colours = planes.new_empty(len(planes), 4, 2 * read[0], 2 * read[1])
        interpolate(planes, "RGGB", colours[:, 0], colours[:, 1], colours[:, 3])
        colours[:, 2] = colours[:, 1]
        planes = colours if colours.shape[2:] == size else functional.interpolate(colours, size, mode="bilinear")
    elif readout == "skip" or not is_larger:
        for axis, (old, new) in enumerate(zip(read, size, strict=True), 2):
            planes = planes.index_select(axis, torch.arange(new, device=planes.device) * old // new)
    is_averaged = readout in ("bin", "full") and is_larger
    batch = _whole_frames(planes, FULL_SCALE, size)._replace(
        sensor_sizes=_for_each(planes, read) if is_averaged or kind == "RGGB" else None,
        readouts=_for_each(planes, (READOUTS.index(readout), PLANE_KINDS.index(kind))),
        pixel_mask=planes.new_ones(len(planes), *size, dtype=torch.bool) if is_averaged else None,
    )
    if is_averaged and readout == "bin":  # the same means as under `full`, before the curve
        return batch._replace(counts=averaged(planes, batch), sensor_sizes=None, pixel_mask=None)
    return batch


def _whole_frames(planes: Tensor, white_level: float, size: Sequence[int]) -> RawBatch:
    count = len(planes)
    return RawBatch(planes, planes.new_zeros(count, 4), planes.new_full((count,), white_level), _for_each(planes, size))


def _for_each(planes: Tensor, values: Sequence[int]) -> Tensor:
    """B×2, filled on the device, since a copy to it would wait."""
    return torch.stack([planes.new_full((len(planes),), value, dtype=torch.long) for value in values], 1)


def readout_record(config: Any, bits: int | None) -> dict[str, Any]:
    """The readout of a backbone's crops, and what leaves the sensor for one."""
    side, readout = config.image_size, config.readout if config.demosaic else "skip"
    planes = Planes([side * config.photosites // 2 if config.demosaic else side] * 2, True, True, FULL_SCALE)
    codes = code_count(planes, (side, side), readout, demosaics=True)
    return {"readout": readout, "bits_per_frame": codes * code_depth(bits, FULL_SCALE)}
