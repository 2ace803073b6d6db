"""From the planes that were read out to the picture's pixels: averaged, interpolated or demosaiced, after the codes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from rawdet_hf.frontends.batch import RawBatch, is_free_to_ask
from rawdet_hf.frontends.enlarging import first_copy, interpolate_copies, line_counts, take_lines
from rawdet_hf.sensor.bayer import BAYER_ORDERS

MARGIN = 3  # quads beyond a frame: one for its order, and as many as demosaicing reaches, so that padding plays no part


def is_whole_mosaic(batch: RawBatch) -> Tensor:
    """B: the frame's planes are neighbouring photosites, and no larger than its picture."""
    if batch.readouts is None:
        return torch.zeros_like(batch.white_level, dtype=torch.bool)
    return batch.readouts[:, 1] < len(BAYER_ORDERS)


def either(choice: Tensor, chosen: Callable[[], Tensor], other: Callable[[], Tensor]) -> Tensor:
    """For each frame, one of two B×C×H×W results."""
    # Processes that train together wait for a gradient of every weight, also of a branch that no frame takes.
    if is_free_to_ask(choice) and not (torch.is_grad_enabled() and _is_distributed()) and (choice == choice[0]).all():
        return chosen() if choice[0] else other()
    return chosen().where(choice[:, None, None, None], other())


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def at_picture_size(planes: Tensor, batch: RawBatch) -> Tensor:
    planes = interpolate_copies(planes, batch)
    return planes if batch.pixel_mask is None else averaged(planes, batch)


def averaged(planes: Tensor, batch: RawBatch) -> Tensor:
    """Each pixel is the mean of the area that it covers, as `binned` gives it."""
    return _averaged(_averaged(planes, batch, 0), batch, 1)


def with_edges_repeated(pictures: Tensor, batch: RawBatch, multiple: int) -> Tensor:
    """Each picture's last row and column fill its padding, up to a `multiple`. Black there would bleed into it."""
    for axis in (0, 1):
        size, side = batch.image_sizes[:, axis, None], pictures.shape[2 + axis]
        length = (side + multiple - 1) // multiple * multiple
        if not (is_free_to_ask(size) and (size == length).all()):
            pictures = take_lines(pictures, torch.arange(length, device=size.device).minimum(size - 1), axis)
    return pictures


def demosaiced(planes: Tensor, batch: RawBatch, demosaic: Callable[[Tensor], Tensor]) -> Tensor:
    """At the picture's size. `demosaic` takes B×4×h×w planes of an RGGB mosaic, and gives B×C×2h×2w."""
    assert batch.readouts is not None
    order = batch.readouts[:, 1, None]
    is_red_second = [(order == 1) | (order == 3), (order == 1) | (order == 2)]  # by BAYER_ORDERS: its row, its column
    lines, places = [], []
    for axis, shift in enumerate(flag.long() for flag in is_red_second):
        size, distinct = line_counts(batch, axis)
        count = MARGIN + (int(distinct.max()) if is_free_to_ask(distinct) else batch.picture_shape[axis])
        # Another order is RGGB from one line earlier. Beyond the frame, its last quad repeats.
        quads = torch.arange(count, device=size.device)
        lines.append(
            [first_copy((quads - back).clamp(min=0).minimum(distinct - 1), size, distinct) for back in (shift, 0)]
        )
        centres = (torch.arange(batch.picture_shape[axis], device=size.device) + 0.5) * (2 * distinct / size)
        places.append((centres.clamp(min=0.5).minimum(2 * distinct - 0.5) + shift) / count - 1)
    rows = (take_lines(pair, chosen, 0) for pair, chosen in zip(planes.chunk(2, 1), lines[0], strict=True))
    mosaic = [take_lines(pair[:, column, None], lines[1][column], 1) for pair in rows for column in (0, 1)]
    grid = torch.stack(torch.broadcast_tensors(places[1][:, None], places[0][:, :, None]), -1)
    return functional.grid_sample(demosaic(torch.cat(mosaic, 1)), grid, align_corners=False)


def _averaged(planes: Tensor, batch: RawBatch, axis: int) -> Tensor:
    """From the differences of running sums, which take the same steps for every frame's ratio."""
    source, size = batch.plane_sizes[:, axis, None], batch.image_sizes[:, axis, None]
    edges = torch.arange(batch.picture_shape[axis] + 1, device=size.device).minimum(size) * source  # in 1 / size
    lines = (edges // size).minimum(source - 1)
    beyond, share = ((values / size)[:, None, None] for values in ((lines + 1) * size - edges, source))
    sums = take_lines(planes.cumsum(2 + axis), lines, axis)
    sums = sums - take_lines(planes, lines, axis) * (beyond if axis == 1 else beyond.mT)
    return (sums[..., 1:] - sums[..., :-1] if axis == 1 else sums[:, :, 1:] - sums[:, :, :-1]) / share
