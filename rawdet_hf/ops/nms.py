"""From scored candidates to a fixed number of boxes for each frame."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import batched_nms

from rawdet_hf.ops.boxes import take
from rawdet_hf.ops.structures import Detections


def best_per_level(scores: Tensor, counts: Sequence[int], limit: int) -> Tensor:
    """Indices of the `limit` highest of B×N scores in each run of `counts` columns."""
    indices, first = [], 0
    for level in scores.split(list(counts), 1):
        indices.append(level.topk(min(limit, level.shape[1]), sorted=False).indices + first)
        first += level.shape[1]
    return torch.cat(indices, 1)


def best_pairs(boxes: Tensor, scores: Tensor, limit: int) -> Detections:
    """The highest (box, class) pairs of B×N×4 boxes and B×N×C scores, for detectors that need no suppression."""
    classes = scores.shape[2]
    best, pairs = scores.flatten(1).topk(min(limit, scores.shape[1] * classes))
    return Detections(take(boxes, pairs // classes), best, pairs % classes)


def suppress(boxes: Tensor, scores: Tensor, groups: Tensor, eligible: Tensor, overlap: float, limit: int) -> Detections:
    """Non-maximum suppression within each group (a class or a level) of B×N candidates. Returns B×limit."""
    kept = _survivors(boxes.detach(), scores.detach(), groups, eligible, overlap, limit)
    padding = kept < 0
    return Detections(
        take(boxes, kept).masked_fill(padding[..., None], 0),
        take(scores, kept).masked_fill(padding, 0),
        take(groups, kept).masked_fill(padding, -1),
    )


def suppress_classes(boxes: Tensor, scores: Tensor, threshold: float, overlap: float, limit: int) -> Detections:
    """`suppress` for every pair above `threshold` of B×N×C scores, with B×N×C×4 or B×N×1×4 boxes."""
    classes = torch.arange(scores.shape[2], device=scores.device).expand_as(scores).flatten(1)
    boxes, scores = boxes.expand(*scores.shape, 4).flatten(1, 2), scores.flatten(1)
    return suppress(boxes, scores, classes, scores > threshold, overlap, limit)


# As an operator with a fixed output shape, it leaves a compiled graph whole.
@torch.library.custom_op("rawdet::survivors", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _survivors(boxes: Tensor, scores: Tensor, groups: Tensor, eligible: Tensor, overlap: float, limit: int) -> Tensor:
    scores = scores.masked_fill(~eligible, -torch.inf)
    rows = []
    for frame, count in enumerate(eligible.sum(1).tolist()):
        # A box is only ever suppressed by a better one, so the best few decide unless too few of them survive.
        reach = 4 * limit
        while True:
            best, order = scores[frame].topk(min(reach, count))
            kept = order[batched_nms(boxes[frame, order], best, groups[frame, order], overlap)[:limit]]
            if len(kept) == limit or reach >= count:
                break
            reach *= 4
        rows.append(functional.pad(kept, (0, limit - len(kept)), value=-1))
    return torch.stack(rows)


@_survivors.register_fake
def _(boxes: Tensor, scores: Tensor, groups: Tensor, eligible: Tensor, overlap: float, limit: int) -> Tensor:
    return boxes.new_empty(boxes.shape[0], limit, dtype=torch.long)
