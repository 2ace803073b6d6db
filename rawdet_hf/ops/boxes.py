"""Box geometry. Leading dimensions broadcast, so `a[:, :, None]` against `b[:, None]` compares all pairs."""

import math

import torch
from torch import Tensor

EPSILON = 1e-6
MAX_LOG_SCALE = math.log(1000 / 16)
DeltaScales = tuple[float, float]  # the unit of a centre's shift, and that of a side's log ratio


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def has_area(boxes: Tensor) -> Tensor:
    return (sides(boxes) > 0).all(-1)


def to_centre_form(boxes: Tensor) -> Tensor:
    """xyxy → cxcywh."""
    return torch.cat([centres(boxes), sides(boxes)], -1)


def from_centre_form(boxes: Tensor) -> Tensor:
    """cxcywh → xyxy."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return torch.cat([centre - half, centre + half], -1)


def extents(image_sizes: Tensor) -> Tensor:
    """B×2 heights and widths → B×1×4 as w, h, w, h."""
    return image_sizes.flip(-1).repeat(1, 2)[:, None].float()


def clip(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    """B×N×4, each cut to its own frame."""
    return boxes.clamp(min=0).minimum(extents(image_sizes))


def iou(first: Tensor, second: Tensor) -> Tensor:
    shared, union = _intersection_and_union(first, second)
    return shared / union


def generalized_iou(first: Tensor, second: Tensor) -> Tensor:
    shared, union = _intersection_and_union(first, second)
    hull_sides = first[..., 2:].maximum(second[..., 2:]) - first[..., :2].minimum(second[..., :2])
    hull = (hull_sides[..., 0] * hull_sides[..., 1]).clamp(min=EPSILON)
    return shared / union - (hull - union) / hull


def encode(anchors: Tensor, boxes: Tensor, scales: DeltaScales = (1, 1)) -> Tensor:
    """The deltas (dx, dy, dw, dh) that turn anchors into boxes. They are finite for empty padding too."""
    size = sides(anchors).clamp(min=EPSILON)
    shift = (centres(boxes) - centres(anchors)) / size
    growth = (sides(boxes).clamp(min=EPSILON) / size).log()
    return torch.cat([shift / scales[0], growth / scales[1]], -1)


def decode(anchors: Tensor, deltas: Tensor, scales: DeltaScales = (1, 1)) -> Tensor:
    size = sides(anchors)
    centre = centres(anchors) + size * (deltas[..., :2] * scales[0])
    half = size * (deltas[..., 2:] * scales[1]).clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp() / 2
    return torch.cat([centre - half, centre + half], -1)


def take(values: Tensor, indices: Tensor) -> Tensor:
    """Rows of B×N or B×N×D values at B×K indices. A negative index, which marks padding, reads row 0."""
    indices = indices.clamp(min=0)
    if values.ndim == 3:
        indices = indices[..., None].expand(-1, -1, values.shape[2])
    return values.gather(1, indices)


def _intersection_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    # One axis at a time: the pairwise tensors are then contiguous, and half the size.
    width = (first[..., 2].minimum(second[..., 2]) - first[..., 0].maximum(second[..., 0])).clamp(min=0)
    height = (first[..., 3].minimum(second[..., 3]) - first[..., 1].maximum(second[..., 1])).clamp(min=0)
    shared = width * height
    return shared, (area(first) + area(second) - shared).clamp(min=EPSILON)


def distance_iou(first: Tensor, second: Tensor) -> Tensor:
    """DIoU (Zheng et al. 2020)."""
    gap = (centres(first) - centres(second)).square().sum(-1)
    return iou(first, second) - gap / _hull_sides(first, second).square().sum(-1)


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU, from the same paper, which also compares aspect ratios."""
    slopes = [torch.atan2(*sides(boxes).clamp(min=EPSILON).unbind(-1)) for boxes in (first, second)]
    mismatch = (2 / math.pi * (slopes[0] - slopes[1])).square()
    weight = (mismatch / (1 - iou(first, second) + mismatch + EPSILON)).detach()
    return distance_iou(first, second) - weight * mismatch


def scylla_iou(first: Tensor, second: Tensor) -> Tensor:
    """SIoU (Gevorgyan 2022), with θ = 4."""
    gap = (centres(first) - centres(second)).abs()
    diagonality = 2 * gap[..., :1] * gap[..., 1:] / (gap.square().sum(-1, keepdim=True) + EPSILON)  # sin 2α
    distance = 1 - ((diagonality - 2) * (gap / _hull_sides(first, second)).square()).exp()
    stretch = (sides(first) - sides(second)).abs() / sides(first).maximum(sides(second)).clamp(min=EPSILON)
    shape = (1 - (-stretch).exp()) ** 4
    return iou(first, second) - (distance + shape).sum(-1) / 2


def _hull_sides(first: Tensor, second: Tensor) -> Tensor:
    return (first[..., 2:].maximum(second[..., 2:]) - first[..., :2].minimum(second[..., :2])).clamp(min=EPSILON)
